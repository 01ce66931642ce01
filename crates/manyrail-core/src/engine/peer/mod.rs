//! All that an endpoint keeps and does for one peer.
//!
//! | part | files |
//! | --- | --- |
//! | messages and RMA | `sending`, `receiving`, `rma` |
//! | ordered, exactly-once records | `records`, `outbox`, `inbox`, `credit` |
//! | large messages | `bulk`; `push` and `chunks`; `pull` and `keys` |
//! | frames on lanes | `pump` out, `frames` in, `acks` |
//! | meeting it | `contact`, `meeting` |
//! | opening lanes | `pairing`, `opening`, `answering` |
//! | keeping them | `lane`, `lanes`, `health`, `accounts` |
//! | losing it | `watch`, `parting` |

mod accounts;
mod acks;
mod answering;
mod bulk;
mod chunks;
mod contact;
mod credit;
mod frames;
mod health;
mod inbox;
mod keys;
mod lane;
mod lanes;
mod meeting;
mod opening;
mod outbox;
mod pairing;
mod parting;
mod pull;
mod pump;
mod push;
mod receiving;
mod records;
mod rma;
mod sending;
mod watch;

use std::cmp::Reverse;

use manyrail_stripe::LaneSet;
pub(super) use receiving::Sink;
pub(super) use sending::Owner;

use super::hub::{Hub, MIRROR};
use super::routes::Party;
use super::wire::{Profile, Seq};
use super::{Map, Rails};
use crate::{Address, Buffer, Error, PeerId, Time};

/// What a peer did wrong, in words that follow "the peer sent".
type Fault = &'static str;

pub(super) struct Peer {
    id: PeerId,
    address: Address,
    /// What it has told us of itself.
    profile: Option<Profile>,
    /// Why its operations fail, once they do.
    lost: Option<Error>,

    lanes: Vec<lane::Lane>,
    /// The lanes that new traffic may take, and the one among them for small messages.
    usable: LaneSet,
    home: usize,

    outbox: outbox::Outbox,
    inbox: inbox::Inbox,
    credit: credit::Credit,
    /// Sends and writes that wait for the peer, by the record that began them.
    sends: Map<Seq, sending::Outgoing>,
    /// Our reads that wait for a reply, with their tokens.
    reads: Map<Seq, (Buffer, u64)>,
    /// Announced messages that have been matched.
    receives: Map<Seq, receiving::Incoming>,
    /// How many of its messages wait for a receive.
    unexpected: usize,
    /// Keys that it has asked for.
    key_requests: Vec<(Seq, u8)>,
    pushing: bulk::Bulk,
    pulling: bulk::Bulk,
    burst: pump::Burst,

    contact: contact::Contact,
    opener: opening::Opener,
    offers: Vec<answering::Offer>,
    accounts: accounts::Accounts,
    watch: watch::Watch,
    parting: parting::Parting,

    /// When its timer fires next.
    due: Time,
    stirred: bool,
    needs_tending: bool,
}

impl Peer {
    #[cold]
    pub(super) fn new(id: PeerId, address: Address, hub: &mut Hub) -> Box<Peer> {
        let mut peer = Box::new(Peer {
            id,
            address,
            profile: None,
            lost: None,
            lanes: Vec::new(),
            usable: LaneSet::EMPTY,
            home: 0,
            outbox: Default::default(),
            inbox: Default::default(),
            credit: Default::default(),
            sends: Map::default(),
            reads: Map::default(),
            receives: Map::default(),
            unexpected: 0,
            key_requests: Vec::new(),
            pushing: Default::default(),
            pulling: Default::default(),
            burst: Default::default(),
            contact: Default::default(),
            opener: Default::default(),
            offers: Vec::new(),
            accounts: Default::default(),
            watch: Default::default(),
            parting: Default::default(),
            due: Time::NEVER,
            stirred: false,
            needs_tending: false,
        });
        if peer.is_ourselves(hub) {
            let lane = hub.open(MIRROR, Party::Lane(id));
            peer.add_lane(hub, lane, MIRROR, 0, 0);
        }
        peer
    }

    fn is_ourselves(&self, hub: &Hub) -> bool {
        self.address.id() == hub.address.id()
    }

    fn is_on_our_host(&self, hub: &Hub) -> bool {
        self.address.host() == hub.address.host()
    }

    /// The peer's host and contact port. Its id is a secret, and never shown.
    fn name(&self) -> String {
        match (&self.profile, self.address.contact_points().next()) {
            (Some(profile), _) => format!("{}:{}", profile.host, self.address.port()),
            (None, Some(point)) => point.to_string(),
            (None, None) => format!("localhost:{}", self.address.port()),
        }
    }

    /// Whether anything of ours waits for this peer.
    fn is_needed(&self, hub: &Hub) -> bool {
        !(self.outbox.is_empty()
            && self.sends.is_empty()
            && self.reads.is_empty()
            && self.receives.is_empty())
            || hub.posted.awaits(self.id)
    }

    /// Does all that time, or a change among the lanes, has made due.
    fn tend(&mut self, hub: &mut Hub, rails: &mut Rails) {
        if self.lost.is_none() && !self.is_ourselves(hub) {
            self.judge_lanes(hub, rails);
            self.open_lanes(hub, rails);
            self.keep_contact(hub, rails);
            self.judge_peer(hub);
        }
        self.tend_parting(hub);
        let acks = self
            .lanes
            .iter()
            .map(|lane| lane.ack_due)
            .filter(|&due| due > hub.now);
        self.tend_by(hub, acks.min().unwrap_or(Time::NEVER));
    }

    /// Has `pump` called before the engine returns.
    #[inline]
    fn stir(&mut self, hub: &mut Hub) {
        if !std::mem::replace(&mut self.stirred, true) {
            hub.stirred.push(self.id);
        }
    }

    /// Has `tend` called before the engine returns.
    pub(super) fn tend_now(&mut self, hub: &mut Hub) {
        self.needs_tending = true;
        self.stir(hub);
    }

    /// Has `tend` called at `time`, or before. Each call of `tend` asks anew for what it needs.
    #[inline]
    fn tend_by(&mut self, hub: &mut Hub, time: Time) {
        if time < self.due {
            self.due = time;
            hub.timers.push(Reverse((time, self.id)));
        }
    }

    pub(super) fn timer_fired(&mut self, hub: &mut Hub, time: Time) {
        if time == self.due {
            self.due = Time::NEVER;
            self.watch.discount(hub.now - time);
            self.tend_now(hub);
        }
    }
}
