//! The rail: its listeners, its lanes, and which of them a poll looks at.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use foldhash::HashMap;
use manyrail_core::{
    Events, LaneId, Payload, Purpose, Rail, RailError, RailInfo, Reach, Span, Time, ZeroCopy,
};
use socket2::Socket;

use crate::connection::{Connection, Tools};
use crate::epoll::{Epoll, Interest};
use crate::focus::Focus;
use crate::reader::Scratch;
use crate::sockets::{Sockets, shortage};
use crate::worker::Worker;
use crate::{TcpConfig, advert};

const ACCEPTS_A_POLL: usize = 16;
/// How long listeners rest when descriptors have run out.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);
const MAX_REFUSERS: usize = 1024;

/// A rail over TCP.
pub struct TcpRail {
    sockets: Sockets,
    tools: Tools,
    listeners: Vec<(Socket, SocketAddr)>,
    lanes: HashMap<LaneId, Connection>,
    by_fd: HashMap<RawFd, LaneId>,
    unflushed: Vec<LaneId>,
    focus: Focus,
    /// The lane that is out of the epoll set, if one is.
    unwatched: Option<LaneId>,
    /// How often each rail has refused us. Where ARP answers for the wrong port, an IPv6 address
    /// still reaches the right one.
    refusals: HashMap<SocketAddr, usize>,
    listen_again_at: Option<Time>,
    warning: Option<String>,
    warned_of_shortage: bool,
}

impl TcpRail {
    /// Listens on the configured addresses. It is enough that one of them can be used.
    pub fn open(mut config: TcpConfig) -> io::Result<TcpRail> {
        let wanted = std::mem::take(&mut config.addresses);
        let (mut sockets, epoll) = (Sockets::new(config)?, Epoll::new()?);
        let (mut listeners, mut failure) = (Vec::new(), None);
        for (ip, prefix) in wanted.into_iter().take(advert::MAX_ADDRESSES) {
            match sockets.listen(ip) {
                Ok(listener) => {
                    epoll.add(&listener, Interest::READ)?;
                    let address = listener
                        .local_addr()?
                        .as_socket()
                        .ok_or(io::ErrorKind::Unsupported)?;
                    listeners.push((listener, address));
                    sockets.config.addresses.push((ip, prefix));
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if listeners.is_empty() {
            return Err(failure.unwrap_or_else(|| io::Error::other("it has no IP address")));
        }
        let worker = sockets
            .config
            .worker
            .take()
            .map(Worker::start)
            .transpose()?;
        if let Some(worker) = &worker {
            epoll.add(worker.bell(), Interest::READ)?;
        }
        let warning = sockets.unbound.then(|| "this kernel lets only root bind a socket to a device, so ports on one subnet may share one's traffic".into());
        Ok(TcpRail {
            sockets,
            tools: Tools {
                epoll,
                scratch: Scratch::default(),
                worker,
            },
            listeners,
            lanes: HashMap::default(),
            by_fd: HashMap::default(),
            unflushed: Vec::new(),
            focus: Focus::default(),
            unwatched: None,
            refusals: HashMap::default(),
            listen_again_at: None,
            warning,
            warned_of_shortage: false,
        })
    }

    /// The TCP port of the first listener.
    pub fn port(&self) -> u16 {
        self.listeners[0].1.port()
    }

    fn insert(&mut self, lane: LaneId, connection: Connection) {
        self.close(lane);
        self.by_fd.insert(connection.socket.as_raw_fd(), lane);
        self.lanes.insert(lane, connection);
    }

    /// Words for `error`. The first shortage is also told to the operator.
    fn explain(&mut self, error: io::Error) -> RailError {
        let Some(text) = shortage(&error) else {
            return error.into();
        };
        if !std::mem::replace(&mut self.warned_of_shortage, true) {
            self.warning = Some(text.clone());
        }
        RailError::Broken(text)
    }

    #[inline]
    fn serve(&mut self, now: Time, lane: LaneId, ready: Interest, events: &mut dyn Events) {
        let Some(connection) = self.lanes.get_mut(&lane) else {
            return;
        };
        match connection.serve(ready, lane, &mut self.tools, events) {
            Ok(any) => {
                if any {
                    self.focus.had_data(now, lane);
                }
                if connection.awaits_event() {
                    self.focus.crowd(now);
                }
            }
            Err(error) => {
                if let Some(callee) = connection
                    .calling
                    .filter(|_| error.kind() == io::ErrorKind::ConnectionRefused)
                {
                    if self.refusals.len() >= MAX_REFUSERS {
                        self.refusals.clear();
                    }
                    *self.refusals.entry(callee).or_default() += 1;
                }
                self.close(lane);
                events.failed(lane, error.into());
            }
        }
    }

    /// Makes `lane` the one that is out of the epoll set. One that cannot rejoin it stays out.
    #[inline]
    fn unwatch(&mut self, lane: Option<LaneId>) {
        if lane == self.unwatched {
            return;
        }
        let earlier = self
            .unwatched
            .and_then(|earlier| self.lanes.get_mut(&earlier));
        if earlier.is_none_or(|connection| connection.rejoin_epoll(&self.tools).is_ok()) {
            self.unwatched = lane;
            if let Some(connection) = lane.and_then(|lane| self.lanes.get_mut(&lane)) {
                connection.leave_epoll(&self.tools);
            }
        }
    }

    fn collect_jobs(&mut self, now: Time, events: &mut dyn Events) {
        self.tools
            .worker
            .iter()
            .for_each(|worker| worker.bell().hush());
        while let Some(lane) = self.tools.worker.as_ref().and_then(Worker::next_finished) {
            let Some(connection) = self.lanes.get_mut(&lane) else {
                continue;
            };
            match connection.collect(&self.tools) {
                Ok(()) => self.serve(
                    now,
                    lane,
                    Interest {
                        read: true,
                        write: true,
                    },
                    events,
                ),
                Err(error) => {
                    self.close(lane);
                    events.failed(lane, error.into());
                }
            }
        }
    }

    fn accept_calls(&mut self, now: Time, fd: RawFd, events: &mut dyn Events) {
        let Some(place) = self
            .listeners
            .iter()
            .position(|listener| listener.0.as_raw_fd() == fd)
        else {
            return;
        };
        for _ in 0..ACCEPTS_A_POLL {
            let accepted = self.sockets.accept(&self.listeners[place].0);
            match accepted.and_then(|socket| Connection::new(socket, None, &self.tools)) {
                Ok(connection) => {
                    let lane = events.accepted();
                    self.insert(lane, connection);
                    self.serve(now, lane, Interest::READ, events);
                }
                Err(error) if shortage(&error).is_some() => {
                    self.explain(error);
                    return self.listen(Some(now + SHORTAGE_PAUSE));
                }
                Err(_) => return,
            }
        }
    }

    /// Takes calls, now or from a later time. A call that cannot be accepted stays ready, and would spin us.
    fn listen(&mut self, from: Option<Time>) {
        self.listen_again_at = from;
        for (listener, _) in &self.listeners {
            if let Err(error) = self.tools.epoll.change(
                listener,
                Interest {
                    read: from.is_none(),
                    write: false,
                },
            ) {
                self.warning = Some(format!("cannot watch a listener: {error}"));
            }
        }
    }
}

impl Rail for TcpRail {
    fn info(&self) -> RailInfo {
        let addresses = || self.listeners.iter().map(|listener| listener.1);
        let mut info = RailInfo::new(
            &self.sockets.config.name,
            "tcp",
            advert::encode(addresses()),
        );
        info.nominal_rate = self.sockets.config.nominal_rate;
        info.host_only = addresses().all(|address| address.ip().is_loopback());
        info
    }

    fn reach(&self, advert: &[u8]) -> Reach {
        advert::paths(&self.sockets.config.addresses, advert)
            .first()
            .map_or(Reach::Never, |path| path.reach)
    }

    fn connect(&mut self, lane: LaneId, advert: &[u8]) -> Result<Option<Vec<u8>>, RailError> {
        let paths = advert::paths(&self.sockets.config.addresses, advert);
        let callee = paths
            .first()
            .ok_or_else(|| RailError::broken("it has no address of a kind that we have"))?
            .to;
        let path = paths[self
            .refusals
            .get(&callee)
            .map_or(0, |refusals| refusals / 2 % paths.len())];
        let connection = self
            .sockets
            .call(path)
            .and_then(|socket| Connection::new(socket, Some(callee), &self.tools));
        let connection = connection.map_err(|error| self.explain(error))?;
        self.insert(lane, connection);
        Ok(None)
    }

    #[inline]
    fn send(&mut self, lane: LaneId, header: &[u8], payload: Payload<'_>) {
        let Some(connection) = self.lanes.get_mut(&lane) else {
            return;
        };
        connection.push(header, payload);
        if !std::mem::replace(&mut connection.queued, true) {
            self.unflushed.push(lane);
        }
    }

    fn flush(&mut self) {
        for lane in self.unflushed.drain(..) {
            if let Some(connection) = self.lanes.get_mut(&lane) {
                connection.queued = false;
                connection.flush(lane, &self.tools);
                if connection.awaits_event() {
                    self.focus.reset();
                }
            }
        }
    }

    fn poll(&mut self, now: Time, events: &mut dyn Events) {
        self.unwatch(self.focus.steady(now));
        if let Some(lane) = self.focus.hot(now).or(self.unwatched) {
            self.serve(now, lane, Interest::READ, events);
        }
        if !self.focus.scan(now, self.lanes.len()) {
            return;
        }
        if self.listen_again_at.is_some_and(|time| time <= now) {
            self.listen(None);
        }
        for (fd, ready) in self.tools.epoll.ready() {
            match self.by_fd.get(&fd) {
                Some(&lane) => self.serve(now, lane, ready, events),
                None if self
                    .tools
                    .worker
                    .as_ref()
                    .is_some_and(|worker| worker.bell().as_fd().as_raw_fd() == fd) =>
                {
                    self.collect_jobs(now, events)
                }
                None => self.accept_calls(now, fd, events),
            }
        }
        if let Some(text) = self.warning.take() {
            events.warn(&text);
        }
    }

    #[allow(unsafe_code)]
    fn zero_copy(&self) -> Option<ZeroCopy<Self>> {
        // SAFETY: spans are held only by a connection and its jobs, which let go in `recall` and on drop.
        Some(unsafe { ZeroCopy::promise() })
    }

    fn recall(&mut self, lane: LaneId, memory: Span, purpose: Purpose) {
        if let Some(connection) = self.lanes.get_mut(&lane) {
            connection.recall(memory, purpose, &self.tools);
        }
    }

    fn close(&mut self, lane: LaneId) {
        if let Some(connection) = self.lanes.remove(&lane) {
            self.by_fd.remove(&connection.socket.as_raw_fd());
            self.tools.epoll.remove(&connection.socket);
        }
    }

    fn check(&mut self, lane: LaneId, patience: Duration) -> Result<(), RailError> {
        self.lanes
            .get(&lane)
            .map_or(Ok(()), |connection| connection.check(patience))
    }

    fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.tools.epoll.as_fd())
    }

    fn arm(&mut self) -> Duration {
        self.focus.reset();
        self.unwatch(None);
        match (&self.warning, self.listen_again_at) {
            (Some(_), _) => Duration::ZERO,
            _ if self.unwatched.is_some() => Duration::ZERO,
            (None, Some(_)) => SHORTAGE_PAUSE,
            (None, None) => Duration::MAX,
        }
    }
}
