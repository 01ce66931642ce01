//! A rail on the simulated network.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use manyrail_core::{
    Events, LaneId, Payload, Place, Purpose, Rail, RailError, RailInfo, Reach, Read, Registration,
    RemoteReads, Span, Time, ZeroCopy,
};

use super::delivery::deliver;
use super::network::{Bytes, Item, Network, PendingRead, RailId};
use super::{Plug, Shared};

pub(super) struct SimRail {
    network: Shared,
    id: RailId,
    /// None for the contact rail.
    plug: Option<Plug>,
}

impl SimRail {
    pub(super) fn new(network: &Shared, host: usize, plug: Option<Plug>) -> SimRail {
        let id = (host, plug.map(|plug| plug.cable));
        network.lock().listening.push(id);
        SimRail {
            network: network.clone(),
            id,
            plug,
        }
    }

    fn pulls(&self) -> bool {
        self.plug.is_some_and(|plug| plug.pulls)
    }

    fn ends(&self, network: &Network) -> Vec<usize> {
        network.open_ends[self.id.0]
            .iter()
            .copied()
            .filter(|&end| network.ends[end].rail == self.id)
            .collect()
    }

    fn end(&self, network: &Network, lane: LaneId) -> Option<usize> {
        network.open_ends[self.id.0]
            .iter()
            .copied()
            .find(|&end| network.ends[end].lane == Some(lane))
    }
}

/// The host and the cable of an advert, which is a socket address.
fn parse(advert: &[u8]) -> Option<(usize, usize)> {
    let IpAddr::V4(ip) = str::from_utf8(advert)
        .ok()?
        .parse::<SocketAddr>()
        .ok()?
        .ip()
    else {
        return None;
    };
    let [_, cable, high, low] = ip.octets();
    Some((usize::from(high) << 8 | usize::from(low), cable.into()))
}

fn number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_le_bytes)
}

impl Rail for SimRail {
    fn info(&self) -> RailInfo {
        let (host, cable) = (self.id.0, self.id.1.unwrap_or(0));
        let advert = format!("10.{cable}.{}.{}:1", host >> 8, host & 0xff).into_bytes();
        let mut info = RailInfo::new(
            format!("rail{cable}"),
            if self.pulls() { "pull" } else { "push" },
            advert,
        );
        info.max_payload = self.plug.map_or(info.max_payload, |plug| plug.max_payload);
        info
    }

    fn reach(&self, advert: &[u8]) -> Reach {
        let shares_cable =
            |plug: Plug| plug.hints && parse(advert).is_some_and(|(_, cable)| cable == plug.cable);
        if self.plug.is_some_and(shares_cable) {
            Reach::Likely
        } else {
            Reach::Possible
        }
    }

    fn connect(&mut self, lane: LaneId, advert: &[u8]) -> Result<Option<Vec<u8>>, RailError> {
        let network = &mut *self.network.lock();
        let exists = |&(host, cable): &(usize, usize)| {
            host < network.open_ends.len() && cable < network.cables.len()
        };
        let (host, cable) = parse(advert)
            .filter(exists)
            .ok_or(RailError::broken("no such host"))?;
        let callee = (host, self.id.1.map(|_| cable));
        let end = network.connection(self.id, callee, self.id.1.unwrap_or(cable));
        network.open(end, Some(lane));
        if self.pulls() {
            return Ok(Some((end as u64).to_le_bytes().into()));
        }
        if !network.listening.contains(&callee) {
            network.post(end ^ 1, Item::End(RailError::Refused));
        } else if network.ends[end].cable == cable {
            network.open(end ^ 1, None);
            network.post(end, Item::Call);
        }
        Ok(None)
    }

    fn accept(&mut self, lane: LaneId, offer: &[u8]) -> Result<Vec<u8>, RailError> {
        let network = &mut *self.network.lock();
        let end = number(offer).map_or(usize::MAX, |end| end as usize ^ 1);
        // A lane to another cable opens like any other, and carries nothing.
        if network.ends.get(end).is_some_and(|end| {
            end.rail == self.id && Some(end.cable) == self.id.1 && end.lane.is_none()
        }) {
            network.open(end, Some(lane));
        }
        Ok(Vec::new())
    }

    fn confirm(&mut self, _: LaneId, _: &[u8]) -> Result<(), RailError> {
        Ok(())
    }

    fn send(&mut self, lane: LaneId, header: &[u8], payload: Payload<'_>) {
        assert!(
            self.plug
                .is_none_or(|plug| payload.len() <= plug.max_payload),
            "a payload is longer than the rail allows"
        );
        let network = &mut *self.network.lock();
        let Some(end) = self.end(network, lane) else {
            return;
        };
        let (at, ends_at) = network.transmit(end, header.len() + payload.len(), network.now);
        let at = if payload.len() > network.longest_frames[network.ends[end].cable] {
            Time::NEVER
        } else {
            at
        };
        network.chunks.extend(payload.lent());
        let payload = payload
            .lent()
            .map_or_else(|| Bytes::Copied(payload.to_vec()), Bytes::Lent);
        network.post_at(
            end,
            at,
            Item::Frame {
                header: header.into(),
                payload,
                ends_at,
                place: None,
            },
        );
    }

    fn poll(&mut self, _: Time, events: &mut dyn Events) {
        let network = &mut *self.network.lock();
        if network.next_event(self.id.0) > network.now {
            return;
        }
        for end in self.ends(network) {
            if let Err(cause) = deliver(network, end, events) {
                network.close(end);
                events.failed(network.ends[end].lane.unwrap_or_default(), cause);
            }
        }
    }

    #[allow(unsafe_code)]
    fn zero_copy(&self) -> Option<ZeroCopy<Self>> {
        // SAFETY: `recall`, `deregister`, `close` and `drop` take the memory out of the network.
        Some(unsafe { ZeroCopy::promise() })
    }

    fn recall(&mut self, lane: LaneId, recalled: Span, purpose: Purpose) {
        let network = &mut *self.network.lock();
        let Some(end) = self.end(network, lane) else {
            return;
        };
        for (_, item) in &mut network.ends[end ^ 1].inbox {
            if let Item::Frame { payload, .. } = item
                && purpose == Purpose::Source
                && matches!(payload, Bytes::Lent(span) if span.overlaps(recalled))
            {
                *payload = Bytes::Copied(payload.get().into());
            }
        }
        if let Some((
            _,
            Item::Frame {
                place: Some(place), ..
            },
        )) = network.ends[end].inbox.front_mut()
            && purpose == Purpose::Destination
            && matches!(place, Place::Into(span) if span.overlaps(recalled))
        {
            *place = Place::Skip;
        }
    }

    fn close(&mut self, lane: LaneId) {
        let network = &mut *self.network.lock();
        if let Some(end) = self.end(network, lane) {
            network.close(end);
        }
    }

    fn check(&mut self, lane: LaneId, patience: Duration) -> Result<(), RailError> {
        let network = &*self.network.lock();
        let Some(end) = self.end(network, lane) else {
            return Ok(());
        };
        let since = network
            .muted_since(end)
            .into_iter()
            .chain(network.muted_since(end ^ 1))
            .min();
        match since {
            Some(since)
                if since + patience <= network.now && network.ends[end].last_sent >= since =>
            {
                Err(RailError::broken("the far host acknowledges nothing"))
            }
            _ => Ok(()),
        }
    }

    fn remote_reads(&mut self) -> Option<&mut dyn RemoteReads> {
        if self.pulls() { Some(self) } else { None }
    }
}

impl RemoteReads for SimRail {
    fn max_read(&self) -> usize {
        8 << 20
    }

    fn register(&mut self, memory: Span, _: Purpose) -> Result<Registration, RailError> {
        let network = &mut *self.network.lock();
        let locked: usize = network
            .registrations
            .values()
            .filter(|entry| entry.0 == self.id)
            .map(|entry| entry.1.len())
            .sum();
        if self
            .plug
            .is_some_and(|plug| locked + memory.len() > plug.memlock)
        {
            return Err(RailError::broken("too much memory is locked"));
        }
        network.last_handle += 1;
        network
            .registrations
            .insert(network.last_handle, (self.id, memory));
        Ok(Registration::new(
            network.last_handle,
            network.last_handle.to_le_bytes().into(),
        ))
    }

    fn deregister(&mut self, handle: u64) {
        assert!(
            self.network.lock().registrations.remove(&handle).is_some(),
            "a registration was undone twice"
        );
    }

    fn read(&mut self, lane: LaneId, read: Read<'_>) {
        let network = &mut *self.network.lock();
        let Some(end) = self.end(network, lane) else {
            return;
        };
        let (_, asked_at) = network.transmit(end, 0, network.now);
        let (_, at) = network.transmit(end ^ 1, read.into.len(), asked_at);
        let (key, offset) = (number(read.key).unwrap_or(0), read.offset as usize);
        network.ends[end].last_sent = network.now;
        network.ends[end].reads.push_back(PendingRead {
            at,
            into: read.into,
            handle: read.handle,
            key,
            offset,
        });
    }
}

impl Drop for SimRail {
    fn drop(&mut self) {
        let network = &mut *self.network.lock();
        network.listening.retain(|&rail| rail != self.id);
        network.registrations.retain(|_, entry| entry.0 != self.id);
        self.ends(network)
            .into_iter()
            .for_each(|end| network.close(end));
    }
}
