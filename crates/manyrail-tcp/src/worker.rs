//! A thread that does a rail's long copies, so that rails are not bound to one core's speed.
//!
//! It knows nothing of frames. It is lent one direction of a socket for one job, and the job's lock
//! is the fence: whoever holds it knows that the worker is not touching the memory.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use manyrail_core::{LaneId, Span};
use socket2::Socket;

use crate::reader::placed_bytes;
use crate::sys::{self, Bell};
use crate::writer::Writer;

/// Shorter copies take less time than handing them over.
pub(crate) const WORTH_HANDING_OVER: usize = 128 << 10;

pub(crate) enum Work {
    /// Fill all of this but its last byte, which the lane's reader takes with the next header.
    Read(Span),
    Write(Writer),
    /// It has been taken back.
    Withdrawn,
}

pub(crate) struct Job {
    lane: LaneId,
    socket: Arc<Socket>,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub work: Work,
    /// How the work ended, once it has.
    pub outcome: Option<io::Result<()>>,
}

impl Job {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes what is left of the work from the worker.
    pub(crate) fn withdraw(&self) -> Work {
        std::mem::replace(&mut self.lock().work, Work::Withdrawn)
    }

    /// Does what the socket allows. Returns whether the rest is a write, if there is a rest.
    fn advance(&self) -> Option<bool> {
        let state = &mut *self.lock();
        let unfinished = match &mut state.work {
            Work::Withdrawn => Ok(false),
            Work::Write(writer) => writer.write_to(&self.socket).map(|()| !writer.is_empty()),
            Work::Read(span) => match self
                .socket
                .recv(placed_bytes(&mut span.take(span.len() - 1)))
            {
                Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if sys::is_passing(&error) => Ok(true),
                outcome => outcome.map(|count| {
                    *span = span.skip(count);
                    span.len() > 1
                }),
            },
        };
        if let Ok(true) = unfinished {
            return Some(matches!(state.work, Work::Write(_)));
        }
        state.outcome = Some(unfinished.map(drop));
        None
    }
}

pub(crate) struct Worker {
    /// Closed to end the thread.
    jobs: Option<Sender<Arc<Job>>>,
    finished: Receiver<LaneId>,
    /// One wakes the worker, and the other the rail.
    bells: Arc<(Bell, Bell)>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub(crate) fn start(cpus: Vec<usize>) -> io::Result<Worker> {
        let ((jobs, inbox), (outbox, finished)) = (mpsc::channel(), mpsc::channel());
        let bells = Arc::new((Bell::new()?, Bell::new()?));
        let theirs = Arc::clone(&bells);
        let thread = std::thread::Builder::new()
            .name("manyrail-tcp".into())
            .spawn(move || {
                sys::settle_thread(&cpus);
                run(&inbox, &outbox, &theirs);
            })?;
        Ok(Worker {
            jobs: Some(jobs),
            finished,
            bells,
            thread: Some(thread),
        })
    }

    /// Rings when a job has ended.
    pub(crate) fn bell(&self) -> &Bell {
        &self.bells.1
    }

    pub(crate) fn assign(&self, lane: LaneId, socket: &Arc<Socket>, work: Work) -> Arc<Job> {
        let job = Arc::new(Job {
            lane,
            socket: Arc::clone(socket),
            state: Mutex::new(State {
                work,
                outcome: None,
            }),
        });
        // The thread lives as long as the channel is open.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(Arc::clone(&job)));
        self.bells.0.ring();
        job
    }

    /// A lane one of whose jobs has ended.
    pub(crate) fn next_finished(&self) -> Option<LaneId> {
        self.finished.try_recv().ok()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
        self.bells.0.ring();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(inbox: &Receiver<Arc<Job>>, finished: &Sender<LaneId>, (ours, theirs): &(Bell, Bell)) {
    let (mut jobs, mut waits) = (Vec::new(), Vec::new());
    loop {
        ours.hush();
        loop {
            match inbox.try_recv() {
                Ok(job) => jobs.push(job),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return,
            }
        }
        jobs.retain(|job| {
            let rest = job.advance();
            waits.extend(rest.map(|write| (job.socket.as_raw_fd(), write)));
            if rest.is_none() && finished.send(job.lane).is_ok() {
                theirs.ring();
            }
            rest.is_some()
        });
        sys::wait_for(waits.drain(..).chain([(ours.as_raw_fd(), false)]));
    }
}
