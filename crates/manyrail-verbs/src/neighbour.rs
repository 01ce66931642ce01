//! Connects a lane's probe pair without holding up the rail.
//!
//! On RoCE, connecting a queue pair blocks until the far port has answered a neighbour request,
//! which over a dead cable takes a second. So a thread makes the first connection. Once one has
//! succeeded the kernel has the answer cached, and the data pair is connected at once.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use manyrail_core::RailError;
use manyrail_os::Thread;

use crate::Error;
use crate::ffi::{QueuePair, Route};

/// How long a handshake waits for each attempt, before it leaves the rest to later polls.
const WAIT: Duration = Duration::from_millis(10);

type Outcome = Result<(), Error>;

/// The attempts to reach one far port.
pub(crate) struct Search {
    outcomes: Receiver<Outcome>,
    found: bool,
    finished: bool,
}

/// The threads of a rail's searches. Each ends within about a second.
#[derive(Default)]
pub(crate) struct Searchers {
    threads: Vec<Thread>,
}

impl Searchers {
    /// Starts to connect `probe` to the pair numbered `far`.
    pub(crate) fn start(
        &mut self,
        probe: &Arc<QueuePair>,
        route: Route,
        far: u32,
    ) -> Result<Search, RailError> {
        let (report, outcomes) = mpsc::channel();
        let mut search = Search {
            outcomes,
            found: false,
            finished: false,
        };
        self.attempt(probe.clone(), route, far, report.clone())?;
        search.listen(WAIT)?;
        // The kernel misses an answer that comes very quickly, as over veth, and waits out its
        // second. Another attempt, with a pair made for the purpose, finds that answer.
        if !search.found {
            let scout = Arc::new(QueuePair::new(probe.completions(), None, 1)?);
            self.attempt(scout, route, far, report)?;
            search.listen(WAIT)?;
        }
        Ok(search)
    }

    fn attempt(
        &mut self,
        pair: Arc<QueuePair>,
        route: Route,
        far: u32,
        report: Sender<Outcome>,
    ) -> Outcome {
        let connect = move || {
            let _ = report.send(pair.connect(&route, far));
            // In this order, so that a lane whose search has finished is its pair's only owner.
            drop(pair);
            drop(report);
        };
        let thread = Thread::spawn("manyrail-arp", connect)
            .map_err(|cause| Error::call("pthread_create", cause))?;
        self.threads.retain(|thread| !thread.is_finished());
        self.threads.push(thread);
        Ok(())
    }
}

impl Search {
    /// Whether other pairs can now be connected without a wait.
    pub(crate) fn has_found(&mut self) -> Result<bool, RailError> {
        self.listen(Duration::ZERO)?;
        Ok(self.found)
    }

    /// Whether every attempt has succeeded, and so the probe pair is connected.
    pub(crate) fn has_finished(&mut self) -> Result<bool, RailError> {
        while !self.finished && self.listen(Duration::ZERO)? {}
        Ok(self.finished)
    }

    /// Returns whether there was news.
    fn listen(&mut self, wait: Duration) -> Result<bool, RailError> {
        match self.outcomes.recv_timeout(wait) {
            Ok(Ok(())) => self.found = true,
            Ok(Err(error)) => {
                return Err(RailError::broken(format!(
                    "found no way to the far port: {error}"
                )));
            }
            Err(RecvTimeoutError::Disconnected) => self.finished = true,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
        }
        Ok(true)
    }
}
