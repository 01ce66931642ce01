//! Acknowledgements: those that we owe on a lane, and those that the peer's headers carry.

use std::time::Duration;

use manyrail_stripe::PROMPT_BYTES;

use super::lane::{Cargo, FRAME_OVERHEAD};
use super::{Fault, Peer};
use crate::engine::hub::Hub;

/// An acknowledgement waits for a frame to ride on: briefly if the sender is measuring by it.
const BRIEF_WAIT: Duration = Duration::from_micros(100);
pub(super) const LONG_WAIT: Duration = Duration::from_millis(2);
/// With this much unacknowledged, the sender may be waiting for room.
const PRESSING_BYTES: u64 = 256 << 10;

impl Peer {
    /// Counts a frame as received, and sets when it is acknowledged at the latest.
    #[inline]
    pub(super) fn count_frame(&mut self, hub: &mut Hub, index: usize, len: usize, at_once: bool) {
        let lane = &mut self.lanes[index];
        lane.received = lane.received.wrapping_add(1);
        lane.unacknowledged_bytes += len as u64 + FRAME_OVERHEAD;
        let wait = match lane.unacknowledged_bytes {
            _ if at_once => Duration::ZERO,
            PRESSING_BYTES.. => Duration::ZERO,
            PROMPT_BYTES.. => BRIEF_WAIT,
            _ => LONG_WAIT,
        };
        self.owe_ack(hub, index, wait);
    }

    #[inline]
    pub(super) fn owe_ack(&mut self, hub: &mut Hub, index: usize, wait: Duration) {
        let Some(lane) = self.lanes.get_mut(index) else {
            return;
        };
        lane.ack_due = lane.ack_due.min(hub.now + wait);
        if wait.is_zero() {
            self.stir(hub);
        } else {
            self.tend_by(hub, hub.now + wait);
        }
    }

    #[inline]
    pub(super) fn frames_acknowledged(
        &mut self,
        hub: &mut Hub,
        index: usize,
        count: u32,
    ) -> Result<(), Fault> {
        let lane = &mut self.lanes[index];
        let newest = *lane
            .frames
            .queue
            .get(count as usize - 1)
            .ok_or("an acknowledgement of nothing")?;
        let mut bytes = 0;
        for flight in lane.frames.queue.drain(..count as usize) {
            bytes += u64::from(flight.len) + FRAME_OVERHEAD;
            match flight.cargo {
                Cargo::Ping => continue,
                Cargo::Record(seq) => self.outbox.acknowledge(seq),
                Cargo::Chunk { transfer, offset } => {
                    if let Some(send) = self.sends.get_mut(&transfer) {
                        send.acknowledged
                            .insert(offset..offset + u64::from(flight.len));
                    }
                }
            }
            self.watch.cut_off_since = None;
        }
        lane.acknowledged = lane.acknowledged.wrapping_add(count);
        lane.requeued = lane.requeued.saturating_sub(count as usize);
        lane.frames.moved_at = hub.now;
        self.pushing.scheduler.timed(index, hub.now - newest.since);
        self.pushing.scheduler.delivered(hub.now, index, bytes);
        self.retire_records(hub);
        self.lane_moved(hub, index);
        self.peer_answered(hub, newest.since);
        if !(self.outbox.is_empty() && self.pushing.is_empty()) {
            self.stir(hub);
        }
        Ok(())
    }
}
