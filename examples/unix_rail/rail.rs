//! A rail over Unix sockets. A lane is one `SOCK_SEQPACKET` connection, and a frame is one packet:
//! the header's length in a byte, the header, then the payload.
//!
//! It copies every payload, so it holds none of the engine's memory and needs no `unsafe`.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use manyrail::rail::{Events, LaneId, MAX_HEADER, Payload, Rail, RailError, RailInfo, Time};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::{Domain, SockAddr, Socket, Type};

/// A packet must fit in its socket's send buffer, which Linux makes 208 KiB.
const MAX_PAYLOAD: usize = 64 << 10;
const MAX_PACKET: usize = 1 + MAX_HEADER + MAX_PAYLOAD;
/// What one poll reads from one lane, so that other lanes and rails get their turn.
const PACKETS_A_POLL: usize = 16;
/// How soon to try again when a socket is full.
const RETRY: Duration = Duration::from_micros(100);

pub(crate) struct UnixRail {
    id: u64,
    listener: Socket,
    lanes: HashMap<LaneId, Lane>,
    /// Readable when the listener or any lane is.
    epoll: Epoll,
    /// One byte longer than any packet, so that a longer one shows.
    packet: Vec<u8>,
}

struct Lane {
    socket: Socket,
    unsent: VecDeque<Vec<u8>>,
}

impl UnixRail {
    pub(crate) fn open() -> io::Result<UnixRail> {
        let id = RandomState::new().hash_one(std::process::id());
        let rail = UnixRail {
            id,
            listener: new_socket()?,
            lanes: HashMap::new(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            packet: vec![0; MAX_PACKET + 1],
        };
        rail.listener.bind(&address_of(id)?)?;
        rail.listener.listen(128)?;
        rail.watch(&rail.listener)?;
        Ok(rail)
    }

    fn watch(&self, socket: &Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let readable = EpollEvent::new(EpollFlags::EPOLLIN, 0);
        Ok(self.epoll.add(socket, readable)?)
    }

    fn add_lane(&mut self, id: LaneId, socket: Socket) {
        let unsent = VecDeque::new();
        self.lanes.insert(id, Lane { socket, unsent });
    }

    fn has_unsent(&self) -> bool {
        self.lanes.values().any(|lane| !lane.unsent.is_empty())
    }
}

impl Rail for UnixRail {
    fn info(&self) -> RailInfo {
        let mut info = RailInfo::new("unix", "unix", self.id.to_le_bytes().to_vec());
        info.max_payload = MAX_PAYLOAD;
        info.host_only = true;
        info
    }

    fn connect(&mut self, lane: LaneId, advert: &[u8]) -> Result<Option<Vec<u8>>, RailError> {
        // An advert comes from the network, and may be anything.
        let id = u64::from_le_bytes(advert.try_into().map_err(RailError::broken)?);
        let socket = new_socket()?;
        socket.connect(&address_of(id)?)?;
        self.watch(&socket)?;
        self.add_lane(lane, socket);
        Ok(None)
    }

    fn send(&mut self, lane: LaneId, header: &[u8], payload: Payload<'_>) {
        if let Some(lane) = self.lanes.get_mut(&lane) {
            let packet = [&[header.len() as u8], header, &payload].concat();
            lane.unsent.push_back(packet);
        }
    }

    fn flush(&mut self) {
        for lane in self.lanes.values_mut() {
            // The packet stays queued, so the next poll meets the same error and reports it.
            let _ = lane.write();
        }
    }

    fn poll(&mut self, _: Time, events: &mut dyn Events) {
        // Every rail is polled all the time, so an idle poll must be cheap.
        let ready = self
            .epoll
            .wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO);
        if ready == Ok(0) && !self.has_unsent() {
            return;
        }
        let call = self.listener.accept();
        match call.and_then(|(socket, _)| self.watch(&socket).map(|()| socket)) {
            Ok(socket) => self.add_lane(events.accepted(), socket),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => events.warn(&format!("cannot take a call: {error}")),
        }
        // A lane that has failed is dropped at once: it must deliver nothing more.
        self.lanes.retain(|&id, lane| {
            let read = unless_blocked(lane.read(id, &mut self.packet, events));
            let served = read.and_then(|()| unless_blocked(lane.write()));
            served
                .map_err(|error| events.failed(id, error.into()))
                .is_ok()
        });
    }

    fn close(&mut self, lane: LaneId) {
        self.lanes.remove(&lane);
    }

    fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.0.as_fd())
    }

    fn arm(&mut self) -> Duration {
        // The descriptor tells of calls and packets, but not of room to send.
        if self.has_unsent() {
            RETRY
        } else {
            Duration::MAX
        }
    }
}

impl Lane {
    fn write(&mut self) -> io::Result<()> {
        while let Some(packet) = self.unsent.front() {
            self.socket.send(packet)?;
            self.unsent.pop_front();
        }
        Ok(())
    }

    fn read(&mut self, id: LaneId, packet: &mut [u8], events: &mut dyn Events) -> io::Result<()> {
        for _ in 0..PACKETS_A_POLL {
            let len = self.socket.read(packet)?;
            let (&header_len, rest) = packet[..len]
                .split_first()
                .ok_or(ErrorKind::UnexpectedEof)?;
            let (header, payload) = rest
                .split_at_checked(header_len.into())
                .filter(|_| len <= MAX_PACKET)
                .ok_or(ErrorKind::InvalidData)?;
            events.frame(id, header, payload);
        }
        Ok(())
    }
}

fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)
}

/// A name in Linux's abstract namespace, which leaves no file behind.
fn address_of(id: u64) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0manyrail-example-{id:016x}"))
}

fn unless_blocked(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        outcome => outcome,
    }
}
