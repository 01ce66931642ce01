//! What the targets share: whatever was read is planned with, and the plan must make sense.

use std::collections::HashSet;
use std::hint::black_box;
use std::sync::LazyLock;

use rail_manager::{LocalRank, Locality, Plan, Policy, Process, Topology};

/// Plans under `policy` for a made-up machine. A capture resolves no host name, so nothing is sent.
pub fn try_policy(policy: &Policy) {
    static MACHINE: LazyLock<Topology> = LazyLock::new(|| {
        Topology::from_hwloc_xml(include_str!("../seeds/hwloc/two-sockets-v2.xml")).unwrap()
    });
    plan(&MACHINE, policy);
}

/// Plans for `topology` under either locality.
pub fn try_topology(topology: &Topology) {
    let names: HashSet<_> = topology.ports().iter().map(|port| &port.name).collect();
    assert_eq!(
        names.len(),
        topology.ports().len(),
        "two ports have one name"
    );
    for locality in [Locality::Local, Locality::Any] {
        let mut policy = Policy::default();
        policy.set_locality(locality);
        plan(topology, &policy);
    }
}

fn plan(topology: &Topology, policy: &Policy) {
    let mut bound = Process::default();
    bound.cpus = "4".parse().ok();
    bound.local_rank = LocalRank::new(2, 3).ok();
    for process in [Process::default(), bound] {
        match Plan::new(topology, policy, &process) {
            Ok(plan) => check(topology, &plan),
            Err(error) => _ = black_box(error.to_string()),
        }
    }
}

fn check(topology: &Topology, plan: &Plan) {
    assert!(!plan.rails.is_empty(), "a plan has no rail");
    let names: HashSet<_> = plan.rails.iter().map(|rail| &rail.name).collect();
    assert_eq!(names.len(), plan.rails.len(), "two rails have one name");
    for port in topology.ports() {
        let taken = plan.rails.iter().find(|rail| rail.port == port.name);
        let skipped = plan.skipped.iter().find(|other| other.name == port.name);
        let why = taken
            .map(|rail| &rail.why)
            .xor(skipped.map(|port| &port.why));
        assert!(
            why.is_some_and(|why| !why.is_empty()),
            "no one reason for {:?}",
            port.name
        );
    }
}
