//! Takes a rail's events to the peers that they concern.

use super::Level;
use super::hub::Hub;
use super::peers::Peers;
use super::routes::Party;
use super::strangers;
use super::wire::{Greeting, MAX_GREETING};
use crate::{Events, LaneId, Place, RailError};

pub(super) struct Intake<'a> {
    pub hub: &'a mut Hub,
    pub peers: &'a mut Peers,
    pub rail: usize,
    /// Whether a lane has had an event.
    pub busy: bool,
}

impl Intake<'_> {
    #[inline]
    fn party(&self, lane: LaneId) -> Option<Party> {
        self.hub
            .routes
            .get(lane)
            .filter(|route| route.rail == self.rail)
            .map(|route| route.party)
    }

    /// Runs `handle` for a lane that is up. If it finds fault with the peer, the lane ends.
    #[inline]
    fn on_lane<T>(
        &mut self,
        lane: LaneId,
        handle: impl FnOnce(&mut super::peer::Peer, &mut Hub, usize) -> Result<T, &'static str>,
    ) -> Option<T> {
        let Some(Party::Lane(id)) = self.party(lane) else {
            return None;
        };
        let peer = self.peers.get(id)?;
        let index = peer.lane_index(lane)?;
        self.busy = true;
        let fault = match handle(peer, self.hub, index) {
            Ok(outcome) => return Some(outcome),
            Err(fault) => fault,
        };
        self.failed(
            lane,
            RailError::broken(format_args!("the peer sent {fault}")),
        );
        None
    }

    #[cold]
    fn greeting(&mut self, lane: LaneId, party: Party, header: &[u8], payload: &[u8]) {
        let greeting = Greeting::decode(header, payload);
        match party {
            Party::Stranger => strangers::greeted(self.hub, self.peers, self.rail, lane, greeting),
            Party::Line(id) => self
                .peers
                .get(id)
                .map_or((), |peer| peer.line_greeted(self.hub, lane, greeting)),
            Party::Opening(id) => self
                .peers
                .get(id)
                .map_or((), |peer| peer.opening_greeted(self.hub, lane, greeting)),
            Party::Lane(_) => {}
        }
    }
}

impl Events for Intake<'_> {
    fn accepted(&mut self) -> LaneId {
        self.hub.admit_stranger(self.rail)
    }

    #[inline]
    fn frame(&mut self, lane: LaneId, header: &[u8], payload: &[u8]) {
        match self.party(lane) {
            Some(Party::Lane(_)) => {
                self.on_lane(lane, |peer, hub, index| {
                    peer.frame_arrived(hub, index, header, payload)
                });
            }
            Some(party) => self.greeting(lane, party, header, payload),
            None => {}
        }
    }

    fn place(&mut self, lane: LaneId, header: &[u8], len: usize) -> Place {
        match self.party(lane) {
            Some(Party::Lane(_)) => self
                .on_lane(lane, |peer, hub, index| {
                    peer.frame_began(hub, index, header, len)
                })
                .unwrap_or(Place::Skip),
            Some(_) if len <= MAX_GREETING => Place::Gather,
            _ => {
                self.failed(
                    lane,
                    RailError::broken("the peer sent an overlong greeting"),
                );
                Place::Skip
            }
        }
    }

    fn placed(&mut self, lane: LaneId) {
        self.on_lane(lane, |peer, hub, index| peer.frame_placed(hub, index));
    }

    fn read_done(&mut self, lane: LaneId) {
        self.on_lane(lane, |peer, hub, index| peer.read_finished(hub, index));
    }

    fn failed(&mut self, lane: LaneId, cause: RailError) {
        let Some(party) = self.party(lane) else {
            return;
        };
        let (Party::Line(id) | Party::Opening(id) | Party::Lane(id)) = party else {
            return self.hub.close(lane);
        };
        let Some(peer) = self.peers.get(id) else {
            return;
        };
        match party {
            Party::Line(_) => peer.line_failed(self.hub, lane, cause),
            Party::Opening(_) => peer.opening_failed(self.hub, lane, cause),
            _ => peer.lane_failed(self.hub, lane, cause),
        }
    }

    fn warn(&mut self, text: &str) {
        let text = format!("{}: {text}", self.hub.facts[self.rail].info.name);
        self.hub.tell(Level::Warn, text);
    }
}
