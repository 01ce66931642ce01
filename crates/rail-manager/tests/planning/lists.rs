//! Address strings, and which setting wins.

use std::num::NonZeroUsize;

use rail_manager::{Error, Plan, Policy, RdmaTarget, Target, WarningKind};

use crate::machine::Machine;
use crate::{assert_mentions, env, gigabits, list, load, names, plan, toml, why_skipped};

fn target(plan: &Plan, rail: usize) -> &RdmaTarget {
    match &plan.rails[rail].target {
        Target::Rdma(target) => target,
        other => panic!("{other:?} is not RDMA"),
    }
}

#[test]
fn one_list_serves_both_of_summits_sockets_however_it_is_typed() {
    let machine = Machine::summit();
    for text in [
        "fi_verbs://mlx5_0,fi_verbs://mlx5_3",
        " FI_VERBS://mlx5_0 , mlx5_3:1,\r\n",
        "ib0,,fi_verbs://ib3",
    ] {
        let plan = machine.plan(&list(text), "0");
        assert_eq!(names(&plan), ["mlx5_0:1", "mlx5_3:1"], "{text:?}");
        assert!(plan.named && plan.warnings.is_empty());
        assert_eq!(
            (&*target(&plan, 1).device, target(&plan, 1).port),
            ("mlx5_3", 1)
        );
        assert_eq!(
            names(&machine.plan(&list(text), "88")),
            ["mlx5_3:1", "mlx5_0:1"]
        );
    }
}

#[test]
fn one_wire_named_twice_is_honoured_and_the_better_pair_is_named() {
    let plan = Machine::summit().plan(&list("mlx5_0,mlx5_2"), "0");
    assert_eq!(names(&plan), ["mlx5_0:1", "mlx5_2:1"]);
    assert_eq!(gigabits(&plan), 100);
    let [warning] = &plan.warnings[..] else {
        panic!("{:?}", plan.warnings)
    };
    assert_eq!(warning.kind, WarningKind::SharedWire);
    assert_mentions(
        warning,
        &[
            "FI_OFI_MRAIL_ADDR",
            "same wire",
            "mlx5_0:1 with mlx5_3:1 would double",
        ],
    );
}

#[test]
fn a_name_is_never_a_prefix() {
    let machine = Machine::one_socket();
    for number in [1, 2, 11] {
        machine.card(&format!("mlx5_{number}"), number, Some(0));
    }
    assert_eq!(names(&machine.plan(&list("mlx5_1"), "")), ["mlx5_1:1"]);
    assert_eq!(
        names(&machine.plan(&list("^mlx5_1"), "")),
        ["mlx5_2:1", "mlx5_11:1"]
    );
    assert_eq!(
        names(&machine.plan(&list("mlx5_1*"), "")),
        ["mlx5_1:1", "mlx5_11:1"]
    );
    assert_eq!(
        names(&machine.plan(&list("mlx5_11,mlx5_2"), "")),
        ["mlx5_11:1", "mlx5_2:1"]
    );
}

#[test]
fn globs_and_exclusions_only_narrow() {
    let machine = Machine::summit();
    for text in ["mlx5_*", "ib?", "fi_verbs://*", "mlx5_[0,1,2]"] {
        let plan = machine.plan(&list(text), "0");
        assert_eq!(names(&plan), ["mlx5_0:1", "mlx5_1:1"], "{text}");
        assert!(!plan.named);
    }
    assert_eq!(names(&machine.plan(&list("^ib0"), "0")), ["mlx5_1:1"]);
    assert_eq!(names(&machine.plan(&list("^ mlx5_*"), "0")), ["ib0", "ib1"]);
    assert_eq!(
        names(&machine.plan(&list("mlx5_2,mlx5_*"), "0")),
        ["mlx5_2:1", "mlx5_1:1"]
    );
}

#[test]
fn a_partition_a_vlan_or_a_gid_brings_its_settings() {
    let machine = Machine::one_socket();
    machine
        .card("ib_hca", 1, Some(0))
        .set("ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:0000:0001");
    machine
        .at("devices/pci0000:01/0000:01:00.0")
        .ipoib("ib0.8007")
        .set("pkey", "0x8007");
    let function = machine.function("0000:02:00.0", Some(0));
    let mut device = function.rdma("roce").guid(2).port(1, "Ethernet", 100);
    let table = [
        ("fe80::2", "eth0", "v1"),
        ("fe80::2", "eth0", "v2"),
        ("::ffff:10.0.7.1", "eth0.7", "v2"),
        ("fe80::2", "eth0.7", "v2"),
    ];
    for (index, (gid, interface, version)) in table.into_iter().enumerate() {
        device = device
            .set(&format!("ports/1/gids/{index}"), gid)
            .set(&format!("ports/1/gid_attrs/ndevs/{index}"), interface)
            .set(
                &format!("ports/1/gid_attrs/types/{index}"),
                format!("RoCE {version}"),
            );
    }
    machine.stacked("eth0.7", "vlan", &[&function.interface("eth0", 100_000)]);

    let verbs = |text| {
        let plan = machine.plan(&list(text), "");
        (
            plan.rails[0].name.clone(),
            target(&plan, 0).verbs.pkey,
            target(&plan, 0).verbs.gid_index,
        )
    };
    assert_eq!(verbs("ib0.8007"), ("ib_hca:1".into(), Some(0x8007), None));
    assert_eq!(verbs("eth0"), ("roce:1".into(), None, None));
    assert_eq!(verbs("eth0.7"), ("roce:1".into(), None, Some(2)));
    assert_eq!(
        verbs("FI_SOCKADDR_IB://[fe80::2:c903:0:1]:0x8001:0x13f:0x0:7471"),
        ("ib_hca:1".into(), Some(0x8001), Some(0))
    );
    assert_eq!(verbs("^ib_hca,^eth0.7").0, "roce:1");
}

#[test]
fn a_ports_verbs_settings_lie_over_the_global_ones() {
    let plan = Machine::summit().plan(
        &toml(
            "[verbs]\ngid_index = 3\npkey = 0x8001\n[port.ib1]\ngid_index = 1\nservice_level = 2",
        ),
        "0",
    );
    let settings = |rail| {
        let verbs = target(&plan, rail).verbs;
        (verbs.gid_index, verbs.pkey, verbs.service_level)
    };
    assert_eq!(
        [settings(0), settings(1)],
        [
            (Some(3), Some(0x8001), None),
            (Some(1), Some(0x8001), Some(2))
        ]
    );
}

#[test]
fn less_than_was_asked_for_is_said_once() {
    let machine = Machine::summit();
    machine.at("class/infiniband/mlx5_3").down(1);
    let cases = [
        (
            "rails.include = 'mlx5_0,mlx5_3'",
            ["mlx5_0:1"],
            "mlx5_3:1 is down",
        ),
        ("rails.include = 'mlx5_0,hfi*'", ["mlx5_0:1"], "hfi*"),
        ("rails.include = 'ib3'", ["ib3"], "over TCP"),
        (
            "rails.include = 'mlx5_0,mlx5_1'\nrails.max = 1",
            ["mlx5_0:1"],
            "without mlx5_1:1",
        ),
    ];
    for (text, rails, said) in cases {
        let plan = machine.plan(&toml(text), "0");
        assert_eq!(names(&plan), rails);
        let [warning] = &plan.warnings[..] else {
            panic!("{text}: {:?}", plan.warnings)
        };
        assert_eq!(warning.kind, WarningKind::LessThanAsked);
        assert_mentions(warning, &[said]);
    }
}

#[test]
fn a_misspelt_port_is_refused_wherever_it_stands() {
    let topology = Machine::summit().topology();
    for text in [
        "\nrails.include = 'mxl5_0'",
        "\nrails.exclude = ['mlx5-0']",
        "\n[port.MLX5_0]\ncpus = 1",
    ] {
        let error = plan(&topology, &toml(text), "").unwrap_err();
        assert!(matches!(error, Error::NoSuchPort { .. }));
        assert_mentions(
            error,
            &["line 2", "did you mean \"mlx5_0\"", "mlx5_3:1, ib0"],
        );
    }
    assert_mentions(
        plan(&topology, &list("mlx5_0:2"), "").unwrap_err(),
        &["mlx5_0:1"],
    );
    assert_mentions(
        plan(&topology, &list("10.0.0.1"), "").unwrap_err(),
        &["no IP addresses"],
    );
    assert_mentions(
        plan(&Machine::one_socket().topology(), &list("mlx5_0"), "").unwrap_err(),
        &["no RDMA devices", "lo"],
    );
    // Nothing here is spelt like it, so it is a port of other hosts.
    assert_eq!(
        plan(&topology, &list("^docker0"), "").unwrap().warnings[0].kind,
        WarningKind::IgnoredSetting
    );
}

#[test]
fn a_policy_that_leaves_no_rail_says_what_removed_each_port() {
    let machine = Machine::one_socket();
    machine.card("mlx5_0", 1, Some(0)).down(1);
    machine.card("mlx5_1", 2, Some(0));
    let error = plan(
        &machine.topology(),
        &toml("[rails]\ninclude = ['mlx5_*']\nexclude = ['mlx5_1']"),
        "",
    )
    .unwrap_err();
    assert_mentions(
        error,
        &[
            "mlx5_0:1: is down",
            "mlx5_1:1: is excluded by \"mlx5_1\" (policy line 3)",
            "lo: is not in \"mlx5_*\" (policy line 2)",
        ],
    );
}

#[test]
fn a_malformed_item_is_refused_with_its_cure() {
    for (text, cure) in [
        ("fi_verb://mlx5_0", "did you mean \"fi_verbs\""),
        ("eth0 eth1", "comma"),
        ("10.1.0.0/33", "10.1.0.0/16"),
        ("fi_sockaddr_in://10.0.0.1:70000", "10.0.0.1:7000"),
        ("fi_sockaddr_ib://[fe80::1]:0x10000", "0xffff"),
        ("mlx5_[0", "glob"),
        ("^", "1 to 255"),
        (&"eth0,".repeat(20_000), "limit"),
    ] {
        assert_mentions(
            load("", "node", &[("MANYRAIL_RAILS", text)]).unwrap_err(),
            &["MANYRAIL_RAILS", cure],
        );
    }
}

#[test]
fn the_caller_beats_the_environment_which_beats_the_file() {
    let machine = Machine::four_cards();
    let rails = |policy: &Policy| names(&machine.plan(policy, ""));
    let variables = [
        ("MANYRAIL_RAILS", "mlx5_0"),
        ("FI_OFI_MRAIL_ADDR", "mlx5_1"),
        ("FI_OFI_MRAIL_ADDR_STRC", "mlx5_2"),
    ];
    for first in 0..=3 {
        assert_eq!(
            rails(&load("rails.include = 'mlx5_3'", "node", &variables[first..]).unwrap()),
            [format!("mlx5_{first}:1")]
        );
    }
    assert_eq!(
        rails(&env(&[("MANYRAIL_RAILS", " "), variables[1]])),
        ["mlx5_1:1"]
    );

    // A name beats a weaker exclusion and a weaker cap; a glob beats neither.
    let file = "rails.exclude = 'mlx5_0'\nrails.max = 1";
    let narrowed = machine.plan(
        &load(file, "node", &[("MANYRAIL_RAILS", "mlx5_*")]).unwrap(),
        "",
    );
    assert_eq!(names(&narrowed), ["mlx5_1:1"]);
    assert_mentions(why_skipped(&narrowed, "mlx5_0:1"), &["excluded"]);
    let mut policy = load(file, "node", &[("MANYRAIL_RAILS", "mlx5_0,mlx5_1")]).unwrap();
    assert_eq!(rails(&policy), ["mlx5_0:1", "mlx5_1:1"]);
    policy.set_rails("mlx5_3,mlx5_2").unwrap();
    policy.set_max_rails(NonZeroUsize::MIN);
    assert_eq!(rails(&policy), ["mlx5_3:1"]);
}
