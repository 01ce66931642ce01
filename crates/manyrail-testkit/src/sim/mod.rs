//! Real engines on a network of queues, with a clock that jumps to the next event.
//!
//! The network is as unkind as the rules of a rail allow: lent memory is read at the last moment,
//! and placed payloads are written at the last moment, so that a late access shows.

mod delivery;
mod hostile;
mod memory;
mod network;
mod rail;

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use hostile::endure;
use manyrail_core::engine::{Completion, Config, Engine, Mount, Notice};
use manyrail_core::{Address, PeerId, Role, Span, Time};
pub use network::Cable;
use network::Network;
use rail::SimRail;

/// What a host has plugged into a cable.
#[derive(Clone, Copy, Debug)]
pub struct Plug {
    /// The cable's number.
    pub cable: usize,
    /// Whether the rail opens lanes by offers, and has remote reads, as verbs does.
    pub pulls: bool,
    /// What the rail is for.
    pub role: Role,
    /// The longest payload of a frame.
    pub max_payload: usize,
    /// How many bytes the rail can have registered.
    pub memlock: usize,
    /// Whether the rail can tell which adverts are of its own cable.
    pub hints: bool,
}

impl Plug {
    /// A rail like TCP's.
    pub fn pushing(cable: usize) -> Plug {
        Plug {
            cable,
            pulls: false,
            role: Role::Primary,
            max_payload: 1 << 20,
            memlock: usize::MAX,
            hints: true,
        }
    }

    /// A rail like verbs'.
    pub fn pulling(cable: usize) -> Plug {
        Plug {
            pulls: true,
            max_payload: 8 << 10,
            ..Plug::pushing(cable)
        }
    }
}

struct Host {
    engine: Option<Engine>,
    address: Address,
    stopped: bool,
    completions: Vec<Completion>,
    notices: Vec<Notice>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Network>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Hosts, and the cables between them. Each cable is a switch that every host has a port on.
pub struct Sim {
    hosts: Vec<Host>,
    network: Shared,
    /// Whether engines' notices are printed as they come.
    pub verbose: bool,
}

impl Sim {
    /// A network with no hosts yet.
    pub fn new(cables: impl IntoIterator<Item = Cable>) -> Sim {
        Sim {
            hosts: Vec::new(),
            verbose: false,
            network: Shared(Arc::new(Mutex::new(Network::new(
                cables.into_iter().collect(),
            )))),
        }
    }

    /// Starts an endpoint with these rails, and returns its host's number. It takes first contact
    /// on every cable. Its id rises or falls with `salt`.
    pub fn add_host(
        &mut self,
        plugs: impl IntoIterator<Item = Plug>,
        mut config: Config,
        salt: u8,
    ) -> usize {
        let host = self.hosts.len();
        let cables = self.network.lock().add_host();
        let points =
            (0..cables).map(|cable| IpAddr::from([10, cable as u8, (host >> 8) as u8, host as u8]));
        let id = (host as u128) << 8 | u128::from(salt);
        let address = Address::new(id.to_le_bytes(), host as u64, 1, points);
        config.host = format!("host{host}");
        let mut engine = Engine::new(
            address,
            config,
            Mount::new(SimRail::new(&self.network, host, None)),
        );
        for plug in plugs {
            let mut mount = Mount::new(SimRail::new(&self.network, host, Some(plug)));
            mount.facts.role = plug.role;
            engine.add_rail(mount).expect("the plug is a valid rail");
        }
        self.hosts.push(Host {
            engine: Some(engine),
            address,
            stopped: false,
            completions: Vec::new(),
            notices: Vec::new(),
        });
        host
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.network.lock().now - Time::ZERO
    }

    /// A host's engine, to call. Panics if the host was killed.
    pub fn engine(&mut self, host: usize) -> &mut Engine {
        let engine = self.hosts[host].engine.as_mut().expect("the host is alive");
        engine.set_time(self.network.lock().now);
        engine
    }

    /// What `host` calls `other`.
    pub fn peer(&mut self, host: usize, other: usize) -> PeerId {
        let address = self.hosts[other].address;
        self.engine(host).peer(&address)
    }

    /// Takes a host's completions.
    pub fn completions(&mut self, host: usize) -> Vec<Completion> {
        self.collect(host);
        std::mem::take(&mut self.hosts[host].completions)
    }

    /// All that a host has told its operator.
    pub fn notices(&mut self, host: usize) -> &[Notice] {
        self.collect(host);
        &self.hosts[host].notices
    }

    /// Changes a cable's rate, in bytes a second.
    pub fn shape(&mut self, cable: usize, rate: f64) {
        self.network.lock().cables[cable].rate = rate;
    }

    /// Stops, or starts again, the delivery of what `host` sends on `cable`. Nothing is reported.
    pub fn mute(&mut self, host: usize, cable: usize, muted: bool) {
        self.network.lock().mute(host, cable, muted);
    }

    /// Mutes every host on `cable`, or none.
    pub fn sever(&mut self, cable: usize, severed: bool) {
        (0..self.hosts.len()).for_each(|host| self.mute(host, cable, severed));
    }

    /// Has `cable` lose frames with a longer payload, as a wrong MTU does. Each stalls its connection.
    pub fn limit_frames(&mut self, cable: usize, longest: usize) {
        self.network.lock().longest_frames[cable] = longest;
    }

    /// Breaks every connection on `cable`, and tells both its ends.
    pub fn reset(&mut self, cable: usize) {
        self.network.lock().reset(cable);
    }

    /// Stops a host's process, or lets it go on. Its kernel and adapters still answer.
    pub fn stop(&mut self, host: usize, stopped: bool) {
        self.hosts[host].stopped = stopped;
    }

    /// Slips a frame into one of the connections that `host` has open, as if its engine had sent it.
    /// `cable` is that of a rail, or `None` for a contact line.
    pub fn forge(&mut self, host: usize, cable: Option<usize>, header: &[u8], payload: &[u8]) {
        self.network.lock().forge((host, cable), header, payload);
    }

    /// Ends a host's process at once.
    pub fn kill(&mut self, host: usize) {
        self.hosts[host].engine = None;
    }

    /// Takes the spans of senders' memory that have been pushed or pulled as chunks.
    pub fn chunks(&mut self) -> Vec<Span> {
        std::mem::take(&mut self.network.lock().chunks)
    }

    /// How many connections, and how many registrations, hosts hold.
    pub fn resources(&self) -> (usize, usize) {
        self.network.lock().resources()
    }

    /// Runs to the next event, if that is within `limit` of the start. If not, moves the clock to
    /// `limit` and returns false.
    pub fn step(&mut self, limit: Duration) -> bool {
        let limit = Time::ZERO + limit;
        let dues = self
            .hosts
            .iter_mut()
            .enumerate()
            .filter(|(_, host)| !host.stopped)
            .filter_map(|(index, host)| {
                let deadline = host.engine.as_mut()?.next_deadline();
                Some((deadline.min(self.network.lock().next_event(index)), index))
            });
        let next = dues.min().filter(|next| next.0 <= limit);
        self.network
            .lock()
            .advance(next.map_or(limit, |next| next.0));
        let Some((_, host)) = next else { return false };
        self.engine(host).progress();
        true
    }

    /// Runs for `span`.
    pub fn run_for(&mut self, span: Duration) {
        let limit = self.elapsed() + span;
        while self.step(limit) {}
    }

    /// Runs until `host` has `count` completions, and takes them. Panics if that takes an hour.
    pub fn complete(&mut self, host: usize, count: usize) -> Vec<Completion> {
        let limit = self.elapsed() + Duration::from_secs(3600);
        let mut completions = self.completions(host);
        while completions.len() < count {
            assert!(
                self.step(limit),
                "only {} of {count} operations completed",
                completions.len()
            );
            completions.append(&mut self.completions(host));
        }
        completions
    }

    fn collect(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Some(engine) = &mut host.engine else {
            return;
        };
        host.completions
            .extend(std::iter::from_fn(|| engine.next_completion()));
        while let Some(notice) = engine.next_notice() {
            if self.verbose {
                eprintln!(
                    "{:?} host{index}: {}",
                    self.network.lock().now - Time::ZERO,
                    notice.text
                );
            }
            host.notices.push(notice);
        }
    }
}
