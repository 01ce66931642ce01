//! A peer's set of lanes: their coming and going, and which of them traffic may take.

use manyrail_stripe::LaneSet;

use super::Peer;
use super::lane::{Cargo, Lane};
use super::pairing::Tier;
use crate::engine::hub::Hub;
use crate::engine::routes::Party;
use crate::engine::wire::Body;
use crate::{LaneId, RailError};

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
        let facts = &hub.facts[rail];
        self.pushing
            .scheduler
            .add_lane(facts.info.nominal_rate, facts.info.max_payload as u64);
        self.pulling.scheduler.add_lane(
            facts.info.nominal_rate,
            facts.max_read.unwrap_or(0).min(16 << 20) as u64,
        );
        let mut lane = Lane::new(id, rail, peer_rail, number, tier, hub.now);
        // Its answer times the lane, and shows the far end that the lane was taken up.
        lane.health.wants_ping = true;
        self.note_opened(hub, &lane);
        self.lanes.push(lane);
        self.watch.has_had_lane = true;
        self.review_lanes(hub);
        self.tend_now(hub);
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
        self.note_lost(hub, &lane, &cause);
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
        match self.lanes.iter().find(|lane| lane.number == number) {
            Some(lane) => self.lane_failed(hub, lane.id, RailError::broken("the peer gave it up")),
            None => self.note_given_up(hub, number),
        }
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
        self.note_ended(hub, &lane);
        self.review_lanes(hub);
        self.tend_now(hub);
        lane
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
}
