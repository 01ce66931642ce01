//! The system calls that socket2 lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use socket2::Socket;

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Whether the call that failed should simply be made again later.
#[inline]
pub(crate) fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

/// What a socket is watched for. Errors and hang-ups are reported regardless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interest {
    pub read: bool,
    pub write: bool,
}

impl Interest {
    pub(crate) const READ: Interest = Interest {
        read: true,
        write: false,
    };
}

/// A level-triggered epoll set.
pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Epoll> {
        // SAFETY: the call takes no pointer, and its result is a new descriptor that we alone own.
        Ok(Epoll(unsafe {
            OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?)
        }))
    }

    pub(crate) fn add(&self, fd: &impl AsRawFd, interest: Interest) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd.as_raw_fd(), interest)
    }

    pub(crate) fn change(&self, fd: &impl AsRawFd, interest: Interest) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd.as_raw_fd(), interest)
    }

    /// Closing is not enough: a forked child may keep the socket open.
    pub(crate) fn remove(&self, fd: &impl AsRawFd) {
        // It fails only for a socket that is not in the set.
        let _ = self.control(libc::EPOLL_CTL_DEL, fd.as_raw_fd(), Interest::READ);
    }

    fn control(&self, operation: libc::c_int, fd: RawFd, interest: Interest) -> io::Result<()> {
        let flag = |wanted, flag| if wanted { flag as u32 } else { 0 };
        let events = flag(interest.read, libc::EPOLLIN) | flag(interest.write, libc::EPOLLOUT);
        let mut event = libc::epoll_event {
            events,
            u64: fd as u64,
        };
        // SAFETY: `event` outlives the call.
        checked(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), operation, fd, &mut event) }).map(drop)
    }

    /// Sockets that are ready now, and for what. One in error is ready for both.
    #[inline]
    pub(crate) fn ready(&self) -> impl Iterator<Item = (RawFd, Interest)> + use<> {
        const BATCH: usize = 32;
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
        // SAFETY: the kernel writes at most `BATCH` events into an array of that many.
        let count = unsafe {
            libc::epoll_wait(
                self.0.as_raw_fd(),
                events.as_mut_ptr(),
                BATCH as libc::c_int,
                0,
            )
        };
        events.into_iter().take(count.max(0) as usize).map(|event| {
            let has = |flag: libc::c_int| {
                event.events & (flag | libc::EPOLLERR | libc::EPOLLHUP) as u32 != 0
            };
            (
                event.u64 as RawFd,
                Interest {
                    read: has(libc::EPOLLIN),
                    write: has(libc::EPOLLOUT),
                },
            )
        })
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn set_option<T>(
    socket: &Socket,
    level: libc::c_int,
    name: libc::c_int,
    value: T,
) -> io::Result<()> {
    let len = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel reads `len` bytes of `value`, which outlives the call.
    checked(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            len,
        )
    })
    .map(drop)
}

pub(crate) fn set_pacing_rate(socket: &Socket, bytes_a_second: f64) -> io::Result<()> {
    set_option(
        socket,
        libc::SOL_SOCKET,
        libc::SO_MAX_PACING_RATE,
        bytes_a_second as libc::c_ulong,
    )
}

/// Leaves the choice of port to `connect`, which can give one port to calls to many peers.
pub(crate) fn defer_port(socket: &Socket) -> io::Result<()> {
    set_option::<libc::c_int>(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)
}

pub(crate) fn tcp_info(socket: &Socket) -> io::Result<libc::tcp_info> {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure is all integers, so zeroes are valid, and the kernel writes at most `len` bytes.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        checked(libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        ))?;
        Ok(info)
    }
}

/// The index of a network interface.
pub(crate) fn interface_index(name: &str) -> io::Result<u32> {
    let name = std::ffi::CString::new(name)?;
    // SAFETY: `name` is a terminated string that outlives the call.
    match unsafe { libc::if_nametoindex(name.as_ptr()) } {
        0 => Err(io::Error::last_os_error()),
        index => Ok(index),
    }
}

/// An eventfd, with which one thread wakes another.
pub(crate) struct Bell(File);

impl Bell {
    pub(crate) fn new() -> io::Result<Bell> {
        // SAFETY: the call takes no pointer, and its result is a new descriptor that we alone own.
        Ok(Bell(unsafe {
            File::from_raw_fd(checked(libc::eventfd(
                0,
                libc::EFD_CLOEXEC | libc::EFD_NONBLOCK,
            ))?)
        }))
    }

    pub(crate) fn ring(&self) {
        // It fails only if the count is full, which wakes as well.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub(crate) fn hush(&self) {
        // It fails only if it was not rung.
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsRawFd for Bell {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Sleeps until one of the descriptors is writable, if that is set, or else readable.
pub(crate) fn wait_for(fds: impl Iterator<Item = (RawFd, bool)>) {
    let watch = |(fd, write)| libc::pollfd {
        fd,
        events: if write { libc::POLLOUT } else { libc::POLLIN },
        revents: 0,
    };
    let mut fds: Vec<_> = fds.map(watch).collect();
    // SAFETY: the kernel uses that many entries of the vector. After an error the caller looks again.
    unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as libc::nfds_t, -1) };
}

/// Keeps the program's signals from this thread, and pins it to `cpus` if it may run there.
pub(crate) fn settle_thread(cpus: &[usize]) {
    // SAFETY: both sets are plain bits, valid when zeroed, and outlive the calls. `CPU_SET` is given
    // only numbers that fit. The kernel refuses an empty set, which leaves the thread unpinned.
    unsafe {
        let (mut signals, mut set) = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        for &cpu in cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize) {
            libc::CPU_SET(cpu, &mut set);
        }
        libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set);
    }
}
