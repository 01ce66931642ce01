//! The keys with which a message is pulled.
//!
//! They are asked for after the match, rail by rail, and only for the next few messages: waiting
//! sends pin nothing, and a lane can join late. A message that no lane can read is pushed instead.

use manyrail_stripe::LaneSet;

use super::Peer;
use super::lane::Lane;
use super::outbox::Record;
use super::sending::Stage;
use crate::engine::Rails;
use crate::engine::hub::{FIRST_RAIL, Hub};
use crate::engine::wire::{Body, Seq};
use crate::{MAX_KEY, Purpose};

/// A message whose reads have failed this many lanes may be the cause, and gets no new keys.
const MAX_SPOILT: u32 = 4;

enum Key {
    Asked,
    Granted(Vec<u8>),
    Refused,
}

/// What it takes to read one message, on each rail.
#[derive(Default)]
pub(super) struct Keys {
    /// By the peer's rail.
    theirs: Vec<(u8, Key)>,
    /// By our rail: the handle of the sink's registration, or none if that failed.
    ours: Vec<(usize, Option<u64>)>,
    /// Whether a read has been made, after which a key still to come holds up nothing.
    begun: bool,
    /// Whether the sender has been asked to push it after all.
    pushed: bool,
    /// Keys that were in use on a lane when it failed.
    spoilt: u32,
}

impl Keys {
    pub(super) fn registrations(&self) -> impl Iterator<Item = (usize, u64)> {
        self.ours
            .iter()
            .filter_map(|&(rail, handle)| Some((rail, handle?)))
    }

    /// Forgets a key whose lane failed. It may have been revoked, and would fail the next lane too;
    /// asking again lets that news through first.
    pub(super) fn spoil(&mut self, rail: u8) {
        let granted = |key: &(u8, Key)| key.0 == rail && matches!(key.1, Key::Granted(_));
        let Some(place) = self.theirs.iter().position(granted) else {
            return;
        };
        self.theirs.swap_remove(place);
        self.spoilt += 1;
        if self.spoilt > MAX_SPOILT {
            self.theirs.push((rail, Key::Refused));
        }
    }

    /// What a read on `lane` takes: our handle, and the peer's key. `None`, which rules the
    /// lane's rail out, if the sink cannot be registered there.
    pub(super) fn for_read(
        &mut self,
        lane: &Lane,
        register: impl FnOnce() -> Option<u64>,
    ) -> Option<(u64, &[u8])> {
        let handle = self.ours(lane.rail).unwrap_or_else(|| {
            let handle = register();
            self.ours.push((lane.rail, handle));
            handle
        })?;
        self.begun = true;
        match self.theirs(lane.peer_rail)? {
            Key::Granted(key) => Some((handle, key)),
            Key::Asked | Key::Refused => None,
        }
    }

    fn theirs(&self, rail: u8) -> Option<&Key> {
        self.theirs
            .iter()
            .find(|key| key.0 == rail)
            .map(|key| &key.1)
    }

    fn ours(&self, rail: usize) -> Option<Option<u64>> {
        self.ours
            .iter()
            .find(|handle| handle.0 == rail)
            .map(|handle| handle.1)
    }
}

impl Peer {
    /// The lanes on which a message can be read now. Asks for the keys that are missing.
    /// `None` if it is not to be read any more.
    pub(super) fn keyed_lanes(&mut self, hub: &mut Hub, transfer: Seq) -> Option<LaneSet> {
        let incoming = self
            .receives
            .get_mut(&transfer)
            .filter(|incoming| !incoming.keys.pushed)?;
        let keys = &mut incoming.keys;
        let (mut keyed, mut awaited) = (LaneSet::EMPTY, false);
        for index in self.usable.iter() {
            let lane = &self.lanes[index];
            if hub.facts[lane.rail].max_read.is_none() || keys.ours(lane.rail) == Some(None) {
                continue;
            }
            match keys.theirs(lane.peer_rail) {
                Some(Key::Granted(_)) => keyed = keyed.with(index),
                Some(Key::Refused) => {}
                Some(Key::Asked) => awaited = true,
                None => {
                    keys.theirs.push((lane.peer_rail, Key::Asked));
                    let body = Body::AskKey {
                        transfer,
                        rail: lane.peer_rail,
                    };
                    self.outbox.push(Record::new(body, Vec::new()));
                    awaited = true;
                }
            }
        }
        if keyed.is_empty() && !awaited {
            keys.pushed = true;
            let body = Body::Push {
                transfer,
                len: incoming.len,
            };
            self.outbox.push(Record::new(body, Vec::new()));
            return None;
        }
        Some(if awaited && !keys.begun {
            LaneSet::EMPTY
        } else {
            keyed
        })
    }

    pub(super) fn key_requested(&mut self, hub: &mut Hub, transfer: Seq, rail: u8) {
        self.key_requests.push((transfer, rail));
        self.stir(hub);
    }

    pub(super) fn grant_keys(&mut self, rails: &mut Rails) {
        for (transfer, rail) in self.key_requests.drain(..) {
            let Some(send) = self.sends.get_mut(&transfer) else {
                continue;
            };
            let ours = FIRST_RAIL + usize::from(rail);
            let mut key = None;
            for (_, handle) in send
                .registered
                .extract_if(.., |registered| registered.0 == ours)
            {
                if let Some(reads) = rails[ours].remote_reads() {
                    reads.deregister(handle);
                }
            }
            if matches!(send.stage, Stage::Announced | Stage::Pulled)
                && let Some(memory) = send.buffer.contiguous(0, send.buffer.len())
                && let Some(reads) = rails.get_mut(ours).and_then(|rail| rail.remote_reads())
                && let Ok(registration) = reads.register(memory, Purpose::Source)
            {
                send.stage = Stage::Pulled;
                send.registered.push((ours, registration.handle));
                key = Some(registration.key).filter(|key| key.len() <= MAX_KEY);
            }
            let body = Body::Key {
                transfer,
                rail,
                granted: key.is_some(),
            };
            self.outbox.push(Record::new(body, key.unwrap_or_default()));
        }
    }

    pub(super) fn key_arrived(
        &mut self,
        hub: &mut Hub,
        transfer: Seq,
        rail: u8,
        key: Option<&[u8]>,
    ) {
        let Some(incoming) = self.receives.get_mut(&transfer) else {
            return;
        };
        if let Some(slot) = incoming.keys.theirs.iter_mut().find(|slot| slot.0 == rail) {
            slot.1 = key.map_or(Key::Refused, |key| Key::Granted(key.to_vec()));
            self.stir(hub);
        }
    }
}
