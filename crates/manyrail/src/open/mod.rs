//! From a policy to an engine with its rails open.

mod identity;
mod rails;

use std::io;
use std::net::IpAddr;
use std::time::Duration;

pub(crate) use identity::{host_name, random};
use manyrail_core::engine::{Config, Engine, Mount, Placement};
use manyrail_core::{Address, Rail};
use rail_manager::{Policy, Spread, Topology, Transport};

use crate::driver::{Driver, Handler};

const LINGER: Duration = Duration::from_secs(10);

/// Why an endpoint could not be opened. Each message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A setting is wrong, names a port that does not exist, or leaves no rail.
    #[error(transparent)]
    Plan(#[from] rail_manager::Error),
    /// No rail could be opened. The text has each one's reason.
    #[error("no rail could be opened: {0}")]
    NoRail(String),
    /// A rail that the program gave breaks a limit of [`RailInfo`](crate::rail::RailInfo).
    #[error("a rail cannot be used: {0}")]
    BadRail(String),
    /// The port for first contact could not be listened on.
    #[error("cannot listen for peers: {0}")]
    Listen(io::Error),
    /// The system refused a thread, a descriptor or random bytes.
    #[error("cannot start the endpoint: {0}")]
    System(io::Error),
}

/// Opens an [`Endpoint`](crate::Endpoint) in other than the usual way.
#[derive(Default)]
#[must_use]
pub struct Builder {
    policy: Option<Policy>,
    port: Option<u16>,
    own_rails: Vec<Mount>,
    unplanned: bool,
    contact_points: Option<Vec<IpAddr>>,
}

impl Builder {
    /// Goes by `policy`, in place of [`Policy::from_env`].
    pub fn policy(self, policy: Policy) -> Builder {
        Builder {
            policy: Some(policy),
            ..self
        }
    }

    /// Makes the endpoint a server on this TCP port, or with 0 on any: it tells its address to
    /// whoever calls there with [`lookup`](crate::lookup), and so anyone who can may send to it.
    pub fn listen(self, port: u16) -> Builder {
        Builder {
            port: Some(port),
            ..self
        }
    }

    /// Adds a rail of the caller's own, after the planned ones.
    pub fn rail(mut self, rail: impl Rail + 'static) -> Builder {
        self.own_rails.push(Mount::new(rail));
        self
    }

    /// Opens no rails but those given to [`rail`](Builder::rail).
    pub fn without_planned_rails(self) -> Builder {
        Builder {
            unplanned: true,
            ..self
        }
    }

    /// Where peers make first contact, in place of an address of each of this host's interfaces.
    /// A single point is also the only address that is listened on for it.
    pub fn contact_points(self, points: impl IntoIterator<Item = impl Into<IpAddr>>) -> Builder {
        Builder {
            contact_points: Some(points.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Opens the rails, and runs an engine on them whose completions go to `handler`.
    #[doc(hidden)]
    pub fn drive<H: Handler>(self, handler: H) -> Result<Driver<H>, OpenError> {
        let policy = self.policy.map_or_else(Policy::from_env, Ok)?;
        let transport = policy.transport().clone();
        let topology = Topology::discover()?;
        let ports = self
            .port
            .filter(|&port| port != 0)
            .map(|port| port..=port)
            .or(transport.tcp_ports.clone());
        let contact = rails::open_contact(self.contact_points.as_deref(), ports)
            .map_err(OpenError::Listen)?;

        let mut opened = if self.unplanned {
            rails::Opened::default()
        } else {
            rails::open_planned(&topology, policy)?
        };
        opened.add_own(self.own_rails);

        let mut config = configure(&transport);
        (config.named_rails, config.server) = (opened.named, self.port.is_some());
        let points = self
            .contact_points
            .unwrap_or_else(|| topology.contact_addresses());
        let id = random().map_err(OpenError::System)?;
        let address = Address::new(id, identity::host_key(), contact.port(), points);
        let mut engine = Engine::new(address, config, Mount::new(contact));
        opened.mount_on(&mut engine)?;
        let linger = transport.linger.unwrap_or(LINGER);
        Driver::start(engine, linger, handler).map_err(OpenError::System)
    }
}

fn configure(transport: &Transport) -> Config {
    let mut config = Config::default();
    config.host = host_name();
    config.peer_timeout = transport.peer_timeout.unwrap_or(config.peer_timeout);
    config.lane_timeout = transport.lane_timeout.unwrap_or(config.lane_timeout);
    if let Some(limit) = transport.eager_limit {
        config.eager_limit = usize::try_from(limit).unwrap_or(usize::MAX);
    }
    let placement = |spread| match spread {
        Spread::Fixed => Placement::Fixed,
        Spread::RoundRobin => Placement::RoundRobin,
        _ => Placement::Striping,
    };
    config.placements = transport
        .by_size
        .iter()
        .flatten()
        .map(|rule| (rule.up_to, placement(rule.spread)))
        .collect();
    config
}
