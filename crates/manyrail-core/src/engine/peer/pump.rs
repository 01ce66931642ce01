//! Hands a peer's waiting records, chunks and acknowledgements to its lanes.

use std::time::Duration;

use manyrail_stripe::Scheduler;

use super::Peer;
use super::health::LATE_AFTER;
use super::lane::{Cargo, FRAME_OVERHEAD, Flight, Lane};
use crate::engine::hub::Hub;
use crate::engine::wire::{Frame, Header, MAX_PENDING};
use crate::engine::{Placement, Rails};
use crate::{MAX_HEADER, Payload, Time};

/// The first sends of a burst are written at once: a lone message, or a header and its body.
const BURST_LEADERS: u32 = 2;
/// Their followers share a write, which is made by the next poll, or by a send that finds them
/// this old or this large.
const HOLD_TIME: Duration = Duration::from_micros(50);
const HOLD_BYTES: u64 = 48 << 10;

/// Sends to one peer with no poll between them.
#[derive(Default)]
pub(super) struct Burst {
    round: u64,
    sends: u32,
    written_at: Time,
    held_bytes: u64,
}

impl Burst {
    /// Returns whether what has been queued should be written now.
    #[inline]
    fn add(&mut self, hub: &Hub, bytes: u64) -> bool {
        if self.round != hub.round {
            *self = Burst {
                round: hub.round,
                ..Burst::default()
            };
        }
        self.sends = self.sends.saturating_add(1);
        self.held_bytes += bytes;
        let write = self.sends <= BURST_LEADERS
            || self.held_bytes >= HOLD_BYTES
            || hub.now >= self.written_at + HOLD_TIME;
        if write {
            (self.written_at, self.held_bytes) = (hub.now, 0);
        }
        write
    }
}

/// What it takes to put a frame on a lane, borrowed apart from the rest of a peer.
pub(super) struct Outlet<'a> {
    pub hub: &'a mut Hub,
    pub rails: &'a mut Rails,
    freed: u64,
    /// Bytes queued, as the scheduler counts them.
    queued: u64,
}

impl Outlet<'_> {
    /// Queues a frame that must be acknowledged.
    #[inline]
    pub(super) fn launch(
        &mut self,
        lanes: &mut [Lane],
        scheduler: &mut Scheduler,
        index: usize,
        frame: Frame,
        payload: Payload<'_>,
    ) {
        let cargo = match frame {
            Frame::Record { seq, .. } => Cargo::Record(seq),
            Frame::Chunk { transfer, offset } => Cargo::Chunk { transfer, offset },
            _ => Cargo::Ping,
        };
        let lane = &mut lanes[index];
        lane.frames.queue.push_back(Flight {
            cargo,
            len: payload.len() as u32,
            since: self.hub.now,
        });
        scheduler.sent(self.hub.now, index, payload.len() as u64 + FRAME_OVERHEAD);
        self.queue(lane, frame, payload);
    }

    #[inline]
    fn queue(&mut self, lane: &mut Lane, frame: Frame, payload: Payload<'_>) {
        let mut space = [0; MAX_HEADER];
        let header = Header {
            received: lane.received,
            freed: self.freed,
            frame,
        }
        .encode(&mut space);
        self.rails[lane.rail].send(lane.id, header, payload);
        self.hub.unflushed |= 1 << lane.rail;
        self.queued += payload.len() as u64 + FRAME_OVERHEAD;
        lane.traffic.bytes_sent = lane
            .traffic
            .bytes_sent
            .wrapping_add((header.len() + payload.len()) as u64);
        lane.unacknowledged_bytes = 0;
        if lane.unreported.1 == 0 {
            lane.ack_due = Time::NEVER;
        }
    }
}

impl Peer {
    /// Sends what can be sent. Returns whether the rails should be flushed without waiting.
    #[inline]
    pub(in crate::engine) fn pump(&mut self, hub: &mut Hub, rails: &mut Rails) -> bool {
        if self.outbox.len() > 4 * MAX_PENDING {
            self.give_up(hub, "it asks for answers and acknowledges none".into());
        }
        if std::mem::take(&mut self.needs_tending) {
            self.tend(hub, rails);
        }
        if !hub.chores.is_empty() || self.needs_tending {
            // A lane's welcome must go before its first frame, and a fence before what it guards.
            hub.stirred.push(self.id);
            return true;
        }
        let mut pressing = false;
        if !self.key_requests.is_empty() {
            self.grant_keys(rails);
        }
        if !self.pulling.is_empty() {
            self.pull(hub, rails);
            pressing = true;
        }
        let mut outlet = Outlet {
            hub,
            rails,
            freed: self.credit.freed(),
            queued: 0,
        };
        self.send_records(&mut outlet);
        if !self.pushing.is_empty() {
            self.push(&mut outlet);
        }
        self.send_pings_and_acks(&mut outlet);
        let queued = outlet.queued;
        if queued > 0 {
            self.credit.mark_reported();
            pressing |= self.burst.add(hub, queued);
        }
        if queued > 0 || pressing {
            self.tend_by(hub, hub.now + LATE_AFTER);
        }
        // What was stirred up meanwhile has been sent, but may have left something to tend.
        self.stirred = self.needs_tending;
        if self.stirred {
            hub.stirred.push(self.id);
        }
        pressing
    }

    #[inline]
    fn send_records(&mut self, outlet: &mut Outlet<'_>) {
        let scheduler = &mut self.pushing.scheduler;
        while !self.usable.is_empty()
            && let Some((seq, record)) = self.outbox.next()
        {
            let len = record.payload.len() as u64;
            let lane = match record.placement {
                _ if self.usable.sole().is_some() => Some(self.home),
                Placement::Fixed => Some(self.home),
                Placement::RoundRobin => scheduler.next_in_turn(self.usable),
                Placement::Striping => {
                    scheduler.lane_for_whole(outlet.hub.now, self.usable, self.home, len)
                }
            };
            let Some(lane) = lane else { break };
            let frame = Frame::Record {
                seq,
                urgent: record.urgent,
                body: record.body,
            };
            self.lanes[lane].traffic.messages_sent += u64::from(record.body.is_message());
            outlet.launch(
                &mut self.lanes,
                scheduler,
                lane,
                frame,
                record.payload.as_slice().into(),
            );
            self.outbox.mark_sent();
        }
    }

    #[inline]
    fn send_pings_and_acks(&mut self, outlet: &mut Outlet<'_>) {
        let nothing = Payload::from(&[][..]);
        for index in 0..self.lanes.len() {
            if std::mem::take(&mut self.lanes[index].health.wants_ping) {
                outlet.launch(
                    &mut self.lanes,
                    &mut self.pushing.scheduler,
                    index,
                    Frame::Ping,
                    nothing,
                );
            }
            let lane = &mut self.lanes[index];
            if lane.ack_due <= outlet.hub.now {
                let frame = match std::mem::take(&mut lane.unreported) {
                    (_, 0) => Frame::Ack,
                    (bytes, chunks) => Frame::Pulled { bytes, chunks },
                };
                outlet.queue(lane, frame, nothing);
            }
        }
    }
}
