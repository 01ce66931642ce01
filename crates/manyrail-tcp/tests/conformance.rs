//! The TCP rail keeps the rules of the `Rail` trait.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use manyrail_tcp::{TcpConfig, TcpRail};
use manyrail_testkit::conformance;

fn conforms_on(address: (IpAddr, u8), worker: Option<Vec<usize>>) {
    let mut config = TcpConfig::new("lo", [address]);
    config.worker = worker;
    let open = || TcpRail::open(config.clone()).unwrap();
    let report = conformance::check(|| (open(), open())).unwrap();
    for name in ["placing", "waking", "zero copy"] {
        assert!(report.passed.contains(&name), "{report:?}");
    }
}

#[test]
fn conforms_on_ipv4() {
    conforms_on((Ipv4Addr::LOCALHOST.into(), 8), None);
}

#[test]
fn conforms_with_a_worker() {
    conforms_on((Ipv4Addr::LOCALHOST.into(), 8), Some(vec![0, 1]));
}

#[test]
#[ignore = "needs ::1, which many containers lack; ci/test-examples runs it in a namespace"]
fn conforms_on_ipv6() {
    conforms_on((Ipv6Addr::LOCALHOST.into(), 128), None);
}
