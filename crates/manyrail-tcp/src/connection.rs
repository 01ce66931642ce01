//! One lane's socket, and what is on its way into and out of it.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use manyrail_core::{Events, LaneId, Payload, Purpose, RailError, Span};
use socket2::Socket;

use crate::epoll::{Epoll, Interest};
use crate::reader::{Reader, Scratch};
use crate::sys;
use crate::worker::{Job, WORTH_HANDING_OVER, Work, Worker};
use crate::writer::Writer;

/// What a rail's connections share.
pub(crate) struct Tools {
    pub epoll: Epoll,
    pub scratch: Scratch,
    pub worker: Option<Worker>,
}

pub(crate) struct Connection {
    pub socket: Arc<Socket>,
    /// The first address of the rail that we are calling, until it answers.
    pub calling: Option<SocketAddr>,
    /// Whether it is on the rail's list of lanes to flush.
    pub queued: bool,
    reader: Reader,
    writer: Writer,
    /// The directions that the worker has. We leave them alone meanwhile.
    reading: Option<Arc<Job>>,
    writing: Option<Arc<Job>>,
    /// None while the socket is out of the epoll set, and is read at every poll instead.
    watched_for: Option<Interest>,
    /// Why writing has ended. What the peer sent before is still read.
    broken: Option<io::Error>,
}

impl Connection {
    pub(crate) fn new(
        socket: Socket,
        calling: Option<SocketAddr>,
        tools: &Tools,
    ) -> io::Result<Connection> {
        let watched_for = Interest {
            read: true,
            write: calling.is_some(),
        };
        tools.epoll.add(&socket, watched_for)?;
        let (reader, writer, reading, writing) = Default::default();
        Ok(Connection {
            socket: Arc::new(socket),
            calling,
            queued: false,
            reader,
            writer,
            reading,
            writing,
            watched_for: Some(watched_for),
            broken: None,
        })
    }

    #[inline]
    pub(crate) fn push(&mut self, header: &[u8], payload: Payload<'_>) {
        let is_blocked = self
            .watched_for
            .is_some_and(|watched_for| watched_for.write);
        let outcome = match self.broken {
            Some(_) => Ok(()),
            None if is_blocked || self.writing.is_some() => self.writer.push(header, payload),
            None => self.writer.push_through(&self.socket, header, payload),
        };
        outcome.unwrap_or_else(|error| self.stop_writing(error));
    }

    #[inline]
    pub(crate) fn flush(&mut self, lane: LaneId, tools: &Tools) {
        if self.calling.is_some() || self.writing.is_some() {
            return;
        }
        if let Some(worker) = tools
            .worker
            .as_ref()
            .filter(|_| self.writer.lent() >= WORTH_HANDING_OVER)
        {
            self.writing = Some(worker.assign(
                lane,
                &self.socket,
                Work::Write(std::mem::take(&mut self.writer)),
            ));
        }
        if let Err(error) = self
            .writer
            .write_to(&self.socket)
            .and_then(|()| self.watch(tools))
        {
            self.stop_writing(error);
        }
    }

    /// Has epoll report just what we would act on.
    #[inline]
    fn watch(&mut self, tools: &Tools) -> io::Result<()> {
        let wanted = Interest {
            read: self.reading.is_none(),
            write: self.writing.is_none() && !self.writer.is_empty(),
        };
        match self.watched_for {
            Some(watched_for) if watched_for == wanted => return Ok(()),
            None if wanted == Interest::READ => return Ok(()),
            Some(_) => tools.epoll.change(&self.socket, wanted)?,
            None => tools.epoll.add(&self.socket, wanted)?,
        }
        self.watched_for = Some(wanted);
        Ok(())
    }

    /// Whether only epoll can tell when to go on: there is no room, no answer yet, or a job is out.
    #[inline]
    pub(crate) fn awaits_event(&self) -> bool {
        !self.writer.is_empty() || self.reading.is_some() || self.writing.is_some()
    }

    /// Leaves the epoll set, whose bookkeeping delays every packet. The caller then reads unasked.
    pub(crate) fn leave_epoll(&mut self, tools: &Tools) {
        if self
            .watched_for
            .take_if(|watched_for| *watched_for == Interest::READ)
            .is_some()
        {
            tools.epoll.remove(&self.socket);
        }
    }

    pub(crate) fn rejoin_epoll(&mut self, tools: &Tools) -> io::Result<()> {
        if self.watched_for.is_none() {
            tools.epoll.add(&self.socket, Interest::READ)?;
            self.watched_for = Some(Interest::READ);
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

    fn shut_down(&self) {
        // It fails only if the connection has ended already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Acts on the socket's readiness. Returns whether anything was read.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        ready: Interest,
        lane: LaneId,
        tools: &mut Tools,
        events: &mut dyn Events,
    ) -> io::Result<bool> {
        if ready.write {
            if self.calling.is_some() {
                self.socket.take_error()?.map_or(Ok(()), Err)?;
                self.calling = None;
            }
            self.flush(lane, tools);
        }
        if !ready.read || self.reading.is_some() {
            return Ok(false);
        }
        let leave = if tools.worker.is_some() {
            WORTH_HANDING_OVER
        } else {
            usize::MAX
        };
        let outcome = self
            .reader
            .read_from(&self.socket, &mut tools.scratch, leave, lane, events);
        let any = outcome.map_err(|error| self.cause_of(error))?;
        if let Some((worker, rest)) = tools.worker.as_ref().zip(self.reader.awaits(leave)) {
            self.reading = Some(worker.assign(lane, &self.socket, Work::Read(rest)));
            self.watch(tools)?;
        }
        Ok(any)
    }

    /// Takes back the directions that the worker has finished with.
    pub(crate) fn collect(&mut self, tools: &Tools) -> io::Result<()> {
        let outcome =
            |job: &Option<Arc<Job>>| job.as_ref().and_then(|job| job.lock().outcome.take());
        if let Some(outcome) = outcome(&self.writing) {
            self.writing = None;
            outcome.unwrap_or_else(|error| self.stop_writing(error));
        }
        if let Some(outcome) = outcome(&self.reading) {
            self.resume_reading();
            outcome.map_err(|error| self.cause_of(error))?;
        }
        self.watch(tools)
    }

    /// The kernel tells of a reset only once. If a write heard it, a read sees an orderly end.
    #[cold]
    fn cause_of(&mut self, read_error: io::Error) -> io::Error {
        let of_worker = || self.writing.as_ref()?.lock().outcome.take()?.err();
        self.broken.take().or_else(of_worker).unwrap_or(read_error)
    }

    fn resume_reading(&mut self) {
        if let Some(Work::Read(rest)) = self.reading.take().map(|job| job.withdraw()) {
            self.reader.resume(rest);
        }
    }

    pub(crate) fn recall(&mut self, memory: Span, purpose: Purpose, tools: &Tools) {
        if purpose == Purpose::Source {
            self.writer.recall(memory);
            if let Some(Work::Write(writer)) = self
                .writing
                .as_ref()
                .map(|job| job.lock())
                .as_mut()
                .map(|state| &mut state.work)
            {
                writer.recall(memory);
            }
            return;
        }
        self.resume_reading();
        self.reader.recall(memory);
        if self.calling.is_none() {
            self.watch(tools)
                .unwrap_or_else(|error| self.stop_writing(error));
        }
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

impl Drop for Connection {
    fn drop(&mut self) {
        for job in [&self.reading, &self.writing].into_iter().flatten() {
            job.withdraw();
        }
        // A forked child, or the worker, may keep the socket open for longer.
        self.shut_down();
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_reset_that_the_worker_heard_is_no_orderly_end() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let far = Socket::from(listener.accept().unwrap().0);
        far.set_linger(Some(Duration::ZERO)).unwrap();
        drop(far);
        let tools = Tools {
            epoll: Epoll::new().unwrap(),
            scratch: Scratch::default(),
            worker: Some(Worker::start(Vec::new()).unwrap()),
        };
        let worker = tools.worker.as_ref().unwrap();
        let mut connection = Connection::new(near.into(), None, &tools).unwrap();
        let finish = |work| {
            let job = worker.assign(LaneId::default(), &connection.socket, work);
            while worker.next_finished().is_none() {
                std::thread::yield_now();
            }
            job
        };
        // More than the socket takes, so that the write lasts until the reset has come.
        let mut writer = Writer::default();
        for _ in 0..40 {
            writer
                .push(b"h", Payload::from(&vec![0; 1 << 20][..]))
                .unwrap();
        }
        connection.writing = Some(finish(Work::Write(writer)));

        let cause = connection.cause_of(io::ErrorKind::UnexpectedEof.into());
        assert_eq!(cause.kind(), io::ErrorKind::ConnectionReset);
    }
}
