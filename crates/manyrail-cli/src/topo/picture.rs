//! What both pictures show: sockets, their PCIe links, the ports on those, and the wires.

use std::collections::HashMap;

use rail_manager::{Class, Kind, PcieLink, Plan, Port, Process, Rate, State, Topology};

use crate::output::counted;
use crate::plan::describe_ceiling;

pub(super) struct Picture<'a> {
    pub(super) title: String,
    pub(super) places: Vec<Place<'a>>,
    pub(super) wires: Vec<Wire>,
    /// Whom the plan is for, and its ceiling.
    pub(super) caption: Vec<String>,
}

/// A socket, or the ports that have none.
pub(super) struct Place<'a> {
    pub(super) name: String,
    pub(super) cpus: Option<String>,
    /// Whether the process runs here.
    pub(super) own: bool,
    pub(super) cards: Vec<Card<'a>>,
}

/// The ports behind one PCIe link, or behind none.
pub(super) struct Card<'a> {
    pub(super) link: Option<&'a PcieLink>,
    pub(super) rows: Vec<Row<'a>>,
}

pub(super) struct Row<'a> {
    pub(super) port: &'a Port,
    /// Its network, its interfaces or address, its NUMA node and any trouble.
    pub(super) facts: String,
    pub(super) role: Role,
    /// An index into the picture's wires.
    pub(super) wire: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Home,
    Rail,
    Unused,
    Down,
}

pub(super) struct Wire {
    pub(super) name: String,
    pub(super) rate: Option<Rate>,
}

impl Role {
    pub(super) fn is_planned(self) -> bool {
        matches!(self, Self::Home | Self::Rail)
    }
}

impl<'a> Picture<'a> {
    pub(super) fn new(topology: &'a Topology, process: &Process, plan: Option<&Plan>) -> Self {
        let role = |port: &Port| match plan
            .and_then(|plan| plan.rails.iter().position(|rail| rail.port == port.name))
        {
            Some(0) => Role::Home,
            Some(_) => Role::Rail,
            None if port.state == State::Down => Role::Down,
            None => Role::Unused,
        };
        let of_interest = |port: &&Port| {
            port.class != Class::Loopback || role(port) != Role::Unused || plan.is_none()
        };
        // An RDMA port's interface is named on the port's row, unless it is a rail itself.
        let (folded, shown): (Vec<&Port>, Vec<&Port>) = topology
            .ports()
            .iter()
            .filter(of_interest)
            .partition(|port| port.rdma_port.is_some() && !role(port).is_planned());

        let mut places: Vec<Place> = Vec::new();
        for socket in topology.sockets().iter().map(Some).chain([None]) {
            let here: Vec<&Port> = shown
                .iter()
                .copied()
                .filter(|port| port.socket == socket.map(|socket| socket.id))
                .collect();
            let several_nodes = here.iter().filter_map(|port| port.numa).min()
                != here.iter().filter_map(|port| port.numa).max();
            let mut cards: Vec<Card> = Vec::new();
            for port in here {
                let row = Row {
                    port,
                    facts: facts(port, &folded, several_nodes),
                    role: role(port),
                    wire: 0,
                };
                let link = port.link.as_ref();
                match cards
                    .iter_mut()
                    .find(|card| card.link.map(|link| &link.name) == link.map(|link| &link.name))
                {
                    Some(card) => card.rows.push(row),
                    None => cards.push(Card {
                        link,
                        rows: vec![row],
                    }),
                }
            }
            cards.sort_by_key(|card| card.link.is_none());
            if socket.is_some() || !cards.is_empty() {
                places.push(Place {
                    name: socket.map_or("socket unknown".into(), |socket| {
                        format!("socket {}", socket.id)
                    }),
                    cpus: socket.map(|socket| format!("CPUs {}", socket.cpus)),
                    own: socket.is_some_and(|socket| {
                        process
                            .cpus
                            .as_ref()
                            .is_none_or(|cpus| cpus.intersects(&socket.cpus))
                    }),
                    cards,
                });
            }
        }

        let wires = number_wires(&mut places, topology);
        let counts = [
            (topology.sockets().len(), "socket"),
            (shown.len(), "port"),
            (wires.len(), "wire"),
        ];
        let counts = counts.map(|(count, noun)| counted(count, noun)).join(", ");
        let binding = process
            .cpus
            .as_ref()
            .map_or("any CPU".into(), |cpus| format!("CPUs {cpus}"));
        let caption = |plan: &Plan| {
            vec![
                format!("Planned for a process on {binding}"),
                format!("Ceiling: {}", describe_ceiling(&plan.ceiling)),
            ]
        };
        Self {
            title: topology
                .host_name()
                .map_or(counts.clone(), |host| format!("{host}: {counts}")),
            places,
            wires,
            caption: plan.map(caption).unwrap_or_default(),
        }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &Row<'a>> {
        self.places
            .iter()
            .flat_map(|place| &place.cards)
            .flat_map(|card| &card.rows)
    }
}

fn facts(port: &Port, folded: &[&Port], with_numa: bool) -> String {
    let mut facts = vec![port.class.to_string()];
    match port.kind() {
        Kind::Rdma => facts.extend(
            folded
                .iter()
                .filter(|other| other.rdma_port.as_ref() == Some(&port.name))
                .map(|other| other.name.clone()),
        ),
        _ => facts.extend(port.addresses.first().map(ToString::to_string)),
    }
    facts.extend(
        port.numa
            .filter(|_| with_numa)
            .map(|node| format!("NUMA {node}")),
    );
    facts.extend((port.state == State::Down).then(|| "down".into()));
    facts.join(", ")
}

/// Letters the wires from the top down. One that the policy named keeps its name.
fn number_wires(places: &mut [Place], topology: &Topology) -> Vec<Wire> {
    let mut wires = Vec::new();
    let mut numbers: HashMap<&str, usize> = HashMap::new();
    for row in places
        .iter_mut()
        .flat_map(|place| &mut place.cards)
        .flat_map(|card| &mut card.rows)
    {
        let physical = &row.port.physical;
        row.wire = *numbers.entry(physical).or_insert_with(|| {
            let from_policy = topology.ports().iter().all(|port| port.name != *physical);
            let name = if from_policy {
                physical.clone()
            } else {
                letters(wires.len())
            };
            wires.push(Wire {
                name: format!("wire {name}"),
                rate: row.port.rate,
            });
            wires.len() - 1
        });
    }
    wires
}

/// A to Z, then AA.
fn letters(number: usize) -> String {
    let head = (number / 26)
        .checked_sub(1)
        .map(letters)
        .unwrap_or_default();
    format!("{head}{}", char::from(b'A' + (number % 26) as u8))
}
