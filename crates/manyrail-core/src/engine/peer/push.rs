//! Large messages that the sender schedules, and sends as chunks.

use super::pump::Outlet;
use super::sending::Stage;
use super::{Fault, Peer};
use crate::engine::hub::Hub;
use crate::engine::wire::{Frame, Seq, Spread};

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
        self.pushing.push(transfer, len, &self.lanes, lane);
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
}
