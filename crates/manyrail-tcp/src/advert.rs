//! A TCP rail's advert: its listeners as text, `10.0.0.1:4000,[fe80::1]:4001`.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use manyrail_core::Reach;

pub(crate) const MAX_ADDRESSES: usize = 8;

/// A way to call another rail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Path {
    pub from: IpAddr,
    pub to: SocketAddr,
    pub reach: Reach,
}

pub(crate) fn encode(listeners: impl Iterator<Item = SocketAddr>) -> Vec<u8> {
    // A scope names an interface of ours, and means nothing to a peer.
    let texts =
        listeners.map(|listener| SocketAddr::new(listener.ip(), listener.port()).to_string());
    texts.collect::<Vec<_>>().join(",").into_bytes()
}

/// The ways from our addresses to an advert's, best first.
pub(crate) fn paths(ours: &[(IpAddr, u8)], advert: &[u8]) -> Vec<Path> {
    let text = str::from_utf8(advert).unwrap_or_default();
    let theirs = text
        .split(',')
        .take(MAX_ADDRESSES)
        .filter_map(|item| item.parse::<SocketAddr>().ok());
    let best_to = |to: SocketAddr| {
        let paths = ours.iter().rev().map(|&(from, prefix)| Path {
            from,
            to,
            reach: reach(from, prefix, to.ip()),
        });
        paths
            .max_by_key(|path| path.reach)
            .filter(|path| path.reach != Reach::Never)
    };
    let mut paths: Vec<_> = theirs.filter_map(best_to).collect();
    paths.sort_by_key(|path| (path.reach != Reach::Likely, is_link_local(path.from)));
    paths
}

fn reach(from: IpAddr, prefix: u8, to: IpAddr) -> Reach {
    let kind = |ip: IpAddr| (ip.is_ipv4(), ip.is_loopback(), is_link_local(ip));
    if to.is_unspecified() || !(from.is_unspecified() || kind(from) == kind(to)) {
        Reach::Never
    } else if !is_link_local(from)
        && IpNet::new(from, prefix).is_ok_and(|subnet| subnet.contains(&to))
    {
        Reach::Likely
    } else {
        Reach::Possible
    }
}

/// Every link has this subnet, so sharing it says nothing.
pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ways(ours: &[&str], advert: &str) -> Vec<(String, Reach)> {
        let subnets = ours.iter().map(|text| text.parse::<IpNet>().unwrap());
        let ours: Vec<_> = subnets
            .map(|subnet| (subnet.addr(), subnet.prefix_len()))
            .collect();
        paths(&ours, advert.as_bytes())
            .iter()
            .map(|path| (format!("{} {}", path.from, path.to), path.reach))
            .collect()
    }

    #[test]
    fn a_shared_subnet_comes_first_and_link_local_last() {
        let found = ways(
            &["10.0.0.1/24", "10.0.1.1/24", "fe80::1/64"],
            "[fe80::2]:3,10.9.0.2:1,10.0.1.2:2",
        );
        let expected = [
            ("10.0.1.1 10.0.1.2:2".into(), Reach::Likely),
            ("10.0.0.1 10.9.0.2:1".into(), Reach::Possible),
            ("fe80::1 [fe80::2]:3".into(), Reach::Possible),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn other_families_loopback_and_garbage_are_out_of_reach() {
        assert_eq!(
            ways(&["10.0.0.1/24"], "[fd00::2]:1,127.0.0.1:1,0.0.0.0:1,eth0,"),
            []
        );
    }
}
