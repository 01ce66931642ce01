//! The socket options that neither socket2 nor nix has, and the errors that are none.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use socket2::Socket;

/// Whether the call that failed should simply be made again later.
#[inline]
pub(crate) fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

pub(crate) fn set_pacing_rate(socket: &Socket, bytes_a_second: f64) -> io::Result<()> {
    let (rate, name) = (bytes_a_second as libc::c_ulong, libc::SO_MAX_PACING_RATE);
    let (value, len) = ((&raw const rate).cast(), size_of_val(&rate) as _);
    // SAFETY: the kernel reads `len` bytes of `rate`, which outlives the call.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value, len)
    })?;
    Ok(())
}

pub(crate) fn tcp_info(socket: &Socket) -> io::Result<libc::tcp_info> {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure is all integers, so zeroes are valid, and the kernel writes at most `len` bytes.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        Errno::result(libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        ))?;
        Ok(info)
    }
}
