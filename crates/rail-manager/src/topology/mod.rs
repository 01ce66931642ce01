//! A machine's sockets and ports.

mod live;
mod pci;
mod port;

use std::net::IpAddr;

pub(crate) use port::is_link_local;
pub use port::{Class, Kind, PcieLink, Port, State};

use crate::{CpuSet, Error};

/// A machine's sockets and network ports.
#[derive(Clone, Debug)]
pub struct Topology {
    ports: Vec<Port>,
}

/// A processor package.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Socket {
    /// Its OS id. Ids may be sparse.
    pub id: u32,
    /// Its CPUs.
    pub cpus: CpuSet,
}

impl Topology {
    /// The running machine, as this network namespace sees it.
    pub fn discover() -> Result<Self, Error> {
        let mut ports = live::interfaces()?;
        ports.sort_by_cached_key(|port| crate::text::natural_key(&port.name));
        Ok(Self { ports })
    }

    /// Every port: RDMA first, then by name.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// Where other hosts may reach this one: an address of each interface that is up, best first.
    /// Loopback and link-local addresses are left out.
    pub fn contact_addresses(&self) -> Vec<IpAddr> {
        let up = self
            .ports
            .iter()
            .filter(|port| port.class == Class::Ip && port.state != State::Down);
        up.filter_map(|port| {
            port.addresses
                .iter()
                .map(|net| net.addr())
                .find(|&ip| !is_link_local(ip))
        })
        .collect()
    }
}
