//! A peer's set of lanes: their coming and going, and which of them traffic may take.

use std::time::Duration;

use manyrail_stripe::LaneSet;

use super::Peer;
use super::lane::{Cargo, Lane};
use super::pairing::Tier;
use crate::engine::hub::{FIRST_RAIL, Hub, Level, Party};
use crate::engine::wire::Body;
use crate::{LaneId, LaneStats, LinkState, RailError, Time};

/// A rail that keeps failing is reported no more often than this.
const RETELL_AFTER: Duration = Duration::from_secs(300);

/// The lanes that one of our rails has lost to this peer.
pub(super) struct Losses {
    rail: usize,
    count: u64,
    retell_at: Time,
}

impl Peer {
    #[inline]
    pub(in crate::engine) fn lane_index(&self, id: LaneId) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.id == id)
    }

    pub(super) fn add_lane(
        &mut self,
        hub: &mut Hub,
        id: LaneId,
        rail: usize,
        peer_rail: u8,
        number: u32,
    ) {
        let tier = self.tier_of(hub, rail, peer_rail).unwrap_or(Tier::Nearest);
        hub.reroute(id, Party::Lane(self.id));
        let port = &mut hub.ports[rail];
        port.lost_last_lane = false;
        self.pushing
            .scheduler
            .add_lane(port.info.nominal_rate, port.info.max_payload as u64);
        self.pulling.scheduler.add_lane(
            port.info.nominal_rate,
            port.max_read.unwrap_or(0).min(16 << 20) as u64,
        );
        let mut lane = Lane::new(id, rail, peer_rail, number, tier, hub.now);
        // Its answer times the lane, and shows the far end that the lane was taken up.
        lane.health.wants_ping = true;
        let name = self.lane_name(hub, rail, peer_rail);
        if tier == Tier::Standby && !std::mem::replace(&mut self.watch.told_of_standby, true) {
            let kind = &hub.ports[rail].info.kind;
            let text = format!(
                "no planned rail reaches {}, so its traffic goes over {kind}: {name}",
                self.name()
            );
            hub.tell(Level::Warn, text);
        } else if rail >= FIRST_RAIL {
            hub.tell(Level::Debug, format!("opened {name}"));
        }
        self.lanes.push(lane);
        self.watch.has_had_lane = true;
        self.review_lanes(hub);
        self.tend_now(hub);
    }

    pub(super) fn lane_name(&self, hub: &Hub, rail: usize, peer_rail: u8) -> String {
        let ours = &hub.ports[rail].info.name;
        format!(
            "the lane from rail {ours} to {} of {}",
            self.rail_name(peer_rail),
            self.name()
        )
    }

    /// Ends a lane. What was in flight on it goes elsewhere.
    pub(in crate::engine) fn lane_failed(&mut self, hub: &mut Hub, id: LaneId, cause: RailError) {
        let Some(index) = self.lane_index(id) else {
            return;
        };
        let lane = self.remove_lane(hub, index);
        if self.lost.is_some() || self.parting.has_said_goodbye() {
            return;
        }
        let text = format!(
            "lost {}: {cause}",
            self.lane_name(hub, lane.rail, lane.peer_rail)
        );
        // A lane that was never used is no news, and one that was closed may be an idle process's exit.
        match lane.heard_at {
            Some(_) if cause != RailError::Closed || self.is_needed(hub) => {
                self.report_loss(hub, lane.rail, text.clone())
            }
            _ => {
                self.watch.unreported = Some((lane.number, lane.rail, text.clone()));
                hub.tell(Level::Debug, text.clone());
            }
        }
        self.watch.last_cause = Some(text);
        self.opener.lane_lost(hub.now, &lane);
        if !self.lanes.is_empty() && cause != RailError::Closed {
            self.send_control(
                hub,
                Body::LaneLost {
                    number: lane.number,
                },
            );
        }
    }

    pub(super) fn lane_given_up(&mut self, hub: &mut Hub, number: u32) {
        if let Some(lane) = self.lanes.iter().find(|lane| lane.number == number) {
            self.lane_failed(hub, lane.id, RailError::broken("the peer gave it up"));
        } else if let Some((_, rail, text)) = self.watch.unreported.take_if(|lane| lane.0 == number)
        {
            self.report_loss(hub, rail, text);
        }
    }

    fn report_loss(&mut self, hub: &mut Hub, rail: usize, text: String) {
        hub.ports[rail].failures += 1;
        hub.ports[rail].lost_last_lane = true;
        self.losses(rail).count += 1;
        let level = if self.is_news(hub, rail) {
            Level::Warn
        } else {
            Level::Debug
        };
        hub.tell(level, text);
    }

    pub(super) fn remove_lane(&mut self, hub: &mut Hub, index: usize) -> Lane {
        self.requeue(index);
        let mut lane = self.lanes.remove(index);
        self.pushing.scheduler.remove_lane(index);
        self.pulling.scheduler.remove_lane(index);
        // Closing is the fence for reads, and is done before they are posted again.
        hub.close(lane.id);
        for read in lane.reads.queue.iter().rev() {
            if let Cargo::Chunk { transfer, offset } = read.cargo {
                self.pulling.push_again(transfer, offset, read.len);
                lane.traffic.resends += 1;
                if let Some(incoming) = self.receives.get_mut(&transfer) {
                    incoming.keys.spoil(lane.peer_rail);
                }
            }
        }
        hub.ports[lane.rail].past_traffic += lane.traffic;
        self.review_lanes(hub);
        self.tend_now(hub);
        lane
    }

    fn losses(&mut self, rail: usize) -> &mut Losses {
        let all = &mut self.watch.losses;
        let place = all
            .iter()
            .position(|losses| losses.rail == rail)
            .unwrap_or_else(|| {
                all.push(Losses {
                    rail,
                    count: 0,
                    retell_at: Time::ZERO,
                });
                all.len() - 1
            });
        &mut all[place]
    }

    /// Whether trouble between `rail` and this peer should be reported. If so, it is taken to be.
    pub(super) fn is_news(&mut self, hub: &Hub, rail: usize) -> bool {
        let losses = self.losses(rail);
        let news = hub.now >= losses.retell_at;
        if news {
            losses.retell_at = hub.now + RETELL_AFTER;
        }
        news
    }

    /// Queues again the frames in flight on a lane, once each. The first copies may still arrive.
    fn requeue(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        let flights = lane.frames.queue.range(lane.requeued..);
        for flight in flights.clone() {
            if let Cargo::Record(seq) = flight.cargo {
                self.outbox.send_again(seq);
            }
            lane.traffic.resends += u64::from(!matches!(flight.cargo, Cargo::Ping));
        }
        for flight in flights.rev() {
            if let Cargo::Chunk { transfer, offset } = flight.cargo {
                self.pushing.push_again(transfer, offset, flight.len);
            }
        }
        lane.requeued = lane.frames.queue.len();
    }

    /// Works out `usable` and `home`: the punctual lanes of the best tier, rested ones if possible.
    pub(super) fn review_lanes(&mut self, hub: &mut Hub) {
        let punctual = || {
            self.lanes
                .iter()
                .enumerate()
                .filter(|(_, lane)| !lane.health.is_late())
        };
        let rank = |lane: &Lane| (lane.tier, lane.health.rests_until > hub.now);
        let best = punctual().map(|(_, lane)| rank(lane)).min();
        self.usable = punctual()
            .filter(|(_, lane)| Some(rank(lane)) == best)
            .map(|(index, _)| index)
            .collect::<LaneSet>();
        self.home = self
            .usable
            .iter()
            .min_by_key(|&index| self.lanes[index].rail)
            .unwrap_or(0);
        for index in (0..self.lanes.len()).filter(|_| best.is_some()) {
            if self.lanes[index].health.is_late() {
                self.requeue(index);
            }
        }
        self.stir(hub);
    }

    /// Each lane's counters, with the number of its rail.
    pub(in crate::engine) fn lane_stats<'a>(
        &'a self,
        hub: &'a Hub,
    ) -> impl Iterator<Item = (usize, LaneStats)> + 'a {
        let real = self
            .lanes
            .iter()
            .enumerate()
            .filter(|(_, lane)| lane.rail >= FIRST_RAIL);
        real.map(|(index, lane)| {
            let (push, pull) = (
                &self.pushing.scheduler.gauges()[index],
                &self.pulling.scheduler.gauges()[index],
            );
            let stats = LaneStats {
                rail: hub.ports[lane.rail].info.name.clone(),
                peer: self.name(),
                peer_rail: self.rail_name(lane.peer_rail).into(),
                state: match self.usable.contains(index) {
                    true => LinkState::Up,
                    false if lane.health.is_late() => LinkState::Late,
                    false => LinkState::Resting,
                },
                rate: [pull, push]
                    .into_iter()
                    .find(|gauge| gauge.is_measured())
                    .map(|gauge| gauge.rate()),
                backlog: push.backlog() + pull.backlog(),
                failures: self
                    .watch
                    .losses
                    .iter()
                    .find(|losses| losses.rail == lane.rail)
                    .map_or(0, |losses| losses.count),
                traffic: lane.traffic,
            };
            (lane.rail, stats)
        })
    }
}
