//! Large messages that the receiver schedules, and reads from the sender's memory.

use super::acks::LONG_WAIT;
use super::bulk::Piece;
use super::lane::{Cargo, Flight};
use super::{Fault, Peer};
use crate::engine::Rails;
use crate::engine::hub::Hub;
use crate::engine::wire::{Seq, Spread};
use crate::{Purpose, Read};

/// Keys are asked for ahead of need: for this many bytes beyond the next message, and twice what is
/// in flight, since the answer waits behind that.
const KEYED_AHEAD: u64 = 8 << 20;

impl Peer {
    pub(super) fn has_lane_that_reads(&self, hub: &Hub) -> bool {
        self.usable
            .iter()
            .any(|lane| hub.facts[self.lanes[lane].rail].max_read.is_some())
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
        self.pulling.push(transfer, len, &self.lanes, lane);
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
        let sink = incoming.sink.buffer().contiguous(0, incoming.len as usize);
        let mut reads = rails[lane.rail].remote_reads();
        let keys = incoming.keys.for_read(lane, || {
            Some(
                reads
                    .as_mut()?
                    .register(sink?, Purpose::Destination)
                    .ok()?
                    .handle,
            )
        });
        let (Some((handle, key)), Some(reads), Some(sink)) = (keys, reads, sink) else {
            return false;
        };
        let into = sink.skip(piece.offset as usize).take(len as usize);
        reads.read(lane.id, Read::new(into, handle, key, piece.offset));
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
}
