//! Which ports are one wire, and what sysfs says of each.

use rail_manager::{Class, State, Topology};

use crate::machine::Machine;
use crate::{assert_mentions, gigabits, names, port, same_wire, toml, why_skipped};

#[test]
fn summit_has_two_wires_each_seen_from_both_sockets() {
    let topology = Machine::summit().topology();
    assert!(same_wire(&topology, "mlx5_0:1", "mlx5_2:1"));
    assert!(same_wire(&topology, "mlx5_1:1", "mlx5_3:1"));
    assert!(!same_wire(&topology, "mlx5_0:1", "mlx5_1:1"));
    assert!(same_wire(&topology, "ib3", "mlx5_1:1"));
    let far = port(&topology, "mlx5_3:1");
    assert_eq!((far.socket, far.numa), (Some(8), Some(8)));
    assert_eq!(
        far.link.as_ref().unwrap().rate.unwrap().bytes_per_second() / 10_000_000,
        1575
    );
}

#[test]
fn only_a_mellanox_guid_that_is_not_zero_joins_cards() {
    let machine = Machine::one_socket();
    for bus in [1, 2] {
        let function = machine
            .function(&format!("0000:0{bus}:00.0"), Some(0))
            .set("vendor", "0x1137");
        function
            .rdma(&format!("other{bus}"))
            .guid(7)
            .port(1, "Ethernet", 10);
        machine
            .card(&format!("zero{bus}"), 0x10 + bus, Some(0))
            .set("sys_image_guid", "0000:0000:0000:0000");
    }
    let topology = machine.topology();
    assert!(!same_wire(&topology, "other1:1", "other2:1"));
    assert!(!same_wire(&topology, "zero1:1", "zero2:1"));
}

#[test]
fn virtual_functions_are_their_functions_wire_and_give_way_to_it() {
    let machine = Machine::one_socket();
    let physical = [0, 1].map(|number| machine.function(&format!("0000:05:00.{number}"), Some(0)));
    // The virtual functions come first by name, and their function numbers point the wrong way.
    for (index, address) in ["0000:05:01.1", "0000:06:00.0"].into_iter().enumerate() {
        physical[index]
            .rdma(&format!("mlx5_{}", index + 2))
            .guid(1)
            .port(1, "InfiniBand", 100);
        let function = machine
            .function(address, Some(0))
            .virtual_function_of(&physical[index]);
        function
            .rdma(&format!("mlx5_{index}"))
            .guid(9)
            .port(1, "InfiniBand", 100);
    }
    let plan = machine.plan(&toml(""), "");
    assert_eq!(names(&plan), ["mlx5_2:1", "mlx5_3:1"]);
    assert_mentions(why_skipped(&plan, "mlx5_0:1"), &["same wire as mlx5_2:1"]);
    assert_mentions(why_skipped(&plan, "mlx5_1:1"), &["same wire as mlx5_3:1"]);
}

#[test]
fn partitions_of_an_ethernet_port_are_told_by_their_port_name() {
    let machine = Machine::one_socket();
    for number in 0..4 {
        let function = machine
            .function(&format!("0000:05:00.{number}"), Some(0))
            .set("vendor", "0x14e4");
        function
            .interface(&format!("eth{number}"), 25_000)
            .set("phys_port_name", format!("p{}", number % 2));
    }
    assert!(same_wire(&machine.topology(), "eth1", "eth3"));
    assert_eq!(machine.rails("", ""), ["eth0", "eth1"]);
}

#[test]
fn interfaces_stay_apart_without_evidence() {
    let machine = Machine::one_socket();
    let silent = machine
        .function("0000:05:00.0", Some(0))
        .set("vendor", "0x1425");
    machine.function("0000:00:14.0", Some(0));
    for number in [0, 1] {
        silent.interface(&format!("eth{number}"), 1000);
        machine
            .at(&format!(
                "devices/pci0000:00/0000:00:14.0/usb2/2-{number}/2-{number}:1.0"
            ))
            .interface(&format!("usb{number}"), 1000);
    }
    assert_eq!(machine.rails("", ""), ["eth0", "eth1", "usb0", "usb1"]);
}

#[test]
fn an_interface_shares_its_rdma_ports_wire_but_not_its_state() {
    let machine = Machine::one_socket();
    let function = machine.function("0000:05:00.0", Some(0));
    function
        .rdma("mlx4_0")
        .guid(1)
        .port(1, "InfiniBand", 56)
        .port(2, "InfiniBand", 56);
    function
        .ipoib("ib0")
        .set("dev_port", 0)
        .set("operstate", "down");
    // As older kernels number them.
    function
        .ipoib("ib1")
        .set("dev_port", 0)
        .set("dev_id", "0x1");
    let topology = machine.topology();
    assert!(same_wire(&topology, "ib0", "mlx4_0:1") && same_wire(&topology, "ib1", "mlx4_0:2"));
    assert_eq!(port(&topology, "ib0").state, State::Down);
    assert_eq!(machine.rails("", ""), ["mlx4_0:1", "mlx4_0:2"]);
}

#[test]
fn a_wire_wider_than_a_link_is_opened_through_both() {
    let machine = Machine::one_socket();
    for (index, address) in ["0000:01:00.0", "0002:01:00.0"].into_iter().enumerate() {
        let function = machine.function(address, Some(0)).link(32.0, 4);
        function
            .rdma(&format!("roce{index}"))
            .guid(1)
            .port(1, "Ethernet", 200);
        function
            .interface(&format!("eth{index}"), 200_000)
            .set("phys_port_name", "p0");
    }
    let plan = machine.plan(&toml(""), "");
    assert_eq!(names(&plan), ["roce0:1", "roce1:1"]);
    assert_eq!(gigabits(&plan), 200);
    assert_mentions(&plan.rails[1].why, &["second view"]);
    assert_eq!(
        machine
            .plan(&toml("rails.include = 'roce0,roce1'"), "")
            .warnings,
        []
    );
    assert_eq!(machine.rails("port.roce0.rate = '100G'", ""), ["roce0:1"]);
}

#[test]
fn the_policy_can_split_a_wire_and_join_two() {
    let split = Machine::summit()
        .topology()
        .with_policy(&toml("port.mlx5_2.wire = 'spare'"))
        .unwrap();
    assert!(!same_wire(&split, "mlx5_0:1", "mlx5_2:1"));
    assert_eq!(port(&split, "ib2").physical, "spare");

    let machine = Machine::four_cards();
    assert_eq!(
        machine.rails("port.'mlx5_[01]'.wire = 'uplink'", "0"),
        ["mlx5_0:1"]
    );
    assert_eq!(
        machine.rails("port.mlx5_1.wire = 'mlx5_0'", "0"),
        ["mlx5_0:1"]
    );
    assert_eq!(
        machine.rails(
            "port.mlx5_1.wire = 'mlx5_0'\nport.mlx5_0.wire = 'mlx5_1'",
            "0"
        ),
        ["mlx5_0:1"]
    );
}

#[test]
fn a_software_device_is_where_its_interface_is() {
    let machine = Machine::two_sockets();
    for socket in [0, 1] {
        machine
            .function(&format!("0000:0{socket}:00.0"), Some(socket))
            .set("vendor", "0x1af4")
            .link(2.5, 1);
        machine
            .at(&format!(
                "devices/pci0000:0{socket}/0000:0{socket}:00.0/virtio{socket}"
            ))
            .interface(&format!("eth{socket}"), -1);
        let device = machine
            .at("devices/virtual")
            .rdma(&format!("rxe{socket}"))
            .port(1, "Ethernet", 10);
        match socket {
            0 => device.set("parent", "eth0"),
            _ => device
                .set("ports/1/gids/0", "fe80::1")
                .set("ports/1/gid_attrs/ndevs/0", "eth1"),
        };
    }
    assert!(same_wire(&machine.topology(), "rxe1:1", "eth1"));
    assert_eq!(machine.rails("", "0"), ["rxe0:1"]);
    assert_eq!(machine.rails("", "8"), ["rxe1:1"]);
    // An emulated link's speed limits nothing.
    assert_eq!(gigabits(&machine.plan(&toml(""), "")), 20);
}

#[test]
fn what_sysfs_will_not_tell_is_unknown() {
    let machine = Machine::two_sockets();
    let function = machine
        .function("0000:05:00.0", Some(1))
        .remove("local_cpulist")
        .set("numa_node", "banana");
    let device = function
        .rdma("hca0")
        .port(1, "InfiniBand", 100)
        .remove("ports/1/state")
        .remove("ports/1/rate");
    // Reading either of these to its end would never return.
    nix::unistd::mkfifo(
        &device.path.join("ports/1/state"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    std::os::unix::fs::symlink("/dev/zero", device.path.join("ports/1/rate")).unwrap();
    machine
        .at("class/infiniband")
        .point("gone0", &machine.at("devices/nowhere"));

    let topology = machine.topology();
    let found = port(&topology, "hca0:1");
    assert_eq!(
        (found.state, found.rate, found.socket, found.class),
        (State::Unknown, None, None, Class::InfiniBand)
    );
    let plan = machine.plan(&toml(""), "0");
    assert_eq!(names(&plan), ["hca0:1"]);
    assert!(plan.ceiling.guessed && plan.ceiling.rate.is_none());
}

#[test]
fn a_folder_that_holds_no_sysfs_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    assert_mentions(Topology::from_path(empty.path()).unwrap_err(), &["no sys/"]);
    assert_mentions(
        Topology::from_path(empty.path().join("absent")).unwrap_err(),
        &["cannot read", "absent"],
    );
}
