//! One lane that is up: what is in flight on it, and what we owe it.

use std::collections::VecDeque;
use std::ops::Range;

use super::health::Health;
use super::pairing::Tier;
use crate::engine::wire::Seq;
use crate::{LaneId, Span, Time, Traffic};

/// What a frame counts for beyond its payload, in both ends' sums.
pub(super) const FRAME_OVERHEAD: u64 = 32;

#[derive(Clone, Copy)]
pub(super) enum Cargo {
    Ping,
    Record(Seq),
    Chunk { transfer: Seq, offset: u64 },
}

/// A frame that is unacknowledged, or a read that is unfinished.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub cargo: Cargo,
    pub len: u32,
    pub since: Time,
}

/// Flights in one direction, which end in order.
#[derive(Default)]
pub(super) struct Flights {
    pub queue: VecDeque<Flight>,
    /// When one last ended.
    pub moved_at: Time,
}

/// A chunk that a rail is reading.
pub(super) struct Placing {
    pub transfer: Seq,
    pub range: Range<u64>,
    /// Where it goes, unless it is being skipped.
    pub memory: Option<Span>,
}

pub(super) struct Lane {
    pub id: LaneId,
    pub rail: usize,
    pub peer_rail: u8,
    /// Names the lane to both ends. Later lanes have higher numbers.
    pub number: u32,
    pub tier: Tier,
    pub opened_at: Time,
    /// When its last frame came, if one has.
    pub heard_at: Option<Time>,

    pub frames: Flights,
    /// How many of our frames it has acknowledged, modulo 2^32.
    pub acknowledged: u32,
    /// How many of the oldest `frames` have been queued again for other lanes.
    pub requeued: usize,
    pub reads: Flights,

    /// How many frames have come, modulo 2^32.
    pub received: u32,
    pub unacknowledged_bytes: u64,
    pub ack_due: Time,
    /// Bytes and chunks pulled that the peer has not been told of.
    pub unreported: (u64, u32),
    pub placing: Option<Placing>,

    pub health: Health,
    pub traffic: Traffic,
}

impl Lane {
    pub(super) fn new(
        id: LaneId,
        rail: usize,
        peer_rail: u8,
        number: u32,
        tier: Tier,
        now: Time,
    ) -> Lane {
        Lane {
            id,
            rail,
            peer_rail,
            number,
            tier,
            opened_at: now,
            heard_at: None,
            frames: Flights::default(),
            acknowledged: 0,
            requeued: 0,
            reads: Flights::default(),
            received: 0,
            unacknowledged_bytes: 0,
            ack_due: Time::NEVER,
            unreported: (0, 0),
            placing: None,
            health: Health::default(),
            traffic: Traffic::default(),
        }
    }
}

impl Flight {
    pub(super) fn carries(&self, wanted: Seq) -> bool {
        matches!(self.cargo, Cargo::Chunk { transfer, .. } if transfer == wanted)
    }
}
