//! Large messages that the receiver schedules, and reads from the sender's memory.
//!
//! Keys are asked for after the match, rail by rail, and only for the next few messages: waiting
//! sends pin nothing, and a lane can join late. A message that no lane can read is pushed instead.

use manyrail_stripe::{LaneSet, Policy};

use super::bulk::Piece;
use super::frames::LONG_WAIT;
use super::lane::{Cargo, Flight};
use super::sending::Stage;
use super::{Fault, Peer};
use crate::engine::Rails;
use crate::engine::hub::{FIRST_RAIL, Hub};
use crate::engine::wire::{Body, MAX_KEY, Seq, Spread};
use crate::{Purpose, Read};

/// Keys are asked for ahead of need: for this many bytes beyond the next message, and twice what is
/// in flight, since the answer waits behind that.
const KEYED_AHEAD: u64 = 8 << 20;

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
    pub(super) fn has_lane_that_reads(&self, hub: &Hub) -> bool {
        self.usable
            .iter()
            .any(|lane| hub.ports[self.lanes[lane].rail].max_read.is_some())
    }

    pub(super) fn begin_pull(&mut self, hub: &mut Hub, transfer: Seq, len: u64, spread: Spread) {
        let lane = match spread {
            Spread::Striped => None,
            Spread::Fixed(rail) => self
                .lanes
                .iter()
                .position(|lane| lane.peer_rail == rail)
                .or(Some(self.home)),
            Spread::InTurn => self.pulling.scheduler.next_in_turn(self.usable),
        };
        let pin = lane
            .and_then(|lane| self.lanes.get(lane))
            .map(|lane| lane.id);
        self.pulling.push(Piece {
            transfer,
            offset: 0,
            len,
            pin,
        });
        self.stir(hub);
    }

    /// Posts reads until no lane that would help has room.
    pub(super) fn pull(&mut self, hub: &mut Hub, rails: &mut Rails) {
        let (mut place, mut ahead, mut full) = (0, 0, false);
        let in_flight: u64 = self
            .pulling
            .scheduler
            .gauges()
            .iter()
            .map(|gauge| gauge.backlog())
            .sum();
        while let Some(piece) = self
            .pulling
            .get(place)
            .filter(|_| ahead < KEYED_AHEAD + 2 * in_flight && !self.usable.is_empty())
        {
            let Some(keyed) = self.keyed_lanes(hub, piece.transfer) else {
                self.pulling.advance(place, piece.len);
                continue;
            };
            match (!full)
                .then(|| self.pulling.cut(hub.now, &self.lanes, keyed, &piece))
                .flatten()
            {
                Some(chunk) if self.post_read(hub, rails, chunk.lane, &piece, chunk.len) => {
                    self.pulling.advance(place, chunk.len)
                }
                Some(_) => {}
                None => {
                    full |= piece.pin.is_none() && !keyed.is_empty();
                    ahead += if place == 0 { 0 } else { piece.len };
                    place += 1;
                }
            }
        }
    }

    /// The lanes on which a message can be read now. Asks for the keys that are missing.
    /// `None` if it is not to be read any more.
    fn keyed_lanes(&mut self, hub: &mut Hub, transfer: Seq) -> Option<LaneSet> {
        let incoming = self
            .receives
            .get_mut(&transfer)
            .filter(|incoming| !incoming.keys.pushed)?;
        let keys = &mut incoming.keys;
        let (mut keyed, mut awaited) = (LaneSet::EMPTY, false);
        for index in self.usable.iter() {
            let lane = &self.lanes[index];
            if hub.ports[lane.rail].max_read.is_none() || keys.ours(lane.rail) == Some(None) {
                continue;
            }
            match keys.theirs(lane.peer_rail) {
                Some(Key::Granted(_)) => keyed = keyed.with(index),
                Some(Key::Refused) => {}
                Some(Key::Asked) => awaited = true,
                None => {
                    keys.theirs.push((lane.peer_rail, Key::Asked));
                    self.outbox.push(
                        Body::AskKey {
                            transfer,
                            rail: lane.peer_rail,
                        },
                        Vec::new(),
                        Policy::Striping,
                        false,
                    );
                    awaited = true;
                }
            }
        }
        if keyed.is_empty() && !awaited {
            keys.pushed = true;
            self.outbox.push(
                Body::Push {
                    transfer,
                    len: incoming.len,
                },
                Vec::new(),
                Policy::Striping,
                false,
            );
            return None;
        }
        Some(if awaited && !keys.begun {
            LaneSet::EMPTY
        } else {
            keyed
        })
    }

    /// Returns false, and rules the lane's rail out, if the sink cannot be registered there.
    fn post_read(
        &mut self,
        hub: &mut Hub,
        rails: &mut Rails,
        index: usize,
        piece: &Piece,
        len: u64,
    ) -> bool {
        let lane = &mut self.lanes[index];
        let Some(incoming) = self.receives.get_mut(&piece.transfer) else {
            return false;
        };
        let keys = &mut incoming.keys;
        let sink = incoming.sink.buffer().contiguous(0, incoming.len as usize);
        let (Some(reads), Some(sink)) = (rails[lane.rail].remote_reads(), sink) else {
            keys.ours.push((lane.rail, None));
            return false;
        };
        let handle = keys.ours(lane.rail).unwrap_or_else(|| {
            let handle = reads
                .register(sink, Purpose::Destination)
                .ok()
                .map(|registration| registration.handle);
            keys.ours.push((lane.rail, handle));
            handle
        });
        let (Some(handle), Some(Key::Granted(key))) = (handle, keys.theirs(lane.peer_rail)) else {
            return false;
        };
        let into = sink.skip(piece.offset as usize).take(len as usize);
        reads.read(lane.id, Read::new(into, handle, key, piece.offset));
        keys.begun = true;
        let cargo = Cargo::Chunk {
            transfer: piece.transfer,
            offset: piece.offset,
        };
        lane.reads.queue.push_back(Flight {
            cargo,
            len: len as u32,
            since: hub.now,
        });
        self.pulling.scheduler.sent(hub.now, index, len);
        hub.unflushed |= 1 << lane.rail;
        true
    }

    pub(in crate::engine) fn read_finished(
        &mut self,
        hub: &mut Hub,
        index: usize,
    ) -> Result<(), Fault> {
        let lane = &mut self.lanes[index];
        let Some(Flight {
            cargo: Cargo::Chunk { transfer, offset },
            len,
            since,
        }) = lane.reads.queue.pop_front()
        else {
            return Err("a read that was not asked for");
        };
        let len = u64::from(len);
        lane.reads.moved_at = hub.now;
        self.watch.cut_off_since = None;
        lane.traffic.bytes_received += len;
        lane.traffic.chunks_received += 1;
        lane.unreported = (lane.unreported.0 + len, lane.unreported.1.saturating_add(1));
        self.pulling.scheduler.timed(index, hub.now - since);
        self.pulling.scheduler.delivered(hub.now, index, len);
        self.owe_ack(hub, index, 10 * LONG_WAIT);
        self.lane_moved(hub, index);
        self.stir(hub);
        self.bytes_arrived(hub, transfer, offset..offset + len)
    }

    pub(super) fn key_requested(&mut self, hub: &mut Hub, transfer: Seq, rail: u8) {
        self.key_requests.push((transfer, rail));
        self.stir(hub);
    }

    pub(super) fn grant_keys(&mut self, hub: &mut Hub, rails: &mut Rails) {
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
            self.outbox.push(
                body,
                hub.pool.copy(&key.unwrap_or_default()),
                Policy::Striping,
                false,
            );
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
