//! The most that a set of ports can carry, given the wires and PCIe links that they share.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::text::listed;
use crate::{Port, Rate};

/// The most that a plan's rails can carry together, each way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ceiling {
    /// The rate, unless nothing is known of any rail's.
    pub rate: Option<Rate>,
    /// Whether some wire's rate is unknown, and was guessed.
    pub guessed: bool,
    /// The wires and PCIe links that set it.
    pub why: String,
}

/// Wires and links as the nodes of a graph, in which each port joins its wire to its link.
pub(super) struct Network<'a> {
    ports: &'a [Port],
    /// Each port's wire and link.
    ends: Vec<(usize, usize)>,
    nodes: Vec<Node>,
}

struct Node {
    /// In bits a second.
    capacity: u128,
    /// The same for all nodes that ports connect.
    cluster: usize,
}

/// A maximum flow, and the nodes that limit it.
struct Flow {
    total: u128,
    /// The wires with room left, and all nodes to which their traffic could be moved.
    slack: BTreeMap<usize, Option<usize>>,
}

const UNLIMITED: u128 = u64::MAX as u128 * 1024;

impl<'a> Network<'a> {
    pub(super) fn new(ports: &'a [Port]) -> Self {
        let mut ids: HashMap<(bool, &str), usize> = HashMap::new();
        let mut id = |is_link, name| {
            let next = ids.len();
            *ids.entry((is_link, name)).or_insert(next)
        };
        let link_name = |port: &'a Port| {
            port.link
                .as_ref()
                .map_or(&*port.physical, |link| &link.name)
        };
        let ends: Vec<_> = ports
            .iter()
            .map(|port| (id(false, &*port.physical), id(true, link_name(port))))
            .collect();

        let mut known: Vec<Option<Rate>> = vec![None; ids.len()];
        let mut widest: HashMap<_, Option<Rate>> = HashMap::new();
        for (port, &(wire, link)) in ports.iter().zip(&ends) {
            let link_rate = port.link.as_ref().and_then(|link| link.rate);
            known[wire] = known[wire].max(port.rate.or(link_rate));
            known[link] = known[link].max(link_rate);
            let best = widest.entry(port.class).or_default();
            *best = port.width().max(*best);
        }
        let mut nodes: Vec<Node> = (0..known.len())
            .map(|cluster| Node {
                capacity: UNLIMITED,
                cluster,
            })
            .collect();
        for (port, &(wire, link)) in ports.iter().zip(&ends).rev() {
            // A wire of which nothing is known counts as equal to the best of its class.
            nodes[wire].capacity = known[wire]
                .or(widest[&port.class])
                .map_or(1, |rate| rate.bits_per_second().into());
            nodes[link].capacity =
                known[link].map_or(UNLIMITED, |rate| rate.bits_per_second().into());
            let (from, to) = (nodes[link].cluster, nodes[wire].cluster);
            if from != to {
                nodes
                    .iter_mut()
                    .filter(|node| node.cluster == from)
                    .for_each(|node| node.cluster = to);
            }
        }
        Self { ports, ends, nodes }
    }

    /// A number for a port's wire. Wires are numbered in the order of their first views.
    pub(super) fn wire(&self, port: usize) -> usize {
        self.ends[port].0
    }

    /// Equal for ports that are interchangeable: one wire, through one link.
    pub(super) fn path(&self, port: usize) -> (usize, usize) {
        self.ends[port]
    }

    /// Ports of different clusters have no bearing on each other.
    pub(super) fn cluster(&self, port: usize) -> usize {
        self.nodes[self.wire(port)].cluster
    }

    pub(super) fn capacity(&self, ports: &[usize]) -> u128 {
        self.flow(ports).total
    }

    /// How much `port` would add to `chosen`.
    pub(super) fn gain(&self, chosen: &[usize], port: usize) -> u128 {
        let mut related: Vec<usize> = chosen
            .iter()
            .copied()
            .filter(|&other| self.cluster(other) == self.cluster(port))
            .collect();
        let before = self.capacity(&related);
        related.push(port);
        self.capacity(&related) - before
    }

    pub(super) fn ceiling(&self, ports: &[usize]) -> Ceiling {
        let flow = self.flow(ports);
        let mut wires: BTreeMap<usize, &str> = BTreeMap::new();
        let mut links: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
        for &port in ports {
            let (wire, link) = self.ends[port];
            if !flow.slack.contains_key(&wire) {
                wires.entry(wire).or_insert(&self.ports[port].name);
            } else if flow.slack.contains_key(&link) {
                links.entry(link).or_default().push(&self.ports[port].name);
            }
        }
        let (alone, shared): (Vec<_>, Vec<_>) =
            links.into_values().partition(|names| names.len() == 1);
        let mut limits: Vec<String> = shared
            .iter()
            .map(|names| format!("the PCIe link of {}", listed(names)))
            .collect();
        for (what, names) in [
            ("PCIe link", alone.concat()),
            ("wire", wires.into_values().collect()),
        ] {
            let plural = if names.len() > 1 { "s" } else { "" };
            limits.extend(
                (!names.is_empty()).then(|| format!("the {what}{plural} of {}", listed(&names))),
            );
        }
        let mut why = format!("set by {}", limits.join(", and "));

        let any = |test: fn(&Port) -> bool| ports.iter().any(|&port| test(&self.ports[port]));
        let guessed = any(|port| port.rate.is_none());
        if any(|port| port.width().is_none()) {
            why += "; a guess: wires of unknown rate count as equal";
        } else if guessed {
            why += "; a guess: a wire of unknown rate counts as wide as its PCIe link";
        }
        let rate = any(|port| port.width().is_some())
            .then(|| Rate::from_bits_per_second(flow.total.try_into().unwrap_or(u64::MAX)));
        Ceiling { rate, guessed, why }
    }

    /// Edmonds and Karp's method, from the wires to the links.
    fn flow(&self, ports: &[usize]) -> Flow {
        let edges: Vec<(usize, usize)> = ports.iter().map(|&port| self.ends[port]).collect();
        let mut touching: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (edge, &(wire, link)) in edges.iter().enumerate() {
            touching.entry(wire).or_default().push(edge);
            touching.entry(link).or_default().push(edge);
        }
        let mut room: BTreeMap<usize, u128> = touching
            .keys()
            .map(|&node| (node, self.nodes[node].capacity))
            .collect();
        let mut carried = vec![0; edges.len()];
        // Most of the flow needs no search.
        for (edge, (wire, link)) in edges.iter().enumerate() {
            carried[edge] = room[wire].min(room[link]);
            room.extend([
                (*wire, room[wire] - carried[edge]),
                (*link, room[link] - carried[edge]),
            ]);
        }
        loop {
            // The edge by which each node was reached from a wire with room.
            let mut reached: BTreeMap<usize, Option<usize>> = edges
                .iter()
                .filter(|(wire, _)| room[wire] > 0)
                .map(|&(wire, _)| (wire, None))
                .collect();
            let mut queue: VecDeque<usize> = reached.keys().copied().collect();
            let mut outlet = None;
            while let Some(node) = queue.pop_front().filter(|_| outlet.is_none()) {
                for &edge in &touching[&node] {
                    let (wire, link) = edges[edge];
                    let next = if node == wire { link } else { wire };
                    if (node == wire || carried[edge] > 0) && !reached.contains_key(&next) {
                        reached.insert(next, Some(edge));
                        queue.push_back(next);
                        outlet = outlet.or((next == link && room[&link] > 0).then_some(link));
                    }
                }
            }
            let Some(outlet) = outlet else {
                return Flow {
                    total: carried.iter().sum(),
                    slack: reached,
                };
            };

            let (mut path, mut inlet) = (Vec::new(), outlet);
            while let Some(edge) = reached[&inlet] {
                let forwards = inlet == edges[edge].1;
                path.push((edge, forwards));
                inlet = if forwards {
                    edges[edge].0
                } else {
                    edges[edge].1
                };
            }
            let undone = path
                .iter()
                .filter(|(_, forwards)| !forwards)
                .map(|&(edge, _)| carried[edge]);
            let amount = undone.fold(room[&inlet].min(room[&outlet]), u128::min);
            for (edge, forwards) in path {
                carried[edge] = if forwards {
                    carried[edge] + amount
                } else {
                    carried[edge] - amount
                };
            }
            room.extend([
                (inlet, room[&inlet] - amount),
                (outlet, room[&outlet] - amount),
            ]);
        }
    }
}
