//! Sizes, rates, times and CPU lists as people write them.

use std::time::Duration;

use rail_manager::{CpuSet, LocalRank, Rate, parse_size};

use crate::{assert_mentions, toml};

#[test]
fn sizes() {
    for text in [
        "65536",
        "64k",
        "64K",
        "64KiB",
        " 64 kB ",
        "0x10000",
        "65_536",
        "0.0625M",
        "65536 bytes",
    ] {
        assert_eq!(parse_size(text), Ok(65536), "{text}");
    }
    assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
    for text in [
        "",
        "k",
        "-1",
        "1.5",
        "65,536",
        "64 kilo",
        "1e3",
        "20000000T",
        "1.2.3k",
    ] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn rates() {
    for text in [
        "100 Gb/s",
        "100G",
        "100gbit",
        "100 Gbps",
        "100GbE",
        "12.5 GB/s",
        "100000 Mbit/s",
        "100 Gb/sec",
    ] {
        assert_eq!(
            text.parse(),
            Ok(Rate::from_bits_per_second(100_000_000_000)),
            "{text}"
        );
    }
    for text in ["100", "0G", "fast", "100 Gib/s", "100/s", "1µb"] {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
    assert_eq!("2500mbit".parse::<Rate>().unwrap().to_string(), "2.5 Gb/s");
}

#[test]
fn times() {
    for text in ["90", "90.0", "'90s'", "'1.5 min'", "'90000MS'"] {
        assert_eq!(
            toml(&format!("timeouts.peer = {text}"))
                .transport()
                .peer_timeout,
            Some(Duration::from_secs(90)),
            "{text}"
        );
    }
}

#[test]
fn cpu_lists() {
    let set: CpuSet = " 8, 0 - 3,2,63-64,".parse().unwrap();
    assert_eq!(set.iter().collect::<Vec<_>>(), [0, 1, 2, 3, 8, 63, 64]);
    assert_eq!(set.to_string(), "0-3,8,63-64");
    for (text, cause) in [
        ("3-1", "rising"),
        ("x", "0-3,8"),
        ("0-4294967296", "limit"),
        (&"1,".repeat(40_000), "limit"),
    ] {
        assert_mentions(text.parse::<CpuSet>().unwrap_err(), &[cause]);
    }
}

#[test]
fn a_local_rank_lies_below_its_size() {
    assert!(LocalRank::new(7, 8).is_ok());
    assert!(
        LocalRank::new(8, 8).is_err()
            && LocalRank::new(0, 0).is_err()
            && LocalRank::new(0, u32::MAX).is_err()
    );
}
