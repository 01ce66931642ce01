//! Makes a rail's sockets, each tied to its device.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::net::if_::if_nametoindex;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::IpBindAddressNoPort;
use socket2::{Domain, Socket, Type};

use crate::advert::{Path, is_link_local};
use crate::{TcpConfig, sys};

const BACKLOG: i32 = 4096;

pub(crate) struct Sockets {
    pub config: TcpConfig,
    /// The device's index, which link-local addresses need.
    scope: u32,
    /// Whether the kernel has refused to bind to the device, as before Linux 5.7 it does for users.
    pub unbound: bool,
}

impl Sockets {
    pub(crate) fn new(config: TcpConfig) -> io::Result<Sockets> {
        let scope = config.device.as_deref().map_or(Ok(0), if_nametoindex)?;
        Ok(Sockets {
            config,
            scope,
            unbound: false,
        })
    }

    pub(crate) fn listen(&mut self, ip: IpAddr) -> io::Result<Socket> {
        let ports = self.config.ports.clone().unwrap_or(0..=0);
        // Ranks that start together do not all begin at the first port.
        let start = std::process::id() as usize % ports.len().max(1);
        for port in ports.clone().skip(start).chain(ports.clone().take(start)) {
            match self.listen_at(self.scoped(SocketAddr::new(ip, port))) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                outcome => return outcome,
            }
        }
        let text = match ports.into_inner() {
            (first, last) if first == last => format!("TCP port {first} is in use"),
            (first, last) => format!("all of TCP ports {first} to {last} are in use"),
        };
        Err(io::Error::new(io::ErrorKind::AddrInUse, text))
    }

    fn listen_at(&mut self, address: SocketAddr) -> io::Result<Socket> {
        let socket = self.socket(address)?;
        socket.set_reuse_address(address.port() != 0)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
            // A new address is tentative for a second or so.
            socket.set_freebind_v6(true)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    }

    /// Starts a call, which may not have been answered yet.
    pub(crate) fn call(&mut self, path: Path) -> io::Result<Socket> {
        let socket = self.socket(path.to)?;
        self.prepare(&socket)?;
        if !path.from.is_unspecified() {
            // Leaves the choice of port to `connect`, which can give one port to calls to many peers.
            setsockopt(&socket, IpBindAddressNoPort, &true)?;
            socket.bind(&self.scoped(SocketAddr::new(path.from, 0)).into())?;
        }
        match socket.connect(&self.scoped(path.to).into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    pub(crate) fn accept(&self, listener: &Socket) -> io::Result<Socket> {
        let (socket, _) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        self.prepare(&socket)?;
        Ok(socket)
    }

    fn prepare(&self, socket: &Socket) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        self.config
            .pacing_rate
            .map_or(Ok(()), |rate| sys::set_pacing_rate(socket, rate))
    }

    fn socket(&mut self, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        match self
            .config
            .device
            .as_ref()
            .map(|device| socket.bind_device(Some(device.as_bytes())))
        {
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.unbound = true
            }
            Some(Err(error)) => return Err(error),
            _ => {}
        }
        Ok(socket)
    }

    fn scoped(&self, mut address: SocketAddr) -> SocketAddr {
        if let (true, SocketAddr::V6(address)) = (is_link_local(address.ip()), &mut address) {
            address.set_scope_id(self.scope);
        }
        address
    }
}

/// The cure for an error that means that descriptors or memory have run out.
pub(crate) fn shortage(error: &io::Error) -> Option<String> {
    let cure = match error.raw_os_error()? {
        libc::EMFILE => "raise `ulimit -n`",
        libc::ENFILE => "raise the sysctl fs.file-max",
        libc::ENOBUFS | libc::ENOMEM => "the host is short of memory",
        _ => return None,
    };
    Some(format!("cannot open a socket: {error}; {cure}"))
}
