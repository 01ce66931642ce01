//! Pushed chunks as they arrive: whole, or placed by their rail straight into the sink.

use std::ops::Range;

use super::lane::Placing;
use super::{Fault, Peer};
use crate::engine::hub::{Chore, Hub};
use crate::engine::wire::Seq;
use crate::{Place, Purpose};

impl Peer {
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
