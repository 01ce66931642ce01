//! The protocol engine: one endpoint's matching, ordering, striping and failover.
//!
//! This is the inside of the `manyrail` crate, and no promise to other users.
//!
//! A call changes state and *stirs* the peers that it concerns. Then the engine *settles*: each
//! stirred peer sends what it can, and calls to rails that had to be put off are made.

mod calls;
mod closing;
mod completion;
mod config;
mod hub;
mod intake;
mod matching;
mod mirror;
mod mount;
mod notice;
mod peer;
mod peers;
mod placement;
mod pool;
mod ranges;
mod regions;
mod routes;
mod strangers;
mod wire;

use std::cmp::Reverse;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use completion::{ClaimId, Completion, Event, ReceiveId};
pub use config::Config;
use hub::{Chore, FIRST_RAIL, Hub};
use intake::Intake;
use mount::Guarded;
pub use mount::{Facts, Mount};
pub use notice::{Level, Notice};
use peers::Peers;
pub use placement::{Placement, Placements};
pub use wire::{BadGreeting, MAX_RAILS, PREAMBLE, VERSION, identity, who};

use crate::{Address, RailStats, Stats, Time};

/// Seeded alike in every run, so that a simulation replays.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
type Rails = [Guarded];

/// How often a rail with no descriptor is polled.
const BLIND_POLL: Duration = Duration::from_millis(1);

/// One endpoint.
pub struct Engine {
    // First, so that rails let go of memory before its owners are dropped.
    rails: Vec<Guarded>,
    peers: Peers,
    hub: Hub,
    /// Whether the last round of polls left rails out.
    cut_short: bool,
}

impl Engine {
    /// An engine with no rails yet. `contact` listens at `address`, and its adverts are socket
    /// addresses as text.
    pub fn new(address: Address, config: Config, contact: Mount) -> Engine {
        let mut engine = Engine {
            rails: Vec::new(),
            peers: Peers::default(),
            hub: Hub::new(address, config),
            cut_short: false,
        };
        engine.mount(contact);
        engine.mount(Mount::new(mirror::Mirror::default()));
        engine
    }

    /// Adds a rail, before any traffic. The first is the home rail. An error names the limit broken.
    pub fn add_rail(&mut self, mut mount: Mount) -> Result<(), &'static str> {
        let (others, info) = (&self.hub.facts[FIRST_RAIL..], &mut mount.facts.info);
        if others.len() >= MAX_RAILS {
            return Err("an endpoint has at most 64 rails");
        }
        info.flaw().map_or(Ok(()), Err)?;
        // Counters and warnings know a rail by its name.
        while others.iter().any(|other| other.info.name == info.name) {
            info.name += &format!("#{}", others.len());
        }
        if mount.rail.has_reads_in_vain() {
            let text = format!(
                "{}: its remote reads are not used, since it gives no `zero_copy`",
                info.name
            );
            self.hub.tell(Level::Warn, text);
        }
        self.hub.config.eager_limit = self.hub.config.eager_limit.min(info.max_payload);
        self.mount(mount);
        Ok(())
    }

    fn mount(&mut self, mount: Mount) {
        self.hub.facts.push(mount.facts);
        self.rails.push(mount.rail);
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
        let busy = self.poll_rails();
        // After the poll, so that a stall of our own is not taken for a peer's.
        self.fire_timers();
        self.settle();
        self.flush();
        busy
    }

    #[inline]
    fn poll_rails(&mut self) -> bool {
        // A completion is not kept waiting for the other rails: they get their turn next time.
        let may_cut_short =
            !std::mem::take(&mut self.cut_short) && self.hub.next_timer() > self.hub.now;
        let mut intake = Intake {
            hub: &mut self.hub,
            peers: &mut self.peers,
            rail: 0,
            busy: false,
        };
        for rail in &mut self.rails {
            if may_cut_short && !intake.hub.completions.is_empty() {
                self.cut_short = true;
                break;
            }
            rail.poll(intake.hub.now, &mut intake);
            intake.rail += 1;
        }
        intake.busy
    }

    #[inline]
    fn fire_timers(&mut self) {
        while let Some(&Reverse((due, id))) = self.hub.timers.peek()
            && due <= self.hub.now
        {
            self.hub.timers.pop();
            if let Some(peer) = self.peers.get(id) {
                peer.timer_fired(&mut self.hub, due);
            }
        }
        self.hub.expire_strangers();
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

    /// The counters of every rail and lane.
    pub fn stats(&self) -> Stats {
        let describe = |rail: &Facts| RailStats {
            name: rail.info.name.clone(),
            kind: rail.info.kind.clone(),
            role: rail.role,
            wire: rail.wire.clone(),
            socket: rail.socket,
            ..RailStats::default()
        };
        let mut stats = Stats {
            rails: self.hub.facts[FIRST_RAIL..].iter().map(describe).collect(),
            lanes: Vec::new(),
        };
        self.peers
            .active()
            .for_each(|peer| peer.add_counters(&self.hub, &mut stats));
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
