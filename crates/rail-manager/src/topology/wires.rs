//! Which ports are views of one wire.

use std::collections::{HashMap, HashSet};

use super::Port;
use super::pci::{Address, MELLANOX};
use crate::Rate;

/// What identifies a wire.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Wire {
    /// The policy says so.
    Labelled(String),
    OnAdapter(Adapter, Connector),
    /// No evidence ties this port to another.
    Own(usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Adapter {
    /// Mellanox gives one GUID to all functions of a card, on however many PCIe links. Other makers
    /// leave it zero or repeat it across cards.
    Guid(u64),
    Slot(String),
}

/// A port's place on its adapter.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Connector {
    /// Counted from 0 across the adapter.
    Index(u8),
    Named(String),
    Function {
        function: u8,
        dev_port: u8,
    },
}

/// What the ports of a PCI function tell about it, for its other ports and its virtual functions.
#[derive(Default)]
struct Functions<'a> {
    guids: HashMap<Address, u64>,
    port_names: HashMap<(Address, u8), &'a str>,
    multi_port: HashSet<Address>,
}

/// Fills in [`Port::physical`], and gives all views of a wire one rate.
///
/// `carriers` holds, for each stacked port, the port that it rides on.
pub(super) fn label(ports: &mut [Port], carriers: &[Option<usize>]) {
    let wires = identify(ports, carriers);
    let mut first_view: HashMap<&Wire, usize> = HashMap::new();
    let mut overrides: HashMap<&Wire, Rate> = HashMap::new();
    let mut reported: HashMap<&Wire, Rate> = HashMap::new();
    for (index, (wire, port)) in wires.iter().zip(&*ports).enumerate() {
        first_view.entry(wire).or_insert(index);
        overrides.extend(port.rate_override.map(|rate| (wire, rate)));
        if let Some(rate) = port.rate {
            reported.entry(wire).or_insert(rate);
        }
    }
    for (index, wire) in wires.iter().enumerate() {
        ports[index].physical = match wire {
            Wire::Labelled(label) => label.clone(),
            _ => ports[first_view[wire]].name.clone(),
        };
        ports[index].rate = overrides
            .get(wire)
            .copied()
            .or(ports[index].rate)
            .or(reported.get(wire).copied());
    }
}

fn identify(ports: &[Port], carriers: &[Option<usize>]) -> Vec<Wire> {
    /// Twice the deepest stack of interfaces.
    const MAX_HOPS: usize = 16;
    let functions = Functions::gather(ports);
    let by_name: HashMap<&str, usize> = ports
        .iter()
        .enumerate()
        .map(|(index, port)| (&*port.name, index))
        .collect();
    let named = |name: &str| {
        by_name
            .get(name)
            .or_else(|| by_name.get(&*format!("{name}:1")))
            .copied()
    };

    // Each port either rides on another, or has a wire in its own right.
    let mut taken = HashSet::new();
    let steps: Vec<(Option<usize>, Wire)> = ports
        .iter()
        .enumerate()
        .map(|(index, port)| {
            let twin = port
                .rdma_port
                .as_deref()
                .and_then(named)
                .filter(|&twin| ports[twin].function.is_some());
            let next = match &port.wire_override {
                Some(label) => match named(label) {
                    Some(other) => Some(other),
                    None => return (None, Wire::Labelled(label.clone())),
                },
                None => twin.or(carriers[index]),
            };
            // Two interfaces that claim one place on a function have only failed to say theirs.
            let place = port
                .function
                .as_ref()
                .zip(port.interface())
                .filter(|_| next.is_none());
            let vague = place.is_some_and(|(function, interface)| {
                !taken.insert((
                    function.address,
                    interface.dev_port,
                    interface.phys_port_name.as_deref(),
                ))
            });
            (
                next,
                functions
                    .wire_of(port)
                    .filter(|_| !vague)
                    .unwrap_or(Wire::Own(index)),
            )
        })
        .collect();
    // Ports whose overrides name each other go round in a circle, of which the first port stands for all.
    let end = |start: usize| {
        let trail =
            std::iter::successors(Some(start), |&index| Some(steps[index].0.unwrap_or(index)));
        trail.skip(MAX_HOPS).take(MAX_HOPS).min().unwrap_or(start)
    };
    (0..ports.len())
        .map(|index| steps[end(index)].1.clone())
        .collect()
}

impl<'a> Functions<'a> {
    fn gather(ports: &'a [Port]) -> Self {
        let mut functions = Self::default();
        for (port, function) in ports
            .iter()
            .filter_map(|port| Some((port, port.function.as_ref()?)))
        {
            if let Some(rdma) = port.rdma() {
                if let Some(guid) = rdma
                    .sys_image_guid
                    .filter(|_| function.vendor == Some(MELLANOX))
                {
                    // A physical function's word wins over its virtual functions'.
                    let known = functions.guids.entry(function.owner()).or_insert(guid);
                    if function.physfn.is_none() {
                        *known = guid;
                    }
                }
                functions
                    .multi_port
                    .extend(rdma.multi_port.then_some(function.owner()));
            }
            let Some(interface) = port.interface().filter(|_| function.physfn.is_none()) else {
                continue;
            };
            // A name such as pf0vf1 is a representor's: a virtual function's end of the card's switch.
            if let Some(name) = interface
                .phys_port_name
                .as_deref()
                .filter(|name| !name.contains("pf"))
            {
                functions
                    .port_names
                    .entry((function.address, interface.dev_port))
                    .or_insert(name);
                functions
                    .port_names
                    .entry((function.address, 0))
                    .or_insert(name);
            }
        }
        functions
    }

    fn wire_of(&self, port: &Port) -> Option<Wire> {
        let function = port.function.as_ref()?;
        let owner = function.owner();
        let adapter = self
            .guids
            .get(&owner)
            .map_or_else(|| Adapter::Slot(owner.slot()), |&guid| Adapter::Guid(guid));
        let dev_port = match port.rdma() {
            Some(rdma) => rdma.number.saturating_sub(1),
            None => port.interface()?.dev_port,
        };
        let own_name = port
            .interface()
            .filter(|_| function.physfn.is_none())
            .and_then(|own| own.phys_port_name.as_deref());
        let name = own_name.or_else(|| self.port_names.get(&(owner, dev_port)).copied());
        // Mellanox counts names and functions alike, so a view with no name still finds its wire.
        let mellanox = function.vendor == Some(MELLANOX);
        let connector = match name {
            _ if self.multi_port.contains(&owner) => Connector::Index(dev_port),
            Some(name) => match name.strip_prefix('p').and_then(|index| index.parse().ok()) {
                Some(index) if mellanox => Connector::Index(index),
                _ => Connector::Named(name.into()),
            },
            None if mellanox && dev_port == 0 => Connector::Index(owner.function),
            None => Connector::Function {
                function: owner.function,
                dev_port,
            },
        };
        Some(Wire::OnAdapter(adapter, connector))
    }
}
