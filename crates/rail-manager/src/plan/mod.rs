//! From a topology, a policy and a process to the rails to open.

mod rail;

use ipnet::IpNet;
pub use rail::{IpTarget, PlannedRail, RdmaTarget, Skipped, Target};

use crate::policy::Selector;
use crate::{Class, Error, Policy, Port, Process, State, Topology, Warning};

/// The rails that a process should open, with a reason for every port taken or skipped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The rails, never none. The first is the home rail, which carries small messages.
    pub rails: Vec<PlannedRail>,
    /// Every other port.
    pub skipped: Vec<Skipped>,
    /// Where all rails are RDMA, the best IP ports, for reaching peers that have none.
    pub standby: Vec<PlannedRail>,
    /// Whether the user named rails one by one.
    pub named: bool,
    /// What the user should hear once, the policy's own warnings first.
    pub warnings: Vec<Warning>,
}

impl Plan {
    /// Plans the rails of `process` on `topology`.
    pub fn new(topology: &Topology, policy: &Policy, _process: &Process) -> Result<Self, Error> {
        let ports = topology.ports();
        let rail = |port: &Port, name: String, addresses, tcp_port, why: &str| PlannedRail {
            name,
            port: port.name.clone(),
            class: port.class,
            why: why.into(),
            physical: port.physical.clone(),
            socket: port.socket,
            cpus: port.cpus.clone(),
            rate: port.rate,
            target: Target::Ip(IpTarget {
                interface: port.name.clone(),
                addresses,
                tcp_port,
            }),
        };
        let mut rails = Vec::new();
        for item in &policy.include {
            let found = ports.iter().find_map(|port| match &item.selector {
                Selector::Name(name) if *name == port.name => Some(rail(
                    port,
                    name.clone(),
                    port.addresses.clone(),
                    None,
                    "named",
                )),
                Selector::Address { ip, tcp_port, .. } => {
                    let net = port
                        .addresses
                        .iter()
                        .find(|net| net.addr() == *ip || ip.is_loopback() && net.contains(ip))?;
                    let addresses = vec![IpNet::new(*ip, net.prefix_len()).ok()?];
                    Some(rail(
                        port,
                        format!("{}@{ip}", port.name),
                        addresses,
                        *tcp_port,
                        "named",
                    ))
                }
                _ => None,
            });
            rails.push(found.ok_or_else(|| Error::NoSuchPort {
                place: item.origin.place.clone(),
                problem: format!("no port is {}", item.text),
            })?);
        }
        let named = !rails.is_empty();
        for class in [Class::Ip, Class::Loopback] {
            if rails.is_empty() {
                let usable = ports.iter().filter(|port| {
                    port.class == class && port.state != State::Down && !port.addresses.is_empty()
                });
                rails.extend(
                    usable.map(|port| {
                        rail(port, port.name.clone(), port.addresses.clone(), None, "up")
                    }),
                );
            }
        }
        if rails.is_empty() {
            return Err(Error::NoRails {
                skipped: Vec::new(),
            });
        }
        Ok(Self {
            rails,
            skipped: Vec::new(),
            standby: Vec::new(),
            named,
            warnings: policy.warnings.clone(),
        })
    }
}
