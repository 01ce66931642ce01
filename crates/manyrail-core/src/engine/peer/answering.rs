//! The follower's side of opening a lane: it takes up what the leader offers.

use super::Peer;
use super::lane::Lane;
use crate::engine::Rails;
use crate::engine::hub::{FIRST_RAIL, Hub};
use crate::engine::wire::{Greeting, MAX_RAILS};
use crate::{LaneId, RailError};

pub(super) struct Offer {
    line: LaneId,
    number: u32,
    rail: usize,
    bytes: Vec<u8>,
}

impl Peer {
    /// A rail's offer has come over `line`. It waits until the rail can be called.
    pub(super) fn offer_arrived(&mut self, line: LaneId, number: u32, to_rail: u8, bytes: Vec<u8>) {
        if self.opener.leads == Some(false) && self.offers.len() < MAX_RAILS {
            let rail = FIRST_RAIL + usize::from(to_rail);
            self.offers.push(Offer {
                line,
                number,
                rail,
                bytes,
            });
        }
    }

    pub(super) fn answer_offers(&mut self, hub: &mut Hub, rails: &mut Rails) {
        for offer in std::mem::take(&mut self.offers) {
            accept(hub, rails, &offer);
        }
    }

    /// The leader has called on one of our rails, and shown our id.
    pub(in crate::engine) fn lane_offered(
        &mut self,
        hub: &mut Hub,
        id: LaneId,
        rail: usize,
        peer_rail: u8,
        number: u32,
    ) {
        let is_rival = |lane: &&Lane| lane.rail == rail || lane.peer_rail == peer_rail;
        let stale = self
            .lanes
            .iter()
            .filter(is_rival)
            .any(|lane| lane.number >= number);
        if stale
            || self.lost.is_some()
            || self.opener.leads != Some(false)
            || self.tier_of(hub, rail, peer_rail).is_none()
        {
            return;
        }
        // The leader calls only on rails whose lane it has given up.
        while let Some(rival) = self.lanes.iter().find(is_rival) {
            self.lane_failed(hub, rival.id, RailError::broken("the peer gave it up"));
        }
        hub.greet(id, &Greeting::LaneWelcome { number });
        self.add_lane(hub, id, rail, peer_rail, number);
    }
}

/// Opens our end of an offered lane. It is a stranger's until the leader greets on it.
fn accept(hub: &mut Hub, rails: &mut Rails, offer: &Offer) {
    let Some(rail) = rails.get_mut(offer.rail) else {
        return;
    };
    let id = hub.admit_stranger(offer.rail);
    let answer = rail
        .accept(id, &offer.bytes)
        .map_err(|cause| cause.to_string());
    if answer.is_err() {
        hub.close(id);
    }
    hub.greet(
        offer.line,
        &Greeting::Answer {
            number: offer.number,
            answer,
        },
    );
}
