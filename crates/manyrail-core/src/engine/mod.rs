//! The protocol engine: one endpoint's matching, ordering, striping and failover.
//!
//! This is the inside of the `manyrail` crate, and no promise to other users.
//!
//! A call changes state and *stirs* the peers that it concerns. Then the engine *settles*: each
//! stirred peer sends what it can, and calls to rails that had to be put off are made.

mod calls;
mod config;
mod hub;
mod intake;
mod matching;
mod mirror;
mod peer;
mod peers;
mod pool;
mod ranges;
mod regions;
mod strangers;
mod wire;

use std::cmp::Reverse;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use config::{Config, Mount, Role};
use hub::{Chore, FIRST_RAIL, Hub, Port};
pub use hub::{Level, Notice};
use intake::Intake;
pub use manyrail_stripe::{Policy, SizePolicies};
use peers::Peers;
pub use wire::{BadGreeting, PREAMBLE, VERSION, identity, who};

pub use crate::operation::{ClaimId, Completion, Event, ReceiveId};
use crate::{Address, Error, LinkState, MAX_PAYLOAD, MIN_PAYLOAD, Rail, RailStats, Stats, Time};

/// Seeded alike in every run, so that a simulation replays.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
type Rails = [Box<dyn Rail>];

/// How often a rail with no descriptor is polled.
const BLIND_POLL: Duration = Duration::from_millis(1);

/// One endpoint.
pub struct Engine {
    // First, so that rails let go of memory before its owners are dropped.
    rails: Vec<Box<dyn Rail>>,
    peers: Peers,
    hub: Hub,
    /// Whether the last round of polls left rails out.
    cut_short: bool,
}

impl Engine {
    /// An engine with no rails yet. `contact` listens at `address`, and its adverts are socket
    /// addresses as text.
    pub fn new(address: Address, config: Config, contact: Box<dyn Rail>) -> Engine {
        let mut engine = Engine {
            rails: Vec::new(),
            peers: Peers::default(),
            hub: Hub::new(address, config),
            cut_short: false,
        };
        engine.mount(contact, Mount::default());
        engine.mount(Box::new(mirror::Mirror::default()), Mount::default());
        engine
    }

    /// Adds a rail, before any traffic. The first is the home rail.
    pub fn add_rail(&mut self, rail: Box<dyn Rail>, mount: Mount) -> Result<(), Error> {
        let info = rail.info();
        if self.rails.len() - FIRST_RAIL >= wire::MAX_RAILS {
            return Err(Error::InvalidArgument("an endpoint has at most 64 rails"));
        }
        if !(MIN_PAYLOAD..=MAX_PAYLOAD).contains(&info.max_payload) {
            return Err(Error::InvalidArgument(
                "a rail's max_payload must be from 1 KiB to 1 MiB",
            ));
        }
        if info.advert.len() > 512 || info.name.len() + info.kind.len() > 256 {
            return Err(Error::InvalidArgument(
                "a rail's advert has at most 512 bytes, its name and kind 256",
            ));
        }
        self.hub.config.eager_limit = self.hub.config.eager_limit.min(info.max_payload);
        self.mount(rail, mount);
        Ok(())
    }

    fn mount(&mut self, mut rail: Box<dyn Rail>, mount: Mount) {
        self.hub.ports.push(Port {
            info: rail.info(),
            mount,
            max_read: rail.remote_reads().map(|reads| reads.max_read()),
            past_traffic: Default::default(),
            failures: 0,
            lost_last_lane: false,
        });
        self.rails.push(rail);
    }

    /// Our own address.
    pub fn address(&self) -> Address {
        self.hub.address
    }

    /// Tells the time, which later calls go by.
    #[inline]
    pub fn set_time(&mut self, now: Time) {
        self.hub.now = self.hub.now.max(now);
    }

    /// Polls the rails, and does all that is due. Returns whether any frame or read came in.
    pub fn progress(&mut self) -> bool {
        self.hub.round += 1;
        self.flush();
        let mut intake = Intake {
            hub: &mut self.hub,
            peers: &mut self.peers,
            rail: 0,
            busy: false,
        };
        // A completion is not kept waiting for the other rails: they get their turn next time.
        let may_cut_short =
            !std::mem::take(&mut self.cut_short) && intake.hub.next_timer() > intake.hub.now;
        for rail in &mut self.rails {
            if may_cut_short && !intake.hub.completions.is_empty() {
                self.cut_short = true;
                break;
            }
            rail.poll(intake.hub.now, &mut intake);
            intake.rail += 1;
        }
        let busy = intake.busy;
        // After the poll, so that a stall of our own is not taken for a peer's.
        while let Some(&Reverse((due, id))) = self
            .hub
            .timers
            .peek()
            .filter(|timer| timer.0.0 <= self.hub.now)
        {
            self.hub.timers.pop();
            if let Some(peer) = self.peers.get(id) {
                peer.timer_fired(&mut self.hub, due);
            }
        }
        self.hub.expire_strangers();
        self.settle();
        self.flush();
        busy
    }

    /// The oldest completion that has not been handed out.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.hub.completions.pop_front()
    }

    /// The oldest notice that has not been handed out.
    #[inline]
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.hub.notices.pop_front()
    }

    /// The descriptors to sleep on. They never change.
    pub fn wait_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rails.iter().filter_map(|rail| rail.wait_fd())
    }

    /// Prepares for a sleep on [`wait_fds`](Engine::wait_fds), and returns how long it may last.
    pub fn arm(&mut self) -> Duration {
        let mut sleep = self.next_deadline() - self.hub.now;
        for (index, rail) in self.rails.iter_mut().enumerate() {
            let blind = index != hub::MIRROR && rail.wait_fd().is_none();
            sleep = sleep
                .min(rail.arm())
                .min(if blind { BLIND_POLL } else { Duration::MAX });
        }
        sleep
    }

    /// When `progress` is next needed, if the rails bring nothing before.
    pub fn next_deadline(&mut self) -> Time {
        if self.cut_short || self.hub.unflushed != 0 || self.rails[hub::MIRROR].arm().is_zero() {
            return self.hub.now;
        }
        self.hub.next_timer()
    }

    /// Begins to close: each peer is told, once what we owe it has arrived.
    pub fn begin_close(&mut self) {
        self.hub.closing = true;
        self.peers
            .for_each_active(|peer| peer.tend_now(&mut self.hub));
        self.settle();
        self.flush();
    }

    /// Whether a message whose send has completed is not yet known to have arrived.
    pub fn has_undelivered_messages(&self) -> bool {
        self.peers
            .active()
            .any(|peer| peer.has_undelivered_messages())
    }

    /// Whether closing has nothing more to wait for.
    pub fn has_taken_leave(&self) -> bool {
        self.peers
            .active()
            .all(|peer| peer.has_taken_leave(&self.hub))
    }

    /// Closes every rail, and completes every operation that is left as cancelled.
    pub fn abort(&mut self) {
        self.hub.closing = true;
        self.peers
            .for_each_active(|peer| peer.abandon(&mut self.hub));
        self.hub
            .posted
            .end_all(|_| true, &Error::Cancelled, &mut self.hub.completions);
        self.settle();
        // The ports are let go now, though the engine may be kept for its completions.
        self.rails.fill_with(|| Box::new(mirror::Mirror::default()));
    }

    /// The counters of every rail and lane.
    pub fn stats(&self) -> Stats {
        let describe = |port: &Port| RailStats {
            name: port.info.name.clone(),
            kind: port.info.kind.clone(),
            role: port.mount.role,
            wire: port.mount.wire.clone(),
            socket: port.mount.socket,
            state: if port.lost_last_lane {
                LinkState::Down
            } else {
                LinkState::Idle
            },
            rate: None,
            backlog: 0,
            failures: port.failures,
            traffic: port.past_traffic,
        };
        let mut stats = Stats {
            rails: self.hub.ports[FIRST_RAIL..].iter().map(describe).collect(),
            lanes: Vec::new(),
        };
        for (rail, lane) in self
            .peers
            .active()
            .flat_map(|peer| peer.lane_stats(&self.hub))
        {
            let rail = &mut stats.rails[rail - FIRST_RAIL];
            rail.state = rail.state.min(lane.state);
            rail.rate = rail.rate.into_iter().chain(lane.rate).reduce(f64::max);
            rail.backlog += lane.backlog;
            rail.traffic += lane.traffic;
            stats.lanes.push(lane);
        }
        stats
    }

    /// Lets stirred peers send, and does the chores. Returns whether the rails should be flushed
    /// now; if not, what they hold follows closely on other frames, and may share a write.
    #[inline]
    fn settle(&mut self) -> bool {
        let mut pressing = false;
        loop {
            while let Some((rail, chore)) = self.hub.chores.pop_front() {
                self.do_chore(rail, chore);
            }
            let Some(id) = self.hub.stirred.pop() else {
                break;
            };
            if let Some(peer) = self.peers.get(id) {
                pressing |= peer.pump(&mut self.hub, &mut self.rails);
            }
        }
        self.hub.spent.clear();
        pressing
    }

    fn do_chore(&mut self, rail: usize, chore: Chore) {
        let rail = &mut self.rails[rail];
        match chore {
            Chore::Greet(lane, greeting) => {
                rail.send(lane, &PREAMBLE, greeting.as_slice().into());
                rail.flush();
            }
            Chore::Close(lane) => rail.close(lane),
            Chore::Recall(lane, memory, purpose) => rail.recall(lane, memory, purpose),
            Chore::Deregister(handle) => {
                if let Some(reads) = rail.remote_reads() {
                    reads.deregister(handle);
                }
            }
        }
    }

    #[inline]
    fn flush(&mut self) {
        while self.hub.unflushed != 0 {
            self.rails[self.hub.unflushed.trailing_zeros() as usize].flush();
            self.hub.unflushed &= self.hub.unflushed - 1;
        }
    }
}
