//! Messages that we send, from the call to the completion.

use super::Peer;
use super::outbox::Record;
use crate::engine::hub::{Chore, FIRST_RAIL, Hub};
use crate::engine::ranges::Ranges;
use crate::engine::wire::{Body, Label, MAX_PENDING, Seq, Spread, Target, Terms, credit_cost};
use crate::engine::{Completion, Event, Placement};
use crate::{Buffer, Error, Message, Purpose, Until};

/// Who is told when a send ends.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Owner {
    User(u64),
    /// The buffer is our copy, and the user believes the message sent.
    Nobody,
    /// The message is the reply to a read of this region.
    Region(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Sent eagerly; ends when its record is acknowledged.
    Arriving,
    /// Written eagerly; ends on the peer's word.
    Written,
    Announced,
    /// The peer has asked for keys.
    Pulled,
    /// The peer has asked for chunks.
    Pushed,
}

pub(super) struct Outgoing {
    pub buffer: Buffer,
    pub owner: Owner,
    pub stage: Stage,
    pub spread: Spread,
    /// Rails on which the buffer is registered, with their handles.
    pub registered: Vec<(usize, u64)>,
    /// Pushed bytes that the peer has acknowledged. Were they sent again whenever one of their
    /// copies was late, congested lanes would carry nothing else.
    pub acknowledged: Ranges,
}

impl Outgoing {
    fn new(buffer: Buffer, owner: Owner, stage: Stage, spread: Spread) -> Outgoing {
        Outgoing {
            buffer,
            owner,
            stage,
            spread,
            registered: Vec::new(),
            acknowledged: Ranges::default(),
        }
    }
}

impl Peer {
    /// Refuses an operation that could not be carried out.
    #[inline]
    pub(in crate::engine) fn admit(&self) -> Result<(), Error> {
        match &self.lost {
            Some(error) => Err(error.clone()),
            None if self.sends.len() + self.reads.len() >= MAX_PENDING => {
                Err(Error::TooManyPending(MAX_PENDING))
            }
            None => Ok(()),
        }
    }

    #[inline]
    pub(in crate::engine) fn send(
        &mut self,
        hub: &mut Hub,
        label: Label,
        until: Until,
        buffer: Buffer,
        owner: Owner,
    ) {
        let len = buffer.len();
        if until == Until::Matched || !self.may_send_eagerly(hub, len) {
            return self.announce(hub, label, buffer, owner);
        }
        let mut payload = hub.pool.take(len);
        buffer.append_to(&mut payload);
        let seq = self.send_eagerly(hub, label, payload, until == Until::Arrived);
        let stage = match (label.target, until) {
            (Target::Region { .. }, _) => Stage::Written,
            (_, Until::Arrived) => Stage::Arriving,
            _ => return self.report_send(hub, buffer, owner, None),
        };
        self.sends
            .insert(seq, Outgoing::new(buffer, owner, stage, Spread::Striped));
    }

    #[inline]
    pub(in crate::engine) fn inject(&mut self, hub: &mut Hub, label: Label, bytes: &[u8]) {
        if self.may_send_eagerly(hub, bytes.len()) {
            let payload = hub.pool.copy(bytes);
            self.send_eagerly(hub, label, payload, false);
        } else {
            self.announce(hub, label, bytes.to_vec().into(), Owner::Nobody);
        }
    }

    /// Spends the credit, if the answer is yes.
    #[inline]
    fn may_send_eagerly(&mut self, hub: &Hub, len: usize) -> bool {
        len <= hub.config.eager_limit && self.credit.spend(credit_cost(len))
    }

    #[inline]
    fn send_eagerly(&mut self, hub: &mut Hub, label: Label, payload: Vec<u8>, urgent: bool) -> Seq {
        self.note_traffic(hub, payload.len() as u64);
        self.pushing.make_way(hub.now);
        let placement = hub.config.placements.for_size(payload.len() as u64);
        self.queue_record(
            hub,
            Record {
                body: Body::Eager(label),
                payload,
                placement,
                urgent,
            },
        )
    }

    fn announce(&mut self, hub: &mut Hub, label: Label, buffer: Buffer, owner: Owner) {
        let len = buffer.len() as u64;
        self.note_traffic(hub, len);
        let (spread, placement) = match hub.config.placements.for_size(len) {
            Placement::Fixed => {
                let home = self
                    .lanes
                    .get(self.home)
                    .map_or(0, |lane| lane.rail.saturating_sub(FIRST_RAIL));
                (Spread::Fixed(home as u8), Placement::Fixed)
            }
            Placement::RoundRobin => (Spread::InTurn, Placement::Striping),
            Placement::Striping => (Spread::Striped, Placement::Striping),
        };
        // What fits one frame is not worth two registrations and a round trip for the key.
        let pullable = buffer.spans().len() == 1 && buffer.len() > hub.config.eager_limit;
        let body = Body::Announce {
            label,
            len,
            terms: Terms { pullable, spread },
        };
        let seq = self.queue_record(
            hub,
            Record {
                placement,
                ..Record::new(body, Vec::new())
            },
        );
        if let Owner::Region(key) = owner {
            hub.regions.enter(key, self.id);
        }
        self.sends
            .insert(seq, Outgoing::new(buffer, owner, Stage::Announced, spread));
    }

    /// The peer has handled an urgent record, and all before it.
    pub(super) fn record_confirmed(&mut self, hub: &mut Hub, seq: Seq) {
        if self
            .sends
            .get(&seq)
            .is_some_and(|send| send.stage == Stage::Arriving)
        {
            self.end_send(hub, seq, None);
        }
    }

    pub(super) fn done_arrived(&mut self, hub: &mut Hub, transfer: Seq, allowed: bool) {
        self.end_send(hub, transfer, (!allowed).then_some(Error::AccessDenied));
        if !allowed && let Some((buffer, token)) = self.reads.remove(&transfer) {
            hub.ended(token, buffer, Some(Error::AccessDenied));
        }
    }

    /// Takes a send's memory back from the rails, and completes it.
    pub(super) fn end_send(&mut self, hub: &mut Hub, seq: Seq, error: Option<Error>) {
        let Some(send) = self.sends.remove(&seq) else {
            return;
        };
        if send.stage == Stage::Pushed {
            // A chunk that was sent again elsewhere may still be queued on its first lane.
            for lane in &self.lanes {
                let recalls = send
                    .buffer
                    .spans()
                    .iter()
                    .map(|&span| (lane.rail, Chore::Recall(lane.id, span, Purpose::Source)));
                hub.chores.extend(recalls);
            }
        }
        hub.chores.extend(
            send.registered
                .iter()
                .map(|&(rail, handle)| (rail, Chore::Deregister(handle))),
        );
        if let Owner::Region(key) = send.owner {
            hub.regions.leave(key, self.id);
        }
        self.report_send(hub, send.buffer, send.owner, error);
        self.stir(hub);
    }

    #[inline]
    fn report_send(&self, hub: &mut Hub, buffer: Buffer, owner: Owner, error: Option<Error>) {
        match owner {
            Owner::User(token) => hub.ended(token, buffer, error),
            Owner::Region(key) if error.is_none() => {
                let event = Event::RegionRead(Message {
                    source: self.id,
                    tag: 0,
                    data: None,
                    len: buffer.len(),
                });
                hub.completions.push_back(Completion {
                    token: key,
                    event,
                    error,
                    buffer,
                });
            }
            Owner::Region(_) | Owner::Nobody => hub.spent.push(buffer),
        }
    }
}
