//! Takes a frame that arrives on a lane to the part that it concerns.

use super::{Fault, Peer};
use crate::engine::hub::Hub;
use crate::engine::wire::{Frame, Header};
use crate::{MAX_PAYLOAD, Place};

impl Peer {
    #[inline]
    pub(in crate::engine) fn frame_arrived(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        header: &[u8],
        payload: &[u8],
    ) -> Result<(), Fault> {
        let frame = self.take_header(hub, lane, header, payload.len())?;
        let traffic = &mut self.lanes[lane].traffic;
        traffic.bytes_received += (header.len() + payload.len()) as u64;
        match frame {
            Frame::Ack => Ok(()),
            Frame::Pulled { bytes, chunks } => {
                traffic.bytes_sent = traffic.bytes_sent.wrapping_add(bytes);
                traffic.chunks_sent = traffic.chunks_sent.wrapping_add(chunks.into());
                Ok(())
            }
            Frame::Ping => {
                self.count_frame(hub, lane, 0, true);
                Ok(())
            }
            Frame::Record { seq, urgent, body } => {
                self.record_arrived(hub, lane, seq, urgent, body, payload)
            }
            Frame::Chunk { transfer, offset } => {
                self.chunk_arrived(hub, lane, transfer, offset, payload)
            }
        }
    }

    /// Says where the payload of a frame goes, of which only the header has come.
    pub(in crate::engine) fn frame_began(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        header: &[u8],
        len: usize,
    ) -> Result<Place, Fault> {
        let frame = self.take_header(hub, lane, header, len)?;
        let zero_copy = hub.facts[self.lanes[lane].rail].zero_copy;
        let (Frame::Chunk { transfer, offset }, true) = (frame, zero_copy) else {
            return Ok(Place::Gather);
        };
        let place = self.chunk_began(lane, transfer, offset, len)?;
        if !matches!(place, Place::Gather) {
            self.lanes[lane].traffic.bytes_received += (header.len() + len) as u64;
        }
        Ok(place)
    }

    /// Acts on what every header carries. Doing so twice for one header changes nothing.
    #[inline]
    fn take_header(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        header: &[u8],
        len: usize,
    ) -> Result<Frame, Fault> {
        let header = Header::decode(header)
            .filter(|_| len <= MAX_PAYLOAD)
            .ok_or("a malformed frame")?;
        self.lanes[lane].heard_at = Some(hub.now);
        self.credit.peer_freed(header.freed);
        let newly = header.received.wrapping_sub(self.lanes[lane].acknowledged);
        if newly != 0 {
            self.frames_acknowledged(hub, lane, newly)?;
        }
        Ok(header.frame)
    }
}
