//! Users' memory that is registered: for one transfer, or pinned for many.

use std::collections::BTreeMap;
use std::sync::Arc;

use manyrail_core::{Purpose, RailError, Read, Registration, Span};
use serde::{Deserialize, Serialize};
use slotmap::{DefaultKey, Key as _, KeyData, SlotMap};

use crate::Error;
use crate::ffi::{Access, Device, Local, Region, Remote};

const SOURCE: Access = Access {
    fill: false,
    share: true,
};
const DESTINATION: Access = Access {
    fill: true,
    share: false,
};
const EITHER: Access = Access {
    fill: true,
    share: true,
};

/// What a peer needs to read one transfer's memory.
#[derive(Serialize, Deserialize)]
struct Key {
    address: u64,
    len: u64,
    remote_key: u32,
}

/// Nothing is cached: without word of unmapping, a region could name pages that the user gave up.
pub(crate) struct Registry {
    transfers: SlotMap<DefaultKey, (Span, Arc<Region>)>,
    /// By start and length, each with the number of times that it was pinned.
    pins: BTreeMap<(usize, usize), (Arc<Region>, usize)>,
    longest_pin: usize,
    device: Arc<Device>,
}

impl Registry {
    pub(crate) fn new(device: Arc<Device>) -> Registry {
        Registry {
            transfers: SlotMap::new(),
            pins: BTreeMap::new(),
            longest_pin: 0,
            device,
        }
    }

    pub(crate) fn register(&mut self, span: Span, purpose: Purpose) -> Result<Registration, Error> {
        let access = match purpose {
            Purpose::Source => SOURCE,
            Purpose::Destination => DESTINATION,
        };
        let region = match self.pinned(span, access) {
            Some(region) => region.clone(),
            None => Arc::new(Region::new(&self.device, span, access)?),
        };
        let key = Key {
            address: span.as_ptr() as u64,
            len: span.len() as u64,
            remote_key: region.remote_key(),
        };
        let handle = self.transfers.insert((span, region)).data().as_ffi();
        Ok(Registration::new(
            handle,
            postcard::to_allocvec(&key).unwrap_or_default(),
        ))
    }

    fn pinned(&self, span: Span, access: Access) -> Option<&Arc<Region>> {
        let start = span.as_ptr().addr();
        let near = (start.saturating_sub(self.longest_pin), 0)..=(start, usize::MAX);
        let mut regions = self.pins.range(near).rev().map(|(_, (region, _))| region);
        regions.find(|region| region.covers(span, access))
    }

    pub(crate) fn deregister(&mut self, handle: u64) {
        self.transfers.remove(KeyData::from_ffi(handle).into());
    }

    pub(crate) fn pin(&mut self, span: Span) -> Result<(), Error> {
        if let Some((_, count)) = self.pins.get_mut(&extent(span)) {
            *count += 1;
        } else if !span.is_empty() {
            let region = match Region::new(&self.device, span, EITHER) {
                // Read-only memory can still be sent.
                Err(error) if error.errno() == Some(libc::EFAULT) => {
                    Region::new(&self.device, span, SOURCE)
                }
                region => region,
            };
            self.pins.insert(extent(span), (Arc::new(region?), 1));
            self.longest_pin = self.longest_pin.max(span.len());
        }
        Ok(())
    }

    pub(crate) fn unpin(&mut self, span: Span) {
        match self.pins.get_mut(&extent(span)) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(self.pins.remove(&extent(span))),
        }
    }

    /// Names a read's destination to the adapter, if `handle` still covers it.
    pub(crate) fn destination(&self, handle: u64, into: Span) -> Result<Local, RailError> {
        match self.transfers.get(KeyData::from_ffi(handle).into()) {
            Some((span, region)) if span.contains(into) && region.covers(into, DESTINATION) => {
                Ok(region.local(into))
            }
            _ => Err(RailError::broken("a read's destination is not registered")),
        }
    }
}

fn extent(span: Span) -> (usize, usize) {
    (span.as_ptr().addr(), span.len())
}

/// Where a read starts, if it lies within what the peer's key offers.
pub(crate) fn source(read: &Read<'_>) -> Result<Remote, RailError> {
    let key: Key = postcard::from_bytes(read.key)
        .map_err(|_| RailError::broken("the peer's memory key is malformed"))?;
    let end = read.offset.checked_add(read.into.len() as u64);
    if end.is_none_or(|end| end > key.len) || key.address.checked_add(key.len).is_none() {
        return Err(RailError::broken(
            "a read lies outside the peer's memory key",
        ));
    }
    Ok(Remote {
        address: key.address + read.offset,
        key: key.remote_key,
    })
}
