//! The operations that users call. Each ends in a completion, and none refuses at once unless it
//! returns a `Result`.

use super::hub::Hub;
use super::matching::{Landing, Waiting};
use super::peer::{Owner, Peer, Sink};
use super::peers::Peers;
use super::wire::{Label, Target};
use super::{ClaimId, Engine, ReceiveId};
use crate::{Access, Address, Buffer, Envelope, Error, Filter, Message, PeerId, Remote, Span};

const UNKNOWN_PEER: Error = Error::InvalidArgument("the peer is not one of this endpoint's");

impl Envelope {
    #[inline]
    fn label(&self) -> Label {
        Label {
            target: self.tag.map_or(Target::Untagged, Target::Tagged),
            data: self.data,
        }
    }
}

/// The peer, if it can take one more operation.
#[inline]
fn admitting<'a>(peers: &'a mut Peers, hub: &mut Hub, id: PeerId) -> Result<&'a mut Peer, Error> {
    let peer = peers.activate(id, hub).ok_or(UNKNOWN_PEER)?;
    peer.admit()?;
    Ok(peer)
}

impl Engine {
    /// The peer at `address`. Nothing is opened until there is traffic.
    pub fn peer(&mut self, address: &Address) -> PeerId {
        self.peers.insert(address)
    }

    /// A peer's address.
    pub fn address_of(&self, peer: PeerId) -> Option<Address> {
        self.peers.address(peer)
    }

    /// Sends a message.
    #[inline]
    pub fn send(&mut self, envelope: Envelope, buffer: Buffer, token: u64) {
        self.begin(envelope.to, buffer, token, |peer, hub, buffer| {
            peer.send(
                hub,
                envelope.label(),
                envelope.until,
                buffer,
                Owner::User(token),
            );
        });
    }

    /// Sends a copy of `bytes`, with no completion.
    #[inline]
    pub fn inject(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        let peer = admitting(&mut self.peers, &mut self.hub, envelope.to)?;
        peer.inject(&mut self.hub, envelope.label(), bytes);
        self.end_call();
        Ok(())
    }

    /// Writes to a peer's region. It completes on the peer's word.
    pub fn write(&mut self, to: Remote, data: Option<u64>, buffer: Buffer, token: u64) {
        self.begin(to.peer, buffer, token, |peer, hub, buffer| {
            peer.write(hub, to, data, buffer, token)
        });
    }

    /// Fills `buffer` from a peer's region.
    pub fn read(&mut self, from: Remote, buffer: Buffer, token: u64) {
        self.begin(from.peer, buffer, token, |peer, hub, buffer| {
            peer.read(hub, from, buffer, token)
        });
    }

    /// Starts an operation with a peer, or ends it at once with the reason why not.
    #[inline]
    fn begin(
        &mut self,
        with: PeerId,
        buffer: Buffer,
        token: u64,
        start: impl FnOnce(&mut Peer, &mut Hub, Buffer),
    ) {
        match admitting(&mut self.peers, &mut self.hub, with) {
            Ok(peer) => start(peer, &mut self.hub, buffer),
            Err(error) => self.hub.ended(token, buffer, Some(error)),
        }
        self.end_call();
    }

    /// Receives one message.
    #[inline]
    pub fn receive(&mut self, filter: Filter, buffer: Buffer, token: u64) -> ReceiveId {
        if let Some((id, _)) = self.hub.unexpected.find(&filter) {
            self.receive_claimed(id, buffer, token);
            return ReceiveId::default();
        }
        let id = self.hub.posted.push(filter, buffer, token, None);
        self.watch_source(filter, id);
        id
    }

    /// Receives messages into `buffer`, one after another, until less than `min_free` is left.
    pub fn receive_shared(
        &mut self,
        filter: Filter,
        buffer: Buffer,
        min_free: usize,
        token: u64,
    ) -> ReceiveId {
        let id = self.hub.posted.push(filter, buffer, token, Some(min_free));
        while self.hub.posted.is_listed(id)
            && let Some((claim, arrival)) = self.hub.unexpected.find(&filter)
            && let Some(landing) =
                self.hub
                    .posted
                    .land(id, arrival.message.len, &mut self.hub.completions)
            && let Some(waiting) = self.hub.unexpected.take(claim)
        {
            self.take_up(waiting, Sink::Receive(landing));
        }
        self.watch_source(filter, id);
        self.end_call();
        id
    }

    /// Sees to it that a directed receive ends if its peer does.
    #[inline]
    fn watch_source(&mut self, filter: Filter, id: ReceiveId) {
        let Some(source) = filter.source else { return };
        let error = match self.peers.activate(source, &mut self.hub) {
            Some(peer) => peer.await_message(&mut self.hub, &filter),
            None => Some(UNKNOWN_PEER),
        };
        if error.is_some() {
            self.hub.posted.end(id, error, &mut self.hub.completions);
        }
    }

    /// Cancels a receive. Returns false if it has met its message, and so will complete with it.
    pub fn cancel(&mut self, id: ReceiveId) -> bool {
        self.hub
            .posted
            .end(id, Some(Error::Cancelled), &mut self.hub.completions)
    }

    /// The message that a receive with `filter` would take now.
    pub fn peek(&mut self, filter: Filter) -> Option<Message> {
        self.hub
            .unexpected
            .find(&filter)
            .map(|(_, arrival)| arrival.message)
    }

    /// Like `peek`, and sets the message aside for `receive_claimed` or `discard`.
    pub fn claim(&mut self, filter: Filter) -> Option<(ClaimId, Message)> {
        let (id, arrival) = self.hub.unexpected.find(&filter)?;
        self.hub.unexpected.claim(id);
        Some((id, arrival.message))
    }

    /// Receives a claimed message.
    #[inline]
    pub fn receive_claimed(&mut self, id: ClaimId, buffer: Buffer, token: u64) {
        match self.hub.unexpected.take(id) {
            Some(waiting) => self.take_up(waiting, Sink::Receive(Landing::new(buffer, token))),
            None => self.hub.ended(
                token,
                buffer,
                Some(Error::InvalidArgument("no such message is claimed")),
            ),
        }
        self.end_call();
    }

    /// Drops a claimed message. Its send completes as if it had been received.
    pub fn discard(&mut self, id: ClaimId) {
        if let Some(waiting) = self.hub.unexpected.take(id) {
            self.take_up(waiting, Sink::Discard(Buffer::default()));
            self.end_call();
        }
    }

    #[inline]
    fn take_up(&mut self, waiting: Waiting, sink: Sink) {
        if let Some(peer) = self.peers.get(waiting.arrival.message.source) {
            peer.deliver_waiting(&mut self.hub, waiting, sink);
        }
    }

    /// Lets peers that know `key` read or write `buffer`.
    pub fn expose(&mut self, key: u64, buffer: Buffer, access: Access) -> Result<(), Error> {
        self.hub
            .regions
            .insert(key, buffer, access)
            .map_err(|_| Error::KeyInUse(key))
    }

    /// Closes a region. Transfers under way in it fail, and touch it no more.
    pub fn conceal(&mut self, key: u64) -> Option<Buffer> {
        let (buffer, users) = self.hub.regions.remove(key)?;
        for id in users {
            if let Some(peer) = self.peers.get(id) {
                peer.region_closed(&mut self.hub, key);
            }
        }
        self.end_call();
        Some(buffer)
    }

    /// Registers memory on every rail that has reads, so that transfers in it are spared the cost.
    pub fn pin(&mut self, memory: Span) -> Result<(), Error> {
        for index in (0..self.rails.len()).filter(|_| !memory.is_empty()) {
            if let Some(Err(cause)) = self.rails[index]
                .remote_reads()
                .map(|reads| reads.pin(memory))
            {
                let earlier = self.rails[..index]
                    .iter_mut()
                    .filter_map(|rail| rail.remote_reads());
                earlier.for_each(|reads| reads.unpin(memory));
                return Err(Error::Registration(format!(
                    "{}: {cause}",
                    self.hub.facts[index].info.name
                )));
            }
        }
        Ok(())
    }

    /// Undoes `pin`.
    pub fn unpin(&mut self, memory: Span) {
        self.rails
            .iter_mut()
            .filter_map(|rail| rail.remote_reads())
            .for_each(|reads| reads.unpin(memory));
    }

    #[inline]
    fn end_call(&mut self) {
        if self.settle() {
            self.flush();
        }
    }
}
