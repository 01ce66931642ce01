//! The bytes that wait to be pushed to a peer, or pulled from it, and the scheduler that cuts them.

use std::collections::VecDeque;
use std::time::Duration;

use manyrail_stripe::{Chunk, LaneSet, Scheduler};

use super::lane::Lane;
use crate::engine::wire::Seq;
use crate::{LaneId, Time};

/// How much of its time a lane holds in flight: enough to ride out a stall of either process, or,
/// while small messages share the lanes, little enough not to delay them.
const DEEP_HORIZON: Duration = Duration::from_millis(6);
const SHALLOW_HORIZON: Duration = Duration::from_micros(1500);
const SHALLOW_FOR: Duration = Duration::from_millis(500);
/// How far down the queue we look for bytes that can go while earlier ones cannot.
const LOOKAHEAD: usize = 32;

/// Bytes of one transfer that have no lane yet.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub transfer: Seq,
    pub offset: u64,
    pub len: u64,
    /// The one lane that it should take, while that works.
    pub pin: Option<LaneId>,
}

#[derive(Default)]
pub(super) struct Bulk {
    /// Its lanes are numbered as the peer's.
    pub scheduler: Scheduler,
    pieces: VecDeque<Piece>,
    bytes: u64,
    shallow_until: Time,
}

impl Bulk {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn get(&self, place: usize) -> Option<Piece> {
        self.pieces
            .get(place)
            .copied()
            .filter(|_| place < LOOKAHEAD)
    }

    /// Queues a whole transfer, to be striped, or to take only the lane numbered `only`.
    pub(super) fn push(&mut self, transfer: Seq, len: u64, lanes: &[Lane], only: Option<usize>) {
        let pin = only.and_then(|lane| lanes.get(lane)).map(|lane| lane.id);
        self.bytes = self.bytes.wrapping_add(len);
        self.pieces.push_back(Piece {
            transfer,
            offset: 0,
            len,
            pin,
        });
    }

    /// Queues bytes that were late or lost, ahead of all others.
    pub(super) fn push_again(&mut self, transfer: Seq, offset: u64, len: u32) {
        self.bytes = self.bytes.wrapping_add(len.into());
        self.pieces.push_front(Piece {
            transfer,
            offset,
            len: len.into(),
            pin: None,
        });
    }

    /// Takes `len` bytes off the front of a piece.
    pub(super) fn advance(&mut self, place: usize, len: u64) {
        let piece = &mut self.pieces[place];
        piece.offset += len;
        piece.len -= len;
        self.bytes = self.bytes.wrapping_sub(len);
        if piece.len == 0 {
            self.pieces.remove(place);
        }
    }

    pub(super) fn clear(&mut self) {
        (self.pieces, self.bytes) = (VecDeque::new(), 0);
    }

    /// Notes that a small message shares the lanes with bulk data.
    #[inline]
    pub(super) fn make_way(&mut self, now: Time) {
        if !self.pieces.is_empty() {
            self.shallow_until = now + SHALLOW_FOR;
        }
    }

    /// The next chunk of `piece`, on one of `allowed`.
    pub(super) fn cut(
        &mut self,
        now: Time,
        lanes: &[Lane],
        allowed: LaneSet,
        piece: &Piece,
    ) -> Option<Chunk> {
        self.scheduler.set_horizon(if now < self.shallow_until {
            SHALLOW_HORIZON
        } else {
            DEEP_HORIZON
        });
        let pinned = piece
            .pin
            .and_then(|pin| allowed.iter().find(|&lane| lanes[lane].id == pin));
        let allowed = pinned.map_or(allowed, |lane| LaneSet::EMPTY.with(lane));
        self.scheduler
            .next_chunk(now, allowed, piece.len, self.bytes.wrapping_sub(piece.len))
    }
}
