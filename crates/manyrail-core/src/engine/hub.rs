//! The state that all of an endpoint's peers share.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::matching::{Posted, Unexpected};
use super::pool::Pool;
use super::regions::Regions;
use super::routes::Routes;
use super::wire::{Profile, RailProfile};
use super::{Completion, Config, Event, Facts, Level, Notice};
use crate::{Address, Buffer, Error, LaneId, PeerId, Purpose, Span, Time};

/// The rail of contact lines, which carry handshakes and no data.
pub(super) const CONTACT: usize = 0;
pub(super) const MIRROR: usize = 1;
/// Rails from here on are the user's. Peers know them by their place counted from here.
pub(super) const FIRST_RAIL: usize = 2;

/// A call to a rail that is put off, because rails cannot be called from within their own events.
/// Chores are done in order, and before any completion is handed out.
pub(super) enum Chore {
    Greet(LaneId, Vec<u8>),
    Close(LaneId),
    Recall(LaneId, Span, Purpose),
    Deregister(u64),
}

pub(super) struct Hub {
    pub now: Time,
    /// Counts calls of `progress`.
    pub round: u64,
    pub address: Address,
    pub config: Config,
    pub closing: bool,
    /// By rail.
    pub facts: Vec<Facts>,
    pub routes: Routes,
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
            facts: Vec::new(),
            routes: Routes::default(),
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
        let describe = |rail: &Facts| RailProfile {
            name: rail.info.name.clone(),
            kind: rail.info.kind.clone(),
            role: rail.role,
            advert: rail.info.advert.clone(),
            max_payload: rail.info.max_payload as u32,
            host_only: rail.info.host_only,
        };
        Profile {
            address: self.address.as_bytes().to_vec(),
            host: self.config.host.clone(),
            named_rails: self.config.named_rails,
            rails: self.facts[FIRST_RAIL..].iter().map(describe).collect(),
        }
    }
}
