//! The running machine.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use super::port::{Detail, Interface, is_link_local};
use super::{Class, Port, State};
use crate::Error;

pub(super) fn interfaces() -> Result<Vec<Port>, Error> {
    let entries: Vec<InterfaceAddress> = getifaddrs()
        .map_err(|errno| Error::Interfaces(io::Error::from(errno)))?
        .collect();
    let mut ports: Vec<Port> = Vec::new();
    for entry in &entries {
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let index = ports
            .iter()
            .position(|port| port.name == name)
            .unwrap_or_else(|| {
                let class = if entry.flags.contains(InterfaceFlags::IFF_LOOPBACK) {
                    Class::Loopback
                } else {
                    Class::Ip
                };
                let mut port =
                    Port::new(name.into(), class, Detail::Interface(Interface::default()));
                port.state = if entry
                    .flags
                    .contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_LOWER_UP)
                {
                    State::Active
                } else {
                    State::Down
                };
                ports.push(port);
                ports.len() - 1
            });
        ports[index].addresses.extend(address(entry));
    }
    for port in &mut ports {
        port.addresses
            .sort_by_key(|net| (is_link_local(net.addr()), net.addr().is_ipv6()));
    }
    Ok(ports)
}

fn address(entry: &InterfaceAddress) -> Option<IpNet> {
    let ip = |address: &SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    IpNet::with_netmask(ip(entry.address.as_ref()?)?, ip(entry.netmask.as_ref()?)?).ok()
}
