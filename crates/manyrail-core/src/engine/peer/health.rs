//! Judges lanes by their silence.
//!
//! A quiet peer is not a dead lane. A lane that is *late* only has its frames sent again elsewhere.
//! It is given up when the peer has since answered by another way, which leaves the lane *outdone*,
//! or when its rail finds that the far host acknowledges nothing.

use std::time::Duration;

use manyrail_stripe::Gauge;

use super::Peer;
use super::lane::Flights;
use super::watch::{HEARTBEAT, heartbeat};
use crate::engine::Rails;
use crate::engine::hub::Hub;
use crate::{RailError, Time};

/// Silence beyond what a lane's rate explains, after which it is late.
pub(super) const LATE_AFTER: Duration = Duration::from_millis(20);
/// A lane that answers this soon after it was outdone had only been waiting for the same peer.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(5);
/// Reads cannot be made elsewhere while their lane lives, so such a lane gets less time.
const READ_PATIENCE: Duration = Duration::from_millis(100);
/// A lane that was outdone and came back rests, twice as long each time, so that a lossy one does
/// not hold up every message. The first time is free: a stall of either process can look the same.
const FIRST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_millis(1600);
const FORGIVEN_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Health {
    late_since: Option<Time>,
    outdone_at: Option<Time>,
    check_at: Time,
    rest: Duration,
    pub rests_until: Time,
    pub wants_ping: bool,
}

impl Health {
    #[inline]
    pub(super) fn is_late(&self) -> bool {
        self.late_since.is_some()
    }

    pub(super) fn is_surely_outdone(&self, now: Time) -> bool {
        self.outdone_at
            .is_some_and(|at| now >= at + BENEFIT_OF_DOUBT)
    }
}

impl Flights {
    /// How long the oldest flight should take.
    fn expected(&self, gauge: &Gauge) -> Option<Duration> {
        self.queue
            .front()
            .map(|oldest| gauge.time_for(oldest.len.into()))
    }

    fn late_at(&self, gauge: &Gauge) -> Time {
        let Some((oldest, expected)) = self.queue.front().zip(self.expected(gauge)) else {
            return Time::NEVER;
        };
        oldest.since.max(self.moved_at) + LATE_AFTER + 4 * expected.min(HEARTBEAT)
    }
}

impl Peer {
    fn late_at(&self, index: usize) -> Time {
        let lane = &self.lanes[index];
        let frames = lane.frames.late_at(&self.pushing.scheduler.gauges()[index]);
        frames.min(lane.reads.late_at(&self.pulling.scheduler.gauges()[index]))
    }

    pub(super) fn judge_lanes(&mut self, hub: &mut Hub, rails: &mut Rails) {
        let mut changed = false;
        for index in (0..self.lanes.len()).rev() {
            if !self.lanes[index].health.is_late() && self.late_at(index) <= hub.now {
                self.lanes
                    .iter_mut()
                    .for_each(|sibling| sibling.health.wants_ping |= !sibling.health.is_late());
                let health = &mut self.lanes[index].health;
                (health.late_since, health.check_at) =
                    (Some(hub.now), hub.now + hub.config.lane_timeout);
                changed = true;
            }
            if !self.lanes[index].health.is_late() {
                changed |= self.watch_punctual_lane(hub, index);
            } else if let Err(cause) = self.judge_late_lane(hub, rails, index) {
                self.lane_failed(hub, self.lanes[index].id, cause);
            }
        }
        if changed {
            self.review_lanes(hub);
        }
    }

    /// Returns whether the lane has just finished resting.
    fn watch_punctual_lane(&mut self, hub: &mut Hub, index: usize) -> bool {
        let mut next = self.late_at(index);
        let (needed, interval) = (self.is_needed(hub), heartbeat(hub));
        let lane = &mut self.lanes[index];
        if needed && lane.frames.queue.is_empty() {
            let beat = lane.heard_at.unwrap_or(lane.opened_at) + interval;
            lane.health.wants_ping |= beat <= hub.now;
            next = next.min(if beat <= hub.now { Time::NEVER } else { beat });
        }
        let rests_until = lane.health.rests_until;
        self.tend_by(
            hub,
            if rests_until > hub.now {
                next.min(rests_until)
            } else {
                next
            },
        );
        rests_until != Time::ZERO && rests_until <= hub.now && !self.usable.contains(index)
    }

    fn judge_late_lane(
        &mut self,
        hub: &mut Hub,
        rails: &mut Rails,
        index: usize,
    ) -> Result<(), RailError> {
        let (lane, gauge) = (
            &mut self.lanes[index],
            &self.pulling.scheduler.gauges()[index],
        );
        let timeout = hub.config.lane_timeout;
        if lane.health.check_at <= hub.now {
            rails[lane.rail].check(lane.id, timeout)?;
            // The far host can only be seen to acknowledge if it is sent something.
            lane.health.wants_ping = true;
            lane.health.check_at = hub.now + timeout / 2;
        }
        let mut next = lane.health.check_at;
        if let Some(outdone_at) = lane.health.outdone_at {
            let for_reads = lane.reads.expected(gauge).filter(|_| gauge.is_measured());
            let patience = for_reads.map_or(timeout, |expected| {
                timeout.min(READ_PATIENCE + 8 * expected.min(timeout))
            });
            if hub.now >= outdone_at + patience {
                return Err(RailError::broken(format_args!(
                    "it was silent for {patience:.1?} while the peer answered elsewhere"
                )));
            }
            let sure = lane.health.is_surely_outdone(hub.now);
            next = next.min(outdone_at + if sure { patience } else { BENEFIT_OF_DOUBT });
        }
        self.tend_by(hub, next);
        Ok(())
    }

    /// A frame or a read on the lane has ended.
    #[inline]
    pub(super) fn lane_moved(&mut self, hub: &mut Hub, index: usize) {
        if !self.lanes[index].health.is_late() || self.late_at(index) <= hub.now {
            return;
        }
        let health = &mut self.lanes[index].health;
        if health.is_surely_outdone(hub.now) {
            let forgiven =
                health.rests_until == Time::ZERO || hub.now > health.rests_until + FORGIVEN_AFTER;
            health.rest = if forgiven {
                Duration::ZERO
            } else {
                (2 * health.rest).clamp(FIRST_REST, LONGEST_REST)
            };
            health.rests_until = hub.now + health.rest;
        }
        (health.late_since, health.outdone_at) = (None, None);
        // Its siblings that are still late are judged by what it hears next.
        health.wants_ping = true;
        self.review_lanes(hub);
        self.tend_now(hub);
    }

    /// The peer's engine has answered something that we sent at `asked`.
    #[inline]
    pub(super) fn peer_answered(&mut self, hub: &mut Hub, asked: Time) {
        for index in 0..self.lanes.len() {
            let health = &mut self.lanes[index].health;
            if health.late_since.is_some_and(|since| since <= asked) && health.outdone_at.is_none()
            {
                health.outdone_at = Some(hub.now);
                self.tend_now(hub);
            }
        }
    }
}
