//! Callers that have yet to show our id. They get no state but a place in a short queue.

use std::time::Duration;

use super::hub::{CONTACT, Hub};
use super::peers::Peers;
use super::routes::Party;
use super::wire::{BadGreeting, Greeting, MAX_RAILS};
use crate::{Address, LaneId};

/// Beyond this the oldest is closed. A real peer greets as it connects, and calls again if cut off.
const MAX_STRANGERS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);

impl Hub {
    pub(super) fn admit_stranger(&mut self, rail: usize) -> LaneId {
        if self.strangers.len() >= MAX_STRANGERS
            && let Some((oldest, _)) = self.strangers.pop_front()
        {
            self.close(oldest);
        }
        let lane = self.open(rail, Party::Stranger);
        self.strangers
            .push_back((lane, self.now + PATIENCE.max(self.config.lane_timeout)));
        lane
    }

    #[inline]
    pub(super) fn expire_strangers(&mut self) {
        while let Some(&(lane, _)) = self
            .strangers
            .front()
            .filter(|stranger| stranger.1 <= self.now)
        {
            self.strangers.pop_front();
            self.close(lane);
        }
    }
}

/// Handles a stranger's first frame, after which it is a peer's line or lane, or closed.
pub(super) fn greeted(
    hub: &mut Hub,
    peers: &mut Peers,
    rail: usize,
    lane: LaneId,
    greeting: Result<Greeting, BadGreeting>,
) {
    let ours = hub.address.id();
    match greeting {
        Ok(Greeting::Who) if rail == CONTACT && hub.config.server => {
            hub.greet(lane, &Greeting::Identity(hub.address.as_bytes().to_vec()));
        }
        Ok(Greeting::Hello { to, profile, leads })
            if rail == CONTACT && same_secret(&to, &ours) =>
        {
            if let Ok(address) = Address::from_bytes(&profile.address)
                && address.id() != ours
                && profile.rails.len() <= MAX_RAILS
                && let id = peers.insert(&address)
                && let Some(peer) = peers.activate(id, hub)
            {
                peer.called(hub, lane, profile, leads);
            }
        }
        Ok(Greeting::LaneHello {
            to,
            from,
            number,
            from_rail,
        }) if rail != CONTACT && same_secret(&to, &ours) => {
            if let Some(peer) = peers.find(&from).and_then(|id| peers.get(id)) {
                peer.lane_offered(hub, lane, rail, from_rail, number);
            }
        }
        // The header of any greeting tells the caller our version.
        Err(BadGreeting::Version(_)) => hub.greet(lane, &Greeting::Gone),
        _ => {}
    }
    if hub
        .routes
        .get(lane)
        .is_some_and(|route| route.party == Party::Stranger)
    {
        hub.close(lane);
    }
}

/// Takes the same time wherever the two differ.
fn same_secret(a: &[u8; 16], b: &[u8; 16]) -> bool {
    u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b) == 0
}
