//! Builds `sys/` trees, laid out as the kernel lays them out.

// Several programs include this file, and each uses a part of it.
#![allow(dead_code)]

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rail_manager::CpuSet;
use tempfile::TempDir;

pub(crate) struct Machine {
    dir: TempDir,
    sockets: Vec<(u32, String)>,
}

/// A directory of the tree: a PCI function, an RDMA device or an interface.
#[derive(Clone)]
pub(crate) struct Node {
    sys: PathBuf,
    pub(crate) path: PathBuf,
}

impl Machine {
    /// Sockets by id and CPU list, each with a NUMA node of the same id.
    pub(crate) fn new(sockets: &[(u32, &str)]) -> Self {
        let sockets = sockets
            .iter()
            .map(|&(id, cpus)| (id, cpus.to_owned()))
            .collect();
        let machine = Self {
            dir: TempDir::new().unwrap(),
            sockets,
        };
        for (id, cpus) in &machine.sockets {
            for cpu in cpus.parse::<CpuSet>().unwrap().iter() {
                let topology = machine.at(&format!("devices/system/cpu/cpu{cpu}/topology"));
                topology
                    .set("physical_package_id", id)
                    .set("package_cpus_list", cpus);
            }
            let row: Vec<&str> = machine
                .sockets
                .iter()
                .map(|(other, _)| if other == id { "10" } else { "40" })
                .collect();
            machine
                .at(&format!("devices/system/node/node{id}"))
                .set("cpulist", cpus)
                .set("distance", row.join(" "));
        }
        machine
            .software("lo")
            .set("type", 772)
            .set("operstate", "unknown")
            .set("carrier", 1)
            .remove("speed");
        machine
    }

    pub(crate) fn one_socket() -> Self {
        Self::new(&[(0, "0-7")])
    }

    pub(crate) fn two_sockets() -> Self {
        Self::new(&[(0, "0-7"), (1, "8-15")])
    }

    /// One two-port card with a PCIe link to each socket, as Summit has.
    pub(crate) fn summit() -> Self {
        let machine = Self::new(&[(0, "0-83"), (8, "88-171")]);
        let functions = [
            ("0003:01:00.0", 0),
            ("0003:01:00.1", 0),
            ("0033:01:00.0", 8),
            ("0033:01:00.1", 8),
        ];
        for (index, (address, socket)) in functions.into_iter().enumerate() {
            let function = machine.function(address, Some(socket)).link(16.0, 8);
            function
                .rdma(&format!("mlx5_{index}"))
                .guid(0xa1)
                .port(1, "InfiniBand", 100);
            function.ipoib(&format!("ib{index}"));
        }
        machine
    }

    /// Two one-port cards on each of two sockets.
    pub(crate) fn four_cards() -> Self {
        let machine = Self::two_sockets();
        for card in 0..4 {
            machine.card(&format!("mlx5_{card}"), 0x10 + card, Some(card / 2));
        }
        machine
    }

    pub(crate) fn root(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn at(&self, path: &str) -> Node {
        let sys = self.root().join("sys");
        Node {
            path: sys.join(path),
            sys,
        }
    }

    /// A Mellanox PCI function. With no socket it claims every CPU, as under a silent BIOS.
    pub(crate) fn function(&self, address: &str, socket: Option<u32>) -> Node {
        let near = self
            .sockets
            .iter()
            .filter(|(id, _)| socket.is_none_or(|socket| socket == *id));
        let cpus: Vec<&str> = near.map(|(_, cpus)| &**cpus).collect();
        self.at(&format!("devices/pci{}/{address}", &address[..7]))
            .set("vendor", "0x15b3")
            .set("numa_node", socket.map_or(-1, i64::from))
            .set("local_cpulist", cpus.join(","))
    }

    /// A one-port InfiniBand card, alone on `bus`.
    pub(crate) fn card(&self, name: &str, bus: u32, socket: Option<u32>) -> Node {
        let function = self.function(&format!("0000:{bus:02x}:00.0"), socket);
        function
            .rdma(name)
            .guid(bus.into())
            .port(1, "InfiniBand", 100)
    }

    /// An Ethernet card with no RDMA, alone on `bus`.
    pub(crate) fn nic(&self, name: &str, bus: u32, socket: Option<u32>, megabits: i32) -> Node {
        self.function(&format!("0000:{bus:02x}:00.0"), socket)
            .set("vendor", "0x8086")
            .interface(name, megabits)
    }

    /// An interface with no device behind it.
    pub(crate) fn software(&self, name: &str) -> Node {
        self.at("devices/virtual")
            .child("net", name)
            .ethernet(10_000)
    }

    /// A bond, bridge or VLAN.
    pub(crate) fn stacked(&self, name: &str, kind: &str, lowers: &[&Node]) -> Node {
        let upper = self
            .software(name)
            .set("uevent", format!("DEVTYPE={kind}"))
            .remove("speed");
        for lower in lowers {
            upper.point(
                &format!("lower_{}", lower.path.file_name().unwrap().display()),
                lower,
            );
            if kind != "vlan" {
                lower.point("master", &upper);
            }
        }
        upper
    }
}

impl Node {
    pub(crate) fn set(self, attribute: &str, value: impl Display) -> Self {
        let path = self.path.join(attribute);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
        self
    }

    pub(crate) fn remove(self, attribute: &str) -> Self {
        fs::remove_file(self.path.join(attribute)).unwrap();
        self
    }

    /// Makes a relative link, so that the tree can be moved or mounted.
    pub(crate) fn point(&self, name: &str, target: &Node) {
        let depth = self.path.strip_prefix(&self.sys).unwrap().iter().count();
        let target =
            Path::new(&"../".repeat(depth)).join(target.path.strip_prefix(&self.sys).unwrap());
        fs::create_dir_all(&self.path).unwrap();
        symlink(target, self.path.join(name)).unwrap();
    }

    pub(crate) fn child(&self, class: &str, name: &str) -> Self {
        let child = Self {
            sys: self.sys.clone(),
            path: self.path.join(class).join(name),
        };
        Self {
            sys: self.sys.clone(),
            path: self.sys.join("class").join(class),
        }
        .point(name, &child);
        if !self.path.ends_with("virtual") {
            child.point("device", self);
        }
        child
    }

    pub(crate) fn link(self, gigatransfers: f64, lanes: u32) -> Self {
        self.set(
            "current_link_speed",
            format!("{gigatransfers:.1} GT/s PCIe"),
        )
        .set("current_link_width", lanes)
    }

    pub(crate) fn virtual_function_of(self, physical: &Node) -> Self {
        self.point("physfn", physical);
        self
    }

    pub(crate) fn rdma(&self, name: &str) -> Self {
        self.child("infiniband", name)
    }

    pub(crate) fn guid(self, guid: u64) -> Self {
        self.set("sys_image_guid", format!("0002:c903:0000:{guid:04x}"))
    }

    pub(crate) fn port(self, number: u8, link_layer: &str, gigabits: u32) -> Self {
        self.set(&format!("ports/{number}/state"), "4: ACTIVE")
            .set(&format!("ports/{number}/link_layer"), link_layer)
            .set(
                &format!("ports/{number}/rate"),
                format!("{gigabits} Gb/sec (4X)"),
            )
    }

    pub(crate) fn down(self, number: u8) -> Self {
        self.set(&format!("ports/{number}/state"), "1: DOWN")
    }

    pub(crate) fn interface(&self, name: &str, megabits: i32) -> Self {
        self.child("net", name).ethernet(megabits)
    }

    pub(crate) fn ipoib(&self, name: &str) -> Self {
        self.interface(name, -1).set("type", 32)
    }

    fn ethernet(self, megabits: i32) -> Self {
        self.set("type", 1)
            .set("operstate", "up")
            .set("speed", megabits)
    }
}
