//! The running machine.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use nix::unistd::{AccessFlags, access};

use super::port::{Detail, Interface, Role, is_link_local};
use super::sysfs::Sysfs;
use super::{Class, Port, State};
use crate::Error;

/// The interfaces of this network namespace.
///
/// `/sys` shows those of whoever mounted it, so it only adds to what getifaddrs lists.
pub(super) fn interfaces(sysfs: &Sysfs) -> Result<Vec<Port>, Error> {
    let mut by_name: BTreeMap<String, Vec<InterfaceAddress>> = BTreeMap::new();
    for entry in getifaddrs().map_err(|errno| Error::Interfaces(errno.into()))? {
        // An IPv4 address may carry a label, as in eth0:1.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        by_name.entry(name.into()).or_default().push(entry);
    }
    Ok(by_name
        .iter()
        .map(|(name, entries)| interface(sysfs, name, entries))
        .collect())
}

fn interface(sysfs: &Sysfs, name: &str, entries: &[InterfaceAddress]) -> Port {
    let flagged = |flags| entries.iter().any(|entry| entry.flags.contains(flags));
    let described = is_in_sysfs(sysfs, name, entries)
        .then(|| sysfs.interface(name))
        .flatten();
    let mut port = described.unwrap_or_else(|| {
        let role = if flagged(InterfaceFlags::IFF_POINTOPOINT) {
            Role::Tunnel
        } else {
            Role::Plain
        };
        Port::new(
            name,
            Class::Ip,
            Detail::Interface(Interface {
                role,
                ..Interface::default()
            }),
        )
    });
    if flagged(InterfaceFlags::IFF_LOOPBACK) {
        port.class = Class::Loopback;
    }
    // IFF_RUNNING trails the carrier by up to a second.
    let up = flagged(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING)
        || flagged(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_LOWER_UP)
            && !flagged(InterfaceFlags::IFF_DORMANT);
    port.state = if up { State::Active } else { State::Down };
    port.addresses = entries.iter().filter_map(address).collect();
    port.addresses
        .sort_by_key(|net| (is_link_local(net.addr()), net.addr().is_ipv6()));
    if up && port.addresses.is_empty() {
        port.obstacle = Some("has no IP address".into());
    }
    port
}

/// Whether sysfs shows this very interface, and not another namespace's of the same name.
fn is_in_sysfs(sysfs: &Sysfs, name: &str, entries: &[InterfaceAddress]) -> bool {
    let dir = sysfs.root().join("class/net").join(name);
    let Some(link) = entries
        .iter()
        .find_map(|entry| entry.address.as_ref()?.as_link_addr())
    else {
        // A tunnel has no hardware address, and is listed without its index.
        return dir
            .number::<u8>("addr_len")
            .is_none_or(|length| length != 6);
    };
    let same_mac = link.halen() != 6
        || dir
            .text("address")
            .is_none_or(|mac| mac == link.to_string());
    same_mac
        && dir
            .number("ifindex")
            .is_none_or(|index: usize| index == link.ifindex())
}

fn address(entry: &InterfaceAddress) -> Option<IpNet> {
    let ip = |address: &SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    IpNet::with_netmask(ip(entry.address.as_ref()?)?, ip(entry.netmask.as_ref()?)?).ok()
}

/// The RDMA ports. A container is often shown devices whose files it was not given.
pub(super) fn rdma_ports(sysfs: &Sysfs) -> Vec<Port> {
    let mut ports = sysfs.rdma_ports();
    let verbs = sysfs.root().join("class/infiniband_verbs");
    for file in verbs.list() {
        let Some(device) = verbs.join(&file).text("ibdev") else {
            continue;
        };
        let path = Path::new("/dev/infiniband").join(&file);
        let Err(errno) = access(&path, AccessFlags::R_OK | AccessFlags::W_OK) else {
            continue;
        };
        for port in &mut ports {
            if port.state != State::Down && port.rdma().is_some_and(|rdma| rdma.device == device) {
                port.obstacle = Some(format!(
                    "needs {}, which cannot be opened ({})",
                    path.display(),
                    errno.desc()
                ));
            }
        }
    }
    ports
}
