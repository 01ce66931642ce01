//! What every rank of a job pays at start: a scan of sysfs and a plan.
//!
//! `cargo bench -p rail-manager`

#[path = "../tests/planning/machine.rs"]
mod machine;

use std::time::{Duration, Instant};

use machine::Machine;
use rail_manager::{LocalRank, Plan, Policy, Process, Topology};

const RUNS: usize = 101;

/// 256 CPUs, and sixteen two-port RoCE cards. Each port has an interface and four GIDs.
fn large_machine() -> Machine {
    let machine = Machine::new(&[(0, "0-63"), (1, "64-127"), (2, "128-191"), (3, "192-255")]);
    for number in 0..32 {
        let card = number / 2;
        let function = machine
            .function(
                &format!("0000:{card:02x}:00.{}", number % 2),
                Some(card / 4),
            )
            .link(32.0, 16);
        function
            .interface(&format!("eth{number}"), 400_000)
            .set("phys_port_name", format!("p{}", number % 2));
        let device = function
            .rdma(&format!("mlx5_{number}"))
            .guid(card.into())
            .port(1, "Ethernet", 400);
        (0..4).fold(device, |device, index| {
            device
                .set(
                    &format!("ports/1/gids/{index}"),
                    format!("fe80::1:{number}"),
                )
                .set(
                    &format!("ports/1/gid_attrs/ndevs/{index}"),
                    format!("eth{number}"),
                )
                .set(&format!("ports/1/gid_attrs/types/{index}"), "RoCE v2")
        });
    }
    machine
}

fn main() {
    let machine = large_machine();
    let mut process = Process::default();
    process.local_rank = LocalRank::new(255, 256).ok();
    let run = |_| {
        let start = Instant::now();
        let topology = Topology::from_path(machine.root()).unwrap();
        let plan = Plan::new(&topology, &Policy::default(), &process).unwrap();
        assert_eq!(plan.rails.len(), 32);
        start.elapsed()
    };
    let mut times: Vec<Duration> = (0..RUNS).map(run).collect();
    times.sort();
    println!(
        "scan and plan, 256 CPUs, 32 RDMA ports and their interfaces: median {:.1?}, slowest of {RUNS} {:.1?}",
        times[RUNS / 2],
        times[RUNS - 1]
    );
}
