//! One lane: its two queue pairs, how they are connected, and whether the far adapter answers.
//!
//! Traffic goes on the *data* pair. When that stalls, the path may be dead, or the peer may only be
//! stopped with its receive buffers full, and the adapter does not say which. So a lane has a
//! *probe* pair as well, for empty reads, which the far adapter answers without its process.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use manyrail_core::{RailError, Read};

use crate::Error;
use crate::ffi::{Chain, QueuePair, Remote, Route};
use crate::handshake::{End, MAX_NUMBER};
use crate::neighbour::{Search, Searchers};
use crate::outbox::Outbox;
use crate::port::{Port, Side};
use crate::queues::{Queues, Supply};
use crate::registry::{self, Registry};

pub(crate) struct Lane {
    data: QueuePair,
    probe: Arc<QueuePair>,
    pub(crate) outbox: Outbox,
    pub(crate) near: End,
    /// Whether anything has arrived, so that the lane may have taken a receive buffer.
    pub(crate) heard: bool,
    /// The port as it was when the lane was made.
    port: Arc<Port>,
    path: Option<Path>,
    last_probe: Option<Probe>,
}

struct Path {
    route: Route,
    far_pair: u32,
    max_message: usize,
    search: Search,
    /// Whether the data pair is connected.
    open: bool,
}

struct Probe {
    answered: bool,
    /// When it was sent, or since then the data pair was last seen to move.
    since: Instant,
    finished_then: u64,
}

impl Lane {
    pub(crate) fn new(port: Arc<Port>, queues: &Queues) -> Result<Lane, Error> {
        let completions = &queues.completions;
        let data = QueuePair::new(completions, Some(&queues.inbox), queues.supply.lane_depth)?;
        let probe = QueuePair::new(completions, None, 1)?;
        let near = End {
            port: port.address.clone(),
            data_pair: data.number(),
            probe_pair: probe.number(),
            // Random, so that packets meant for an earlier pair of the same number are refused.
            first_packet: RandomState::new().hash_one(()) as u32 & MAX_NUMBER,
            reads_served: completions.device.limits.reads_served,
        };
        Ok(Lane {
            data,
            probe: Arc::new(probe),
            outbox: Outbox::new(completions.device.misreports_reads),
            near,
            heard: false,
            port,
            path: None,
            last_probe: None,
        })
    }

    /// Connects both pairs to `far`, or starts to.
    pub(crate) fn join(
        &mut self,
        far: &End,
        side: Side,
        searchers: &mut Searchers,
    ) -> Result<(), RailError> {
        if self.path.is_some() {
            return Err(RailError::broken("the lane is connected already"));
        }
        let route = self.port.route(&self.near, far, side)?;
        self.path = Some(Path {
            route,
            far_pair: far.data_pair,
            max_message: far.port.max_message.min(self.near.port.max_message) as usize,
            search: searchers.start(&self.probe, route, far.probe_pair)?,
            open: false,
        });
        self.finish_joining()
    }

    fn finish_joining(&mut self) -> Result<(), RailError> {
        if let Some(path) = &mut self.path
            && !path.open
            && path.search.has_found()?
        {
            self.data.connect(&path.route, path.far_pair)?;
            path.open = true;
        }
        Ok(())
    }

    pub(crate) fn is_joining(&self) -> bool {
        self.path.as_ref().is_some_and(|path| !path.open)
    }

    fn is_open(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path.open)
    }

    /// Whether [`advance`](Lane::advance) has anything left to do.
    pub(crate) fn is_busy(&self) -> bool {
        self.outbox.has_waiting() || self.is_joining()
    }

    pub(crate) fn advance(
        &mut self,
        supply: &mut Supply,
        registry: &Registry,
    ) -> Result<(), RailError> {
        self.finish_joining()?;
        if self.is_open() {
            self.outbox.post(&self.data, supply, registry)?;
        }
        Ok(())
    }

    pub(crate) fn queue_read(&mut self, read: &Read<'_>) -> Result<(), RailError> {
        let unconnected = || RailError::broken("a read on a lane that is not connected");
        let max_message = self.path.as_ref().ok_or_else(unconnected)?.max_message;
        let from = registry::source(read)?;
        self.outbox
            .queue_read(from, read.into, read.handle, max_message);
        Ok(())
    }

    /// Whether the lane's own address is still the port's.
    pub(crate) fn fits(&self, port: &Port) -> bool {
        let path = self.path.as_ref();
        path.is_none_or(|path| port.keeps(&self.port, &path.route))
    }

    /// Fails if a probe has gone unanswered for `patience`. Sends the next when one is due.
    pub(crate) fn check(
        &mut self,
        patience: Duration,
        supply: &mut Supply,
    ) -> Result<(), RailError> {
        // One lost packet is not a dead lane.
        let patience = patience.max(2 * QueuePair::RESEND_AFTER);
        let (now, finished) = (Instant::now(), self.outbox.finished());
        if let Some(probe) = &mut self.last_probe {
            let waited = now - probe.since;
            match probe.answered {
                true if waited < patience / 4 => return Ok(()),
                true => {}
                false if probe.finished_then != finished => {
                    (probe.since, probe.finished_then) = (now, finished);
                    return Ok(());
                }
                false if waited < patience => return Ok(()),
                false => {
                    let text = format!("the far adapter has not answered for {waited:.1?}");
                    return Err(RailError::broken(text));
                }
            }
        }
        if let Some(path) = &mut self.path
            && path.search.has_finished()?
            && supply.free_entries > 0
        {
            let mut chain = Chain::default();
            chain.read(0, Remote::default(), None);
            self.probe.post(&mut chain)?;
            supply.free_entries -= 1;
            self.last_probe = Some(Probe {
                answered: false,
                since: now,
                finished_then: finished,
            });
        }
        Ok(())
    }

    /// Takes note that no probe is under way any more.
    pub(crate) fn end_probe(&mut self, supply: &mut Supply) {
        if let Some(probe) = self.last_probe.as_mut().filter(|probe| !probe.answered) {
            probe.answered = true;
            supply.free_entries += 1;
        }
    }

    pub(crate) fn halt(&self) {
        if self.is_open() {
            self.data.halt();
        }
    }

    /// Destroys the data pair, and only then gives its buffers back.
    pub(crate) fn destroy(mut self, supply: &mut Supply) {
        self.end_probe(supply);
        drop(self.data);
        self.outbox.abandon(supply);
    }
}
