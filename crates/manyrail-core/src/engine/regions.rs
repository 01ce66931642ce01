//! Memory that peers may read or write by key.

use std::collections::hash_map::Entry;

use super::Map;
use crate::{Access, Buffer, Error, PeerId};

struct Region {
    buffer: Buffer,
    access: Access,
    /// Peers that have begun a long transfer here, and how many are under way.
    users: Map<PeerId, usize>,
}

#[derive(Default)]
pub(super) struct Regions(Map<u64, Region>);

impl Regions {
    pub(super) fn insert(
        &mut self,
        key: u64,
        buffer: Buffer,
        access: Access,
    ) -> Result<(), Buffer> {
        let Entry::Vacant(entry) = self.0.entry(key) else {
            return Err(buffer);
        };
        entry.insert(Region {
            buffer,
            access,
            users: Map::default(),
        });
        Ok(())
    }

    /// Closes a region. The transfers of the peers returned must end before its buffer is let go.
    pub(super) fn remove(&mut self, key: u64) -> Option<(Buffer, Vec<PeerId>)> {
        let region = self.0.remove(&key)?;
        let mut users: Vec<_> = region.users.into_keys().collect();
        users.sort_unstable();
        Some((region.buffer, users))
    }

    /// The bytes that a peer asks for, if all lie in a region that allows `wanted`.
    pub(super) fn view(
        &self,
        key: u64,
        offset: u64,
        len: u64,
        wanted: Access,
    ) -> Result<Buffer, Error> {
        let allows = |region: &&Region| {
            (region.access == wanted || region.access == Access::ReadWrite)
                && offset
                    .checked_add(len)
                    .is_some_and(|end| end <= region.buffer.len() as u64)
        };
        let region = self.0.get(&key).filter(allows).ok_or(Error::AccessDenied)?;
        Ok(region.buffer.view(offset as usize, len as usize))
    }

    pub(super) fn enter(&mut self, key: u64, peer: PeerId) {
        if let Some(region) = self.0.get_mut(&key) {
            *region.users.entry(peer).or_default() += 1;
        }
    }

    pub(super) fn leave(&mut self, key: u64, peer: PeerId) {
        if let Some(region) = self.0.get_mut(&key)
            && let Entry::Occupied(mut count) = region.users.entry(peer)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
