//! Frames that arrive on a lane, and the acknowledgements that they carry and earn.

use std::time::Duration;

use manyrail_stripe::PROMPT_BYTES;

use super::lane::{Cargo, FRAME_OVERHEAD};
use super::records::Turn;
use super::{Fault, Peer};
use crate::engine::hub::Hub;
use crate::engine::wire::{Body, Frame, Header, MAX_KEY, Seq, credit_cost};
use crate::{MAX_PAYLOAD, Place};

/// An acknowledgement waits for a frame to ride on: briefly if the sender is measuring by it.
const BRIEF_WAIT: Duration = Duration::from_micros(100);
pub(super) const LONG_WAIT: Duration = Duration::from_millis(2);
/// With this much unacknowledged, the sender may be waiting for room.
const PRESSING_BYTES: u64 = 256 << 10;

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
        let Frame::Chunk { transfer, offset } = self.take_header(hub, lane, header, len)? else {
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

    #[inline]
    fn frames_acknowledged(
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

    #[inline]
    pub(super) fn retire_records(&mut self, hub: &mut Hub) {
        while let Some((seq, urgent)) = self.outbox.retire(&mut hub.pool) {
            if urgent {
                self.record_confirmed(hub, seq);
            }
        }
    }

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
    fn record_arrived(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        seq: Seq,
        urgent: bool,
        body: Body,
        payload: &[u8],
    ) -> Result<(), Fault> {
        let turn = if self.lost.is_some() {
            Turn::Past
        } else {
            self.inbox.turn_of(seq)?
        };
        match body {
            _ if matches!(turn, Turn::Past) => {}
            Body::Eager { .. } => self.credit.charge(credit_cost(payload.len()))?,
            _ if payload.len() > MAX_KEY => return Err("a payload where none belongs"),
            _ => {}
        }
        self.lanes[lane].traffic.messages_received += u64::from(body.is_message());
        self.count_frame(hub, lane, payload.len(), urgent);
        match turn {
            Turn::Past => {}
            Turn::Later => self.inbox.hold(seq, body, hub.pool.copy(payload)),
            Turn::Now => {
                self.handle_record(hub, body, payload);
                while self.lost.is_none()
                    && let Some((body, payload)) = self.inbox.advance()
                {
                    self.handle_record(hub, body, &payload);
                    hub.pool.give(payload);
                }
            }
        }
        Ok(())
    }

    /// Acts on the record whose turn it is. Lanes may be gone afterwards.
    #[inline]
    fn handle_record(&mut self, hub: &mut Hub, body: Body, payload: &[u8]) {
        let seq = self.inbox.expected;
        let mut outcome = Ok(());
        match body {
            Body::Eager { target, data } => {
                outcome = self.eager_arrived(hub, seq, target, data, payload)
            }
            Body::Announce {
                target,
                data,
                len,
                terms,
            } => outcome = self.announced(hub, seq, target, data, len, terms),
            Body::Push { transfer, len } => outcome = self.push_requested(hub, transfer, len),
            Body::AskKey { transfer, rail } => self.key_requested(hub, transfer, rail),
            Body::Key {
                transfer,
                rail,
                granted,
            } => self.key_arrived(hub, transfer, rail, granted.then_some(payload)),
            Body::Done { transfer, allowed } => self.done_arrived(hub, transfer, allowed),
            Body::Withdraw { transfer } => self.withdrawn(hub, transfer),
            Body::Read { key, offset, len } => {
                outcome = self.read_requested(hub, seq, key, offset, len)
            }
            Body::LaneLost { number } => self.lane_given_up(hub, number),
            Body::Goodbye { handled } => self.goodbye_arrived(hub, handled),
        }
        if let Err(fault) = outcome {
            // The record cannot be had again, so closing its lane would not do.
            self.give_up(hub, format!("it sent {fault}"));
        }
    }
}

impl Body {
    #[inline]
    pub(super) fn is_message(&self) -> bool {
        matches!(self, Body::Eager { .. } | Body::Announce { .. })
    }
}
