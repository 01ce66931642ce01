//! The TCP rail keeps the rules of the `Rail` trait.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use manyrail_tcp::{TcpConfig, TcpRail};
use manyrail_testkit::conformance;

fn conforms_on(address: (IpAddr, u8)) {
    let open = || TcpRail::open(TcpConfig::new("lo", [address])).unwrap();
    let report = conformance::check(|| (open(), open())).unwrap();
    for name in ["placing", "waking"] {
        assert!(report.passed.contains(&name), "{report:?}");
    }
}

#[test]
fn conforms_on_ipv4() {
    conforms_on((Ipv4Addr::LOCALHOST.into(), 8));
}

#[test]
#[ignore = "needs ::1, which many containers lack; ci/test-examples runs it in a namespace"]
fn conforms_on_ipv6() {
    conforms_on((Ipv6Addr::LOCALHOST.into(), 128));
}
