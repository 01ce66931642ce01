//! A rail's lanes: whom each completion belongs to, and how a lane ends.

use std::collections::VecDeque;

use foldhash::HashMap;
use manyrail_core::{Events, LaneId, RailError};

use crate::ffi::{Completion, Inbox};
use crate::frames;
use crate::lane::Lane;
use crate::queues::{Queues, Supply};
use crate::registry::Registry;

/// Completions handled in one poll.
const POLL_BUDGET: usize = 64;

pub(crate) struct Lanes {
    // Declared before the queues, which must outlive them.
    lanes: HashMap<LaneId, Lane>,
    pub(crate) queues: Queues,
    by_pair: HashMap<u32, LaneId>,
    /// The lanes that are [busy](Lane::is_busy).
    busy: VecDeque<LaneId>,
    /// Taken from the completion queue, and not yet handled.
    backlog: VecDeque<Completion>,
    /// Ended by us, and not yet reported.
    failed: Vec<(LaneId, RailError)>,
    /// Lanes that may each have taken a receive buffer with them since the last arrival.
    ended_since_arrival: usize,
    inbox_in_doubt: bool,
}

impl Lanes {
    pub(crate) fn new(queues: Queues) -> Lanes {
        Lanes {
            lanes: HashMap::default(),
            queues,
            by_pair: HashMap::default(),
            busy: VecDeque::new(),
            backlog: VecDeque::new(),
            failed: Vec::new(),
            ended_since_arrival: 0,
            inbox_in_doubt: false,
        }
    }

    pub(crate) fn insert(&mut self, id: LaneId, lane: Lane) {
        self.close(id);
        self.by_pair.insert(lane.near.data_pair, id);
        self.by_pair.insert(lane.near.probe_pair, id);
        self.lanes.insert(id, lane);
    }

    /// Runs `change` on the lane, if it is known.
    pub(crate) fn change(
        &mut self,
        id: LaneId,
        change: impl FnOnce(&mut Lane, &mut Supply) -> Result<(), RailError>,
    ) -> Option<Result<(), RailError>> {
        let lane = self.lanes.get_mut(&id)?;
        let was_busy = lane.is_busy();
        let outcome = change(lane, &mut self.queues.supply);
        if lane.is_busy() && !was_busy {
            self.busy.push_back(id);
        }
        Some(outcome)
    }

    /// Lets each busy lane post what it can.
    pub(crate) fn advance(&mut self, registry: &Registry) {
        for _ in 0..self.busy.len() {
            let Some(id) = self.busy.pop_front() else {
                break;
            };
            let Some(lane) = self.lanes.get_mut(&id) else {
                continue;
            };
            match lane.advance(&mut self.queues.supply, registry) {
                Ok(()) if lane.is_busy() => self.busy.push_back(id),
                Ok(()) => {}
                Err(cause) => self.fail(id, cause),
            }
        }
    }

    pub(crate) fn any_joining(&self) -> bool {
        let mut busy = self.busy.iter().filter_map(|id| self.lanes.get(id));
        busy.any(Lane::is_joining)
    }

    /// Whether a poll would have something to report, or to post.
    pub(crate) fn has_news(&mut self) -> bool {
        self.queues.completions.take(&mut self.backlog);
        !self.backlog.is_empty() || !self.failed.is_empty()
    }

    /// Whether a poll would find the queues failed, or have to look at them.
    pub(crate) fn queues_need_care(&self) -> bool {
        self.inbox_in_doubt || self.queues.completions.has_failed()
    }

    /// Whether the adapter has said anything of the lane that is yet to be handled.
    pub(crate) fn has_news_of(&mut self, id: LaneId) -> bool {
        self.empty_completion_queue();
        let mut owners = self
            .backlog
            .iter()
            .map(|done| self.by_pair.get(&done.queue_pair()));
        owners.any(|owner| owner == Some(&id))
    }

    fn empty_completion_queue(&mut self) {
        while self.queues.completions.take(&mut self.backlog) {}
    }

    pub(crate) fn handle_completions(&mut self, events: &mut dyn Events) {
        while self.backlog.len() < POLL_BUDGET && self.queues.completions.take(&mut self.backlog) {}
        for _ in 0..POLL_BUDGET {
            let Some(done) = self.backlog.pop_front() else {
                break;
            };
            if let Err((id, cause)) = self.handle(&done, events) {
                self.fail(id, cause);
            }
        }
    }

    fn handle(
        &mut self,
        done: &Completion,
        events: &mut dyn Events,
    ) -> Result<(), (LaneId, RailError)> {
        let Queues { inbox, supply, .. } = &mut self.queues;
        let message = Inbox::is_receive(done).then(|| inbox.take(done));
        let id = self.by_pair.get(&done.queue_pair()).copied();
        let Some((id, lane)) = id.and_then(|id| Some((id, self.lanes.get_mut(&id)?))) else {
            return Ok(());
        };
        if let Some(cause) = done.failure() {
            return Err((id, RailError::Broken(cause)));
        }
        if let Some(mut message) = message {
            lane.heard = true;
            self.ended_since_arrival = 0;
            while !message.is_empty() {
                let (header, payload) = frames::unpack(&mut message)
                    .ok_or_else(|| (id, RailError::broken("the peer sent a malformed frame")))?;
                events.frame(id, header, payload);
            }
        } else if done.queue_pair() == lane.near.probe_pair {
            lane.end_probe(supply);
        } else {
            for _ in 0..lane.outbox.finish(done.id(), supply) {
                events.read_done(id);
            }
        }
        Ok(())
    }

    pub(crate) fn report_failures(&mut self, events: &mut dyn Events) -> bool {
        let any = !self.failed.is_empty();
        for (id, cause) in self.failed.drain(..) {
            events.failed(id, cause);
        }
        any
    }

    pub(crate) fn fail(&mut self, id: LaneId, cause: RailError) {
        if self.destroy(id) {
            self.failed.push((id, cause));
        }
    }

    pub(crate) fn fail_pair(&mut self, pair: u32, cause: String) {
        if let Some(&id) = self.by_pair.get(&pair) {
            self.fail(id, RailError::Broken(cause));
        }
    }

    pub(crate) fn fail_where(&mut self, cause: &str, is_lost: impl Fn(&Lane) -> bool) {
        let lost = self.lanes.iter().filter(|(_, lane)| is_lost(lane));
        for id in lost.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.fail(id, RailError::broken(cause));
        }
    }

    pub(crate) fn close(&mut self, id: LaneId) {
        self.destroy(id);
        self.failed.retain(|&(failed, _)| failed != id);
    }

    fn destroy(&mut self, id: LaneId) -> bool {
        let Some(lane) = self.lanes.remove(&id) else {
            return false;
        };
        let pairs = [lane.near.data_pair, lane.near.probe_pair];
        let mut heard = lane.heard;
        // Some providers discard a destroyed pair's completions, which would cost us their buffers.
        lane.halt();
        self.empty_completion_queue();
        lane.destroy(&mut self.queues.supply);
        // Others leave them, where they could be taken for those of a new pair of the same number.
        self.empty_completion_queue();
        self.backlog.retain(|done| {
            let stale = pairs.contains(&done.queue_pair());
            if stale && Inbox::is_receive(done) {
                self.queues.inbox.take(done);
                heard = true;
            }
            !stale
        });
        if heard {
            self.ended_since_arrival += 1;
            self.inbox_in_doubt = true;
        }
        self.by_pair.remove(&pairs[0]);
        self.by_pair.remove(&pairs[1]);
        true
    }

    /// Whether ended lanes have cost the inbox too many buffers. A pair that dies in the middle of
    /// a message may keep the buffer that it was filling; on Soft-RoCE it always does.
    pub(crate) fn inbox_is_depleted(&mut self) -> bool {
        if !self.backlog.is_empty() || !std::mem::take(&mut self.inbox_in_doubt) {
            return false;
        }
        let (lost, capacity) = (self.queues.inbox.overtaken(), self.queues.inbox.capacity());
        lost * 2 >= capacity || lost + self.ended_since_arrival >= capacity
    }

    /// Ends every lane, to start again with a full inbox.
    pub(crate) fn renew_inbox(&mut self) -> Result<(), crate::Error> {
        self.fail_where("the rail's receive queue had to be replaced", |_| true);
        (self.ended_since_arrival, self.inbox_in_doubt) = (0, false);
        self.queues.inbox.renew()
    }
}
