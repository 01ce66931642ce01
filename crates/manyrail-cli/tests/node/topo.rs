use std::path::Path;

use serde_json::json;

use crate::machine::Machine;
use crate::{HOSTILE, HOSTILE_SHOWN, assert_mentions};

const MANUAL: &str = include_str!("../../../../docs/rails.md");

#[test]
fn the_manual_shows_what_the_commands_print() {
    let machine = Machine::summit();
    for command in [
        "topo --cpus 0-83",
        "plan --cpus 0-83 --locality any",
        "plan --cpus 0-83 --locality any --env",
    ] {
        let run = machine.run(command, &[]);
        assert_mentions(
            MANUAL,
            &[&format!("$ manyrail {command}\n{}```", run.stdout)],
        );
        assert_eq!(run.stderr, "");
    }
}

#[test]
fn the_manuals_picture_is_the_one_that_topo_draws() {
    let machine = Machine::summit();
    assert!(
        machine
            .run("topo --cpus 0-83 --locality any --svg out.svg", &[])
            .success
    );
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("summit.svg");
    std::fs::write(&fresh, machine.read("out.svg")).unwrap();
    assert!(
        machine.read("out.svg") == include_str!("../../../../docs/summit.svg"),
        "copy {} to docs/",
        fresh.display()
    );
}

#[test]
fn json_has_each_ports_wire_place_and_state() {
    let machine = Machine::new(&[(0, "0-3"), (8, "4-7")]);
    machine
        .card("mlx4_0", 1, None)
        .port(2, "Ethernet", 40)
        .down(2);
    machine.nic("eth0", 2, Some(8), 1000).remove("operstate");
    let summary = |arguments| {
        let topology = machine.run(arguments, &[]).json();
        let fields = |port: &serde_json::Value| {
            json!(["name", "kind", "physical", "socket", "numa", "state"].map(|key| &port[key]))
        };
        topology["ports"]
            .as_array()
            .unwrap()
            .iter()
            .map(fields)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        summary("topo --json"),
        [
            json!(["mlx4_0:1", "rdma", "mlx4_0:1", null, null, "active"]),
            json!(["mlx4_0:2", "rdma", "mlx4_0:2", null, null, "down"]),
            json!(["eth0", "ip", "eth0", 8, 8, "unknown"]),
            json!(["lo", "ip", "lo", null, null, "active"]),
        ]
    );
    machine.write("policy.toml", "[port.mlx4_0]\ncpus = '0-3'");
    assert_eq!(summary("topo --json --policy policy.toml")[0][3], 0);
}

#[test]
fn the_picture_is_drawn_even_where_there_is_no_plan() {
    let run = Machine::four_cards().run("topo", &[("MANYRAIL_RAILS", "mlx5_9")]);
    assert!(run.success);
    assert_mentions(&run.stdout, &["○ mlx5_3:1"]);
    assert_mentions(&run.stderr, &["no plan", "mlx5_9"]);
}

#[test]
fn names_stay_text_in_svg_json_and_the_terminal() {
    let machine = Machine::one_socket();
    machine.card(HOSTILE, 1, Some(0));
    assert_eq!(
        machine.run("topo --json --svg out.svg", &[]).json()["ports"][0]["name"],
        HOSTILE_SHOWN
    );
    let svg = machine.read("out.svg");
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(
        document
            .descendants()
            .any(|node| node.text() == Some(&format!("{HOSTILE_SHOWN} (home)")))
    );
    assert_mentions(&machine.run("topo", &[]).stdout, &[HOSTILE_SHOWN]);
}
