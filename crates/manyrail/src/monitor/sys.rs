//! The system calls of monitoring that the standard library lacks.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

pub(super) fn memory_file(name: &str) -> io::Result<File> {
    let name = CString::new(name)?;
    // SAFETY: the name ends in a zero and outlives the call.
    let fd = checked(unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

pub(super) fn set_nonblocking(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the call touches no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
}

fn lock_command(file: &File, command: libc::c_int) -> io::Result<libc::flock> {
    // SAFETY: the structure is all integers. Zeros stand for the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    // SAFETY: both commands that are used take a pointer to this structure.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock)
}

/// Takes a POSIX lock, which belongs to this process and not to its children.
pub(super) fn lock(file: &File) -> io::Result<()> {
    lock_command(file, libc::F_SETLK).map(drop)
}

/// The other process that holds the lock, by its number in our namespace.
pub(super) fn lock_holder(file: &File) -> Option<u32> {
    let lock = lock_command(file, libc::F_GETLK).ok()?;
    (lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid as u32)
}

pub(super) fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit64 {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a structure of the type that the call fills.
    unsafe { libc::getrlimit64(libc::RLIMIT_FSIZE, &raw mut limit) };
    limit.rlim_cur
}

pub(super) fn at_exit(call: extern "C" fn()) {
    // SAFETY: glibc runs a shared library's handlers when it is unloaded, so `call` is still there.
    unsafe { libc::atexit(call) };
}
