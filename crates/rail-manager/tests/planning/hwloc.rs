//! hwloc's XML, in its three versions.

use rail_manager::{Class, Policy, State, Topology};

use crate::{assert_mentions, env, names, plan, port, same_wire};

/// Three sockets with sparse ids. One card is seen from the first two, and the third is nearer the second.
pub(crate) fn document(version: u32) -> String {
    let (net, rdma) = if version == 3 { (16, 48) } else { (2, 3) };
    let card = |index: u32| {
        format!(
            r#"<object type="Bridge" bridge_pci="0000:[{index}0-{index}1]">
            <object type="PCIDev" pci_busid="0000:{index}1:00.0" pci_type="0207 [15b3:1019] [0000:0000] 00" pci_link_speed="15.75">
            <object type="OSDev" name="ib{index}" osdev_type="{net}"><info name="Port" value="1"/></object>
            <object type="OSDev" name="mlx5_{index}" osdev_type="{rdma}">
            <info name="SysImageGUID" value="0002:c903:0000:0001"/>
            <info name="Port1State" value="4"/><info name="Port1LID" value="0x7"/>
            <info name="Port2State" value="1"/><info name="Port2LID" value="0x0"/>
            <info name="Port2GID0" value="fe80:0000:0000:0000:0202:c9ff:fe00:0001"/>
            </object></object></object>"#
        )
    };
    let sockets = [
        (0, "0x0000000f", card(0)),
        (8, "0x000000f0", card(1)),
        (9, "0x00000001,,0x0", String::new()),
    ];
    let sockets = sockets.map(|(id, cpus, cards)| {
        let place = format!(r#"os_index="{id}" cpuset="{cpus}""#);
        match version {
            1 => format!(r#"<object type="NUMANode" {place}><object type="Socket" {place}/>{cards}</object>"#),
            _ => format!(r#"<object type="Package" {place}><object type="NUMANode" {place}/>{cards}</object>"#),
        }
    });
    let machine = format!(
        r#"<object type="Machine" cpuset="0x00000001,,0x000000ff"><info name="HostName" value="a&amp;b"/>{}"#,
        sockets.concat()
    );
    let body = match version {
        1 => format!(
            r#"<topology>{machine}<distances nbobjs="3" latency_base="10.0">{}</distances></object>"#,
            [1, 2, 3, 2, 1, 2, 3, 2, 1]
                .map(|value| format!(r#"<latency value="{value}.0"/>"#))
                .concat()
        ),
        _ => format!(
            r#"<topology version="{version}.0">{machine}</object>
            <distances2 type="NUMANode" nbobjs="3" kind="5" indexing="os"><indexes>9 8 0 </indexes>
            <u64values>10 20 30 20 </u64values><u64values>10 20 30 20 10 </u64values></distances2>"#
        ),
    };
    format!(
        "<?xml version=\"1.0\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n{body}</topology>\n"
    )
}

#[test]
fn every_version_gives_the_same_machine_however_it_is_saved() {
    for xml in [1, 2, 3]
        .map(document)
        .into_iter()
        .flat_map(|xml| [format!("\u{feff}{xml}"), xml.replace('\n', "\r\n"), xml])
    {
        let topology = Topology::from_hwloc_xml(&xml).unwrap();
        assert_eq!(topology.host_name(), Some("a&b"));
        let sockets: Vec<_> = topology
            .sockets()
            .iter()
            .map(|socket| format!("{}:{}", socket.id, socket.cpus))
            .collect();
        assert_eq!(sockets, ["0:0-3", "8:4-7", "9:64"]);
        assert!(
            same_wire(&topology, "mlx5_0:1", "ib1")
                && !same_wire(&topology, "mlx5_0:1", "mlx5_0:2")
        );
        let second = port(&topology, "mlx5_1:2");
        assert_eq!(
            (second.socket, second.numa, second.state, second.class),
            (Some(8), Some(8), State::Down, Class::OtherRdma)
        );
        let plan = plan(&topology, &Policy::default(), "64").unwrap();
        assert_eq!(names(&plan), ["mlx5_1:1"]);
        assert_eq!(
            (plan.ceiling.rate, plan.ceiling.guessed),
            (Some("126G".parse().unwrap()), true)
        );
    }
}

#[test]
fn hwlocs_variable_names_the_host_bridges_bus() {
    let topology = Topology::from_hwloc_xml(&document(2)).unwrap();
    let moved = topology
        .with_policy(&env(&[("HWLOC_PCI_0000_10_LOCALCPUS", "0x1,0x0,0x0")]))
        .unwrap();
    assert_eq!(
        ["mlx5_0:1", "mlx5_1:1", "ib1"].map(|name| port(&moved, name).socket),
        [Some(0), Some(9), Some(9)]
    );
}

#[test]
fn mellanox_virtual_functions_join_the_only_function_beside_them() {
    let function = |number: u32, device: &str| {
        format!(
            r#"<object type="PCIDev" pci_busid="0000:01:00.{number}" pci_type="0207 [15b3:{device}]">
            <object type="OSDev" name="mlx5_{number}" osdev_type="3"/></object>"#
        )
    };
    let xml = format!(
        r#"<topology><object type="Machine">{}{}</object></topology>"#,
        function(0, "101b"),
        function(1, "101c")
    );
    assert!(same_wire(
        &Topology::from_hwloc_xml(&xml).unwrap(),
        "mlx5_0:1",
        "mlx5_1:1"
    ));
}

#[test]
fn what_is_not_a_whole_topology_is_refused() {
    let whole = document(2);
    let device = r#"<object type="OSDev" name="eth0" osdev_type="2"/>"#;
    for (xml, cause) in [
        (String::new(), "not an hwloc"),
        ("<html></html>".into(), "not an hwloc"),
        (whole.replace("</topology>", ""), "cut short"),
        (whole.replace("</distances2>", "</object>"), "not valid XML"),
        (whole.replace("\"2.0\"", "\"4.0\""), "versions 1, 2 and 3"),
        (whole.replace("0x000000f0", "0xg"), "CPU mask"),
        (whole.replace("a&amp;b", "&laughs;"), "not valid XML"),
        (
            format!("<topology>{}", "<object>".repeat(100_000)),
            "limit of 128",
        ),
        (
            format!("<topology>{}</topology>", device.repeat(5000)),
            "limit of 4096",
        ),
        (" ".repeat(33 << 20), "limit"),
    ] {
        assert_mentions(Topology::from_hwloc_xml(&xml).unwrap_err(), &[cause]);
    }
}
