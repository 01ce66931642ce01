//! `devices/system/cpu` and `devices/system/node`.

use std::collections::BTreeMap;

use super::Dir;
use crate::CpuSet;
use crate::topology::cpus::NumaNode;
use crate::topology::{Processors, Socket};

pub(super) fn read(root: &Dir) -> Processors {
    let nodes = read_nodes(&root.join("devices/system/node"));
    Processors::new(read_sockets(&root.join("devices/system/cpu")), nodes)
}

fn numbered(dir: &Dir, prefix: &str) -> Vec<u32> {
    let mut ids: Vec<u32> = dir
        .list()
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect();
    ids.sort_unstable();
    ids
}

/// One CPU of each package names all the others, which saves reading hundreds of files.
fn read_sockets(dir: &Dir) -> Vec<Socket> {
    let mut sockets: BTreeMap<u32, CpuSet> = BTreeMap::new();
    let mut seen = CpuSet::default();
    for cpu in numbered(dir, "cpu") {
        if seen.contains(cpu) {
            continue;
        }
        let topology = dir.join(format!("cpu{cpu}/topology"));
        let Some(id) = topology.number("physical_package_id") else {
            continue;
        };
        let package = topology.cpus("package_cpus_list", "package_cpus");
        let mut cpus = package
            .or_else(|| topology.cpus("core_siblings_list", "core_siblings"))
            .unwrap_or_default();
        cpus.add_range(cpu, cpu);
        seen.add(&cpus);
        sockets.entry(id).or_default().add(&cpus);
    }
    sockets
        .into_iter()
        .map(|(id, cpus)| Socket { id, cpus })
        .collect()
}

fn read_nodes(dir: &Dir) -> Vec<NumaNode> {
    let ids = numbered(dir, "node");
    let read = |&id: &u32| {
        let node = dir.join(format!("node{id}"));
        let cpus = node.cpus("cpulist", "cpumap")?;
        // A row has a column for each node that exists, not for each id.
        let row = node.text("distance").unwrap_or_default();
        let row: Vec<u32> = row
            .split_whitespace()
            .filter_map(|distance| distance.parse().ok())
            .collect();
        let distances = ids
            .iter()
            .copied()
            .zip(row.iter().copied())
            .filter(|_| row.len() == ids.len())
            .collect();
        Some(NumaNode {
            id,
            cpus,
            distances,
        })
    };
    ids.iter().filter_map(read).collect()
}
