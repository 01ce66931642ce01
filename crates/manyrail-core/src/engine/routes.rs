//! Every connection that an endpoint has, and whom its events concern.

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::hub::{Chore, Hub};
use super::wire::Greeting;
use crate::{LaneId, PeerId};

#[derive(Clone, Copy)]
pub(super) struct Route {
    pub rail: usize,
    pub party: Party,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Party {
    /// A caller that has not shown our id.
    Stranger,
    Line(PeerId),
    Opening(PeerId),
    Lane(PeerId),
}

#[derive(Default)]
pub(super) struct Routes(SlotMap<DefaultKey, Route>);

#[inline]
fn key(lane: LaneId) -> DefaultKey {
    KeyData::from_ffi(lane.to_bits()).into()
}

impl Routes {
    #[inline]
    pub(super) fn get(&self, lane: LaneId) -> Option<Route> {
        self.0.get(key(lane)).copied()
    }
}

impl Hub {
    pub(super) fn open(&mut self, rail: usize, party: Party) -> LaneId {
        LaneId::from_bits(self.routes.0.insert(Route { rail, party }).data().as_ffi())
    }

    pub(super) fn reroute(&mut self, lane: LaneId, party: Party) {
        if let Some(route) = self.routes.0.get_mut(key(lane))
            && std::mem::replace(&mut route.party, party) == Party::Stranger
        {
            self.strangers.retain(|stranger| stranger.0 != lane);
        }
    }

    /// Ends a lane or line. Its further events are ignored.
    pub(super) fn close(&mut self, lane: LaneId) {
        let Some(route) = self.routes.0.remove(key(lane)) else {
            return;
        };
        self.chores.push_back((route.rail, Chore::Close(lane)));
        if route.party == Party::Stranger {
            self.strangers.retain(|stranger| stranger.0 != lane);
        }
    }

    pub(super) fn greet(&mut self, lane: LaneId, greeting: &Greeting) {
        if let Some(route) = self.routes.get(lane) {
            self.chores
                .push_back((route.rail, Chore::Greet(lane, greeting.encode())));
        }
    }
}
