//! The state that all of an endpoint's peers share.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use slotmap::SlotMap;

use super::matching::{Posted, Unexpected};
use super::pool::Pool;
use super::regions::Regions;
use super::wire::{Greeting, Profile, RailProfile};
use super::{Config, Mount};
use crate::{
    Address, Buffer, Completion, Error, Event, LaneId, PeerId, Purpose, RailInfo, Span, Time,
    Traffic,
};

/// The rail of contact lines, which carry handshakes and no data.
pub(super) const CONTACT: usize = 0;
pub(super) const MIRROR: usize = 1;
/// Rails from here on are the user's. Peers know them by their place counted from here.
pub(super) const FIRST_RAIL: usize = 2;

/// What the engine keeps about a rail.
pub(super) struct Port {
    pub info: RailInfo,
    pub mount: Mount,
    /// The longest read, if the rail has reads.
    pub max_read: Option<usize>,
    /// The traffic of lanes that have ended.
    pub past_traffic: Traffic,
    pub failures: u64,
    pub lost_last_lane: bool,
}

/// Whom a lane's events concern.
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

/// A call to a rail that is put off, because rails cannot be called from within their own events.
/// Chores are done in order, and before any completion is handed out.
pub(super) enum Chore {
    Greet(LaneId, Vec<u8>),
    Close(LaneId),
    Recall(LaneId, Span, Purpose),
    Deregister(u64),
}

/// How much a [`Notice`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Operations have failed, or accepted messages are lost.
    Error,
    /// The job goes on, with less than it should have.
    Warn,
    /// A lane came or went in the ordinary way.
    Debug,
}

/// Something to tell the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// How much it matters.
    pub level: Level,
    /// One line.
    pub text: String,
}

pub(super) struct Hub {
    pub now: Time,
    /// Counts calls of `progress`.
    pub round: u64,
    pub address: Address,
    pub config: Config,
    pub closing: bool,
    pub ports: Vec<Port>,
    pub routes: SlotMap<LaneId, Route>,
    /// Callers yet to prove themselves, oldest first, with their deadlines.
    pub strangers: VecDeque<(LaneId, Time)>,
    pub posted: Posted,
    pub unexpected: Unexpected,
    pub regions: Regions,
    pub pool: Pool,
    pub completions: VecDeque<Completion>,
    pub notices: VecDeque<Notice>,
    pub chores: VecDeque<(usize, Chore)>,
    /// Buffers of our own, kept until the chores have taken them back from the rails.
    pub spent: Vec<Buffer>,
    /// Peers that may have something to send.
    pub stirred: Vec<PeerId>,
    /// An entry counts only while its time is still the peer's `due`.
    pub timers: BinaryHeap<Reverse<(Time, PeerId)>>,
    /// Rails that hold frames, one bit each.
    pub unflushed: u128,
}

impl Hub {
    pub(super) fn new(address: Address, config: Config) -> Hub {
        Hub {
            now: Time::ZERO,
            round: 0,
            address,
            config,
            closing: false,
            ports: Vec::new(),
            routes: SlotMap::with_key(),
            strangers: VecDeque::new(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            regions: Regions::default(),
            pool: Pool::default(),
            completions: VecDeque::new(),
            notices: VecDeque::new(),
            chores: VecDeque::new(),
            spent: Vec::new(),
            stirred: Vec::new(),
            timers: BinaryHeap::new(),
            unflushed: 0,
        }
    }

    /// When a peer's timer, or a stranger's deadline, is next due.
    #[inline]
    pub(super) fn next_timer(&self) -> Time {
        let timer = self.timers.peek().map_or(Time::NEVER, |timer| timer.0.0);
        timer.min(
            self.strangers
                .front()
                .map_or(Time::NEVER, |stranger| stranger.1),
        )
    }

    pub(super) fn open(&mut self, rail: usize, party: Party) -> LaneId {
        self.routes.insert(Route { rail, party })
    }

    pub(super) fn reroute(&mut self, lane: LaneId, party: Party) {
        if let Some(route) = self.routes.get_mut(lane)
            && std::mem::replace(&mut route.party, party) == Party::Stranger
        {
            self.strangers.retain(|stranger| stranger.0 != lane);
        }
    }

    /// Ends a lane or line. Its further events are ignored.
    pub(super) fn close(&mut self, lane: LaneId) {
        let Some(route) = self.routes.remove(lane) else {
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

    pub(super) fn tell(&mut self, level: Level, text: String) {
        self.notices.push_back(Notice { level, text });
    }

    /// Completes a send, read or write.
    #[inline]
    pub(super) fn ended(&mut self, token: u64, buffer: Buffer, error: Option<Error>) {
        self.completions.push_back(Completion {
            token,
            event: Event::Ended,
            error,
            buffer,
        });
    }

    pub(super) fn profile(&self) -> Profile {
        let describe = |port: &Port| RailProfile {
            name: port.info.name.clone(),
            kind: port.info.kind.clone(),
            role: port.mount.role,
            advert: port.info.advert.clone(),
            max_payload: port.info.max_payload as u32,
            host_only: port.info.host_only,
        };
        Profile {
            address: self.address.as_bytes().to_vec(),
            host: self.config.host.clone(),
            named_rails: self.config.named_rails,
            rails: self.ports[FIRST_RAIL..].iter().map(describe).collect(),
        }
    }
}
