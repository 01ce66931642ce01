//! Sockets and NUMA nodes, and how far a port is from a process.

use std::collections::BTreeMap;

use super::Port;
use crate::CpuSet;

/// A processor package.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Socket {
    /// Its OS id. Ids may be sparse.
    pub id: u32,
    /// Its CPUs.
    pub cpus: CpuSet,
}

#[derive(Clone, Debug)]
pub(super) struct NumaNode {
    pub(super) id: u32,
    pub(super) cpus: CpuSet,
    /// The firmware's distance to each node, by id.
    pub(super) distances: BTreeMap<u32, u32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Processors {
    pub(super) sockets: Vec<Socket>,
    pub(super) nodes: Vec<NumaNode>,
}

/// Where a port is, seen from a process. Nearer sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Nearness {
    /// On one of its sockets, at this NUMA distance.
    Local(u32),
    /// On the only socket there is, at an unknown distance.
    SomewhereLocal,
    Unknown,
    /// On another socket, at this NUMA distance.
    Remote(u32),
}

impl Nearness {
    pub(crate) fn is_local(self) -> bool {
        self <= Self::SomewhereLocal
    }
}

impl Processors {
    pub(super) fn new(mut sockets: Vec<Socket>, mut nodes: Vec<NumaNode>) -> Self {
        sockets.retain(|socket| !socket.cpus.is_empty());
        nodes.retain(|node| !node.cpus.is_empty());
        sockets.sort_by_key(|socket| socket.id);
        nodes.sort_by_key(|node| node.id);
        Self { sockets, nodes }
    }

    /// Every CPU; none if the source told nothing of them.
    pub(crate) fn all(&self) -> CpuSet {
        let mut all = CpuSet::default();
        self.sockets.iter().for_each(|socket| all.add(&socket.cpus));
        self.nodes.iter().for_each(|node| all.add(&node.cpus));
        all
    }

    pub(crate) fn sockets_of<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = &'a Socket> {
        self.sockets
            .iter()
            .filter(|socket| socket.cpus.intersects(cpus))
    }

    fn nodes_of<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = &'a NumaNode> {
        self.nodes.iter().filter(|node| node.cpus.intersects(cpus))
    }

    /// Works out a port's socket and node from the CPUs that it claims, and drops a claim that says
    /// nothing because it covers the whole machine.
    pub(super) fn locate(&self, port: &mut Port, all: &CpuSet) {
        let claim = port.cpus.take().filter(|cpus| cpus.intersects(all));
        let cpus = claim.as_ref().unwrap_or(all);
        let sockets: Vec<u32> = self.sockets_of(cpus).map(|socket| socket.id).collect();
        let nodes: Vec<u32> = self.nodes_of(cpus).map(|node| node.id).collect();
        let only = |ids: &[u32]| (ids.len() == 1).then(|| ids[0]);
        port.socket = only(&sockets);
        port.numa = only(&nodes);
        let everywhere = match self.sockets.len() {
            0 | 1 => nodes.len() > 1 && nodes.len() == self.nodes.len(),
            count => sockets.len() == count,
        };
        port.cpus = (!everywhere && !cpus.is_empty()).then(|| cpus.clone());
    }

    /// How near `port` is to a process bound to `binding`.
    pub(crate) fn nearness(&self, binding: &CpuSet, port: &Port) -> Nearness {
        // What the firmware would say, where it says nothing.
        const SAME_NODE: u32 = 10;
        const OTHER_NODE: u32 = 20;
        let one_socket = self.sockets.len() <= 1;
        let Some(cpus) = &port.cpus else {
            return if one_socket {
                Nearness::SomewhereLocal
            } else {
                Nearness::Unknown
            };
        };
        let local = one_socket
            || self
                .sockets_of(cpus)
                .any(|socket| socket.cpus.intersects(binding));
        let theirs: Vec<u32> = self.nodes_of(cpus).map(|node| node.id).collect();
        let distances = self.nodes_of(binding).flat_map(|ours| {
            theirs.iter().map(move |id| match ours.distances.get(id) {
                Some(&distance) => distance,
                None if *id == ours.id => SAME_NODE,
                None => OTHER_NODE,
            })
        });
        match (local, distances.min()) {
            (true, distance) => Nearness::Local(distance.unwrap_or(SAME_NODE)),
            (false, distance) => Nearness::Remote(distance.unwrap_or(OTHER_NODE)),
        }
    }
}
