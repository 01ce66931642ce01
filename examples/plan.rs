//! Only a plan: `rail-manager` says which ports to open, and the opening is left to you.
//!
//! ```text
//! cargo run --example plan [HWLOC_XML | FOLDER_WITH_SYS]
//! ```

use anyhow::{Result, ensure};
use rail_manager::{Plan, Policy, Process, Target, Topology};

fn main() -> Result<()> {
    let (topology, process) = match std::env::args_os().nth(1) {
        Some(capture) => (Topology::from_path(capture)?, Process::default()),
        None => (Topology::discover()?, Process::current()),
    };
    let plan = Plan::new(&topology, &Policy::from_env()?, &process)?;
    for warning in &plan.warnings {
        eprintln!("warning: {warning}");
    }

    // The first rail is the home rail, which is the one for small messages.
    for rail in &plan.rails {
        let how = match &rail.target {
            Target::Ip(ip) => format!("bind to {} at {:?}", ip.interface, ip.addresses),
            Target::Rdma(rdma) => format!("open port {} of {}", rdma.port, rdma.device),
            _ => "a kind of port that this program does not know".into(),
        };
        println!("take {}: {}\n     {how}", rail.name, rail.why);
    }
    for port in &plan.skipped {
        println!("skip {}: {}", port.name, port.why);
    }
    println!("ceiling: {}", plan.ceiling.why);

    ensure!(!plan.rails.is_empty(), "the plan has no rail");
    for port in topology.ports() {
        let taken = plan.rails.iter().any(|rail| rail.port == port.name);
        let skipped = plan.skipped.iter().any(|other| other.name == port.name);
        ensure!(taken != skipped, "{} is not accounted for", port.name);
    }
    Ok(())
}
