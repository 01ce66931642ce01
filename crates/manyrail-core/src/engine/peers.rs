//! Every peer that we know of. One that we never speak to costs only its address.

use std::collections::hash_map::Entry;

use super::Map;
use super::hub::Hub;
use super::peer::Peer;
use crate::address::EndpointId;
use crate::{Address, PeerId};

struct Slot {
    address: Address,
    peer: Option<Box<Peer>>,
}

#[derive(Default)]
pub(super) struct Peers {
    slots: Vec<Slot>,
    by_id: Map<EndpointId, PeerId>,
    /// Those that have a `Peer`.
    active: Vec<PeerId>,
}

impl Peers {
    pub(super) fn insert(&mut self, address: &Address) -> PeerId {
        match self.by_id.entry(address.id()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(entry) => {
                let id = *entry.insert(PeerId(self.slots.len() as u32));
                self.slots.push(Slot {
                    address: *address,
                    peer: None,
                });
                id
            }
        }
    }

    pub(super) fn find(&self, id: &EndpointId) -> Option<PeerId> {
        self.by_id.get(id).copied()
    }

    pub(super) fn address(&self, id: PeerId) -> Option<Address> {
        self.slots.get(id.index()).map(|slot| slot.address)
    }

    #[inline]
    pub(super) fn get(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.slots.get_mut(id.index())?.peer.as_deref_mut()
    }

    /// The peer's state, made now if this is our first dealing with it.
    #[inline]
    pub(super) fn activate(&mut self, id: PeerId, hub: &mut Hub) -> Option<&mut Peer> {
        let slot = self.slots.get_mut(id.index())?;
        Some(slot.peer.get_or_insert_with(|| {
            self.active.push(id);
            Peer::new(id, slot.address, hub)
        }))
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &Peer> {
        self.active
            .iter()
            .filter_map(|id| self.slots[id.index()].peer.as_deref())
    }

    pub(super) fn for_each_active(&mut self, mut visit: impl FnMut(&mut Peer)) {
        for id in &self.active {
            if let Some(peer) = &mut self.slots[id.index()].peer {
                visit(peer);
            }
        }
    }
}
