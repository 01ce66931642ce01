//! Large messages that the sender schedules, and sends as chunks.

use std::ops::Range;

use super::bulk::Piece;
use super::lane::Placing;
use super::pump::Outlet;
use super::sending::Stage;
use super::{Fault, Peer};
use crate::engine::hub::{Chore, Hub};
use crate::engine::wire::{Frame, Seq, Spread};
use crate::{Place, Purpose};

impl Peer {
    pub(super) fn push_requested(
        &mut self,
        hub: &mut Hub,
        transfer: Seq,
        len: u64,
    ) -> Result<(), Fault> {
        // It may have been withdrawn.
        let Some(send) = self.sends.get_mut(&transfer) else {
            return Ok(());
        };
        if !matches!(send.stage, Stage::Announced | Stage::Pulled)
            || !(1..=send.buffer.len() as u64).contains(&len)
        {
            return Err("a request for bytes that were not offered");
        }
        send.stage = Stage::Pushed;
        let lane = match send.spread {
            Spread::Striped => None,
            Spread::Fixed(_) => Some(self.home),
            Spread::InTurn => self.pushing.scheduler.next_in_turn(self.usable),
        };
        let pin = lane
            .and_then(|lane| self.lanes.get(lane))
            .map(|lane| lane.id);
        self.pushing.push(Piece {
            transfer,
            offset: 0,
            len,
            pin,
        });
        self.stir(hub);
        Ok(())
    }

    /// Gives chunks to lanes until none that would help has room.
    pub(super) fn push(&mut self, outlet: &mut Outlet<'_>) {
        let mut place = 0;
        while let Some(piece) = self.pushing.get(place) {
            let Some(send) = self.sends.get(&piece.transfer) else {
                self.pushing.advance(place, piece.len);
                continue;
            };
            let needless = send.acknowledged.run_from(piece.offset).min(piece.len);
            if needless > 0 {
                self.pushing.advance(place, needless);
                continue;
            }
            let Some(chunk) = self
                .pushing
                .cut(outlet.hub.now, &self.lanes, self.usable, &piece)
            else {
                if piece.pin.is_none() {
                    break;
                }
                place += 1;
                continue;
            };
            let payload = send.buffer.lend(piece.offset as usize, chunk.len as usize);
            let frame = Frame::Chunk {
                transfer: piece.transfer,
                offset: piece.offset,
            };
            let traffic = &mut self.lanes[chunk.lane].traffic;
            traffic.chunks_sent = traffic.chunks_sent.wrapping_add(1);
            outlet.launch(
                &mut self.lanes,
                &mut self.pushing.scheduler,
                chunk.lane,
                frame,
                payload,
            );
            self.pushing.advance(place, payload.len() as u64);
        }
    }

    /// The bytes that a chunk claims to be. One whose message has ended is a late copy.
    fn chunk_range(&self, transfer: Seq, offset: u64, len: usize) -> Result<Range<u64>, Fault> {
        let limit = self
            .receives
            .get(&transfer)
            .map_or(u64::MAX, |incoming| incoming.len);
        let end = offset.checked_add(len as u64).filter(|&end| end <= limit);
        Ok(offset..end.ok_or("a chunk outside its message")?)
    }

    pub(super) fn chunk_arrived(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        transfer: Seq,
        offset: u64,
        payload: &[u8],
    ) -> Result<(), Fault> {
        let range = self.chunk_range(transfer, offset, payload.len())?;
        if let Some(incoming) = self.receives.get(&transfer) {
            incoming.sink.buffer().write(offset as usize, payload);
        }
        self.chunk_landed(hub, lane, transfer, range)
    }

    pub(super) fn chunk_began(
        &mut self,
        lane: usize,
        transfer: Seq,
        offset: u64,
        len: usize,
    ) -> Result<Place, Fault> {
        let range = self.chunk_range(transfer, offset, len)?;
        let memory = match self
            .receives
            .get(&transfer)
            .map(|incoming| incoming.sink.buffer().contiguous(offset as usize, len))
        {
            Some(None) => return Ok(Place::Gather),
            memory => memory.flatten(),
        };
        self.lanes[lane].placing = Some(Placing {
            transfer,
            range,
            memory,
        });
        Ok(memory.map_or(Place::Skip, Place::Into))
    }

    pub(in crate::engine) fn frame_placed(
        &mut self,
        hub: &mut Hub,
        lane: usize,
    ) -> Result<(), Fault> {
        let Placing {
            transfer,
            range,
            memory,
        } = self.lanes[lane]
            .placing
            .take()
            .ok_or("a payload with no header")?;
        if memory.is_none() {
            // A recall that is still to be made would hit the next chunk instead.
            let id = self.lanes[lane].id;
            hub.chores.retain(|chore| !matches!(chore.1, Chore::Recall(from, _, Purpose::Destination) if from == id));
            self.count_frame(hub, lane, 0, true);
            return Ok(());
        }
        self.chunk_landed(hub, lane, transfer, range)
    }

    fn chunk_landed(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        transfer: Seq,
        range: Range<u64>,
    ) -> Result<(), Fault> {
        self.lanes[lane].traffic.chunks_received += 1;
        self.count_frame(hub, lane, (range.end - range.start) as usize, true);
        self.bytes_arrived(hub, transfer, range)
    }
}
