//! From a policy to an engine with its rails open.

mod identity;
mod rails;

use std::io;
use std::net::IpAddr;
use std::time::Duration;

pub(crate) use identity::{host_name, random};
use manyrail_core::engine::{Config, Engine, Mount, Policy as Placement};
use manyrail_core::{Address, Rail};
use rail_manager::{Policy, Spread, Topology, Transport};
use tracing::Level;

use crate::{Endpoint, log};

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
    /// The port for first contact could not be listened on.
    #[error("cannot listen for peers: {0}")]
    Listen(io::Error),
    /// The system refused a thread, a descriptor or random bytes.
    #[error("cannot start the endpoint: {0}")]
    System(io::Error),
}

/// Opens an [`Endpoint`] in other than the usual way.
#[derive(Default)]
#[must_use]
pub struct Builder {
    policy: Option<Policy>,
    port: Option<u16>,
    own_rails: Vec<Box<dyn Rail>>,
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
        self.own_rails.push(Box::new(rail));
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

    /// Opens the endpoint. A rail that cannot be opened is reported, and the others go on.
    pub fn open(self) -> Result<Endpoint, OpenError> {
        Endpoint::start(self)
    }

    /// The engine, and how long its closing may linger.
    pub(crate) fn assemble(self) -> Result<(Engine, Duration), OpenError> {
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
        opened.named |= !self.own_rails.is_empty();
        for rail in self.own_rails {
            opened
                .reasons
                .push(format!("{} (given by the program)", rail.info().name));
            opened.rails.push((rail, Mount::default()));
        }
        if opened.rails.is_empty() {
            return Err(OpenError::NoRail(
                "none was planned, and none was given".into(),
            ));
        }
        opened
            .rails
            .sort_by_key(|(_, mount)| mount.role != manyrail_core::Role::Primary);

        let mut config = configure(&transport);
        (config.named_rails, config.server) = (opened.named, self.port.is_some());
        let points = self
            .contact_points
            .unwrap_or_else(|| topology.contact_addresses());
        let id = random().map_err(OpenError::System)?;
        let mut engine = Engine::new(
            Address::new(id, identity::host_key(), contact.port(), points),
            config,
            Box::new(contact),
        );
        for (rail, mount) in opened.rails {
            let name = rail.info().name;
            if let Err(error) = engine.add_rail(rail, mount) {
                log::tell_once(Level::WARN, &format!("rail {name} is not used: {error}"));
            }
        }
        log::tell_once(
            Level::INFO,
            &format!("rails: {}", opened.reasons.join("; ")),
        );
        Ok((engine, transport.linger.unwrap_or(LINGER)))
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
        Spread::Striping => Placement::Striping,
    };
    config.policies = transport
        .by_size
        .iter()
        .flatten()
        .map(|rule| (rule.up_to, placement(rule.spread)))
        .collect();
    config
}
