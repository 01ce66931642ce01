//! One lane's socket, and what is on its way into and out of it.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use manyrail_core::{Events, LaneId, Payload, RailError, Span};
use socket2::Socket;

use crate::reader::{Reader, Scratch};
use crate::sys::{self, Epoll, Interest};
use crate::writer::Writer;

pub(crate) struct Connection {
    pub socket: Socket,
    /// The first address of the rail that we are calling, until it answers.
    pub calling: Option<SocketAddr>,
    /// Whether it is on the rail's list of lanes to flush.
    pub queued: bool,
    reader: Reader,
    writer: Writer,
    /// Whether it waits for the socket to be writable.
    blocked: bool,
    /// Why writing has ended. What the peer sent before is still read.
    broken: Option<io::Error>,
}

impl Connection {
    pub(crate) fn new(
        socket: Socket,
        calling: Option<SocketAddr>,
        epoll: &Epoll,
    ) -> io::Result<Connection> {
        let blocked = calling.is_some();
        epoll.add(
            &socket,
            Interest {
                read: true,
                write: blocked,
            },
        )?;
        let (reader, writer) = Default::default();
        Ok(Connection {
            socket,
            calling,
            queued: false,
            reader,
            writer,
            blocked,
            broken: None,
        })
    }

    #[inline]
    pub(crate) fn push(&mut self, header: &[u8], payload: Payload<'_>) {
        if self.broken.is_none()
            && let Err(error) = self.writer.push(header, payload)
        {
            self.stop_writing(error);
        }
    }

    #[inline]
    pub(crate) fn flush(&mut self, epoll: &Epoll) {
        if self.calling.is_some() {
            return;
        }
        if let Err(error) = self
            .writer
            .write_to(&self.socket)
            .and_then(|()| self.watch_for_room(epoll))
        {
            self.stop_writing(error);
        }
    }

    #[inline]
    fn watch_for_room(&mut self, epoll: &Epoll) -> io::Result<()> {
        if self.blocked == self.writer.is_empty() {
            self.blocked = !self.blocked;
            epoll.change(
                &self.socket,
                Interest {
                    read: true,
                    write: self.blocked,
                },
            )?;
        }
        Ok(())
    }

    /// The reader then comes to the end of the stream, and reports `error`.
    #[cold]
    fn stop_writing(&mut self, error: io::Error) {
        self.writer = Writer::default();
        self.broken = Some(error);
        self.shut_down();
    }

    pub(crate) fn shut_down(&self) {
        // It fails only if the connection has ended already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Acts on the socket's readiness. Returns whether anything was read.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        ready: Interest,
        epoll: &Epoll,
        scratch: &mut Scratch,
        lane: LaneId,
        events: &mut dyn Events,
    ) -> io::Result<bool> {
        if ready.write {
            if self.calling.is_some() {
                self.socket.take_error()?.map_or(Ok(()), Err)?;
                self.calling = None;
            }
            self.flush(epoll);
        }
        if !ready.read {
            return Ok(false);
        }
        self.reader
            .read_from(&self.socket, scratch, lane, events)
            .map_err(|error| self.broken.take().unwrap_or(error))
    }

    pub(crate) fn recall(&mut self, memory: Span) {
        self.reader.recall(memory);
        self.writer.recall(memory);
    }

    /// Fails if the far kernel has left data, or probes of a closed window, unanswered.
    pub(crate) fn check(&self, patience: Duration) -> Result<(), RailError> {
        if self.calling.is_some() {
            return Err(RailError::broken("no answer"));
        }
        let info = sys::tcp_info(&self.socket)?;
        let silence = Duration::from_millis(info.tcpi_last_ack_recv.into());
        // A full receiver answers each probe, which takes the count back to zero.
        if silence >= patience && (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) {
            return Err(RailError::broken(format_args!(
                "the far host acknowledged nothing for {silence:.1?}"
            )));
        }
        Ok(())
    }
}
