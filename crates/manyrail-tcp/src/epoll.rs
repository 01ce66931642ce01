//! Which of a rail's sockets are ready.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

/// Sockets reported by one call.
const BATCH: usize = 32;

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

    fn event(self, fd: BorrowedFd<'_>) -> EpollEvent {
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, self.read);
        flags.set(EpollFlags::EPOLLOUT, self.write);
        EpollEvent::new(flags, fd.as_raw_fd() as u64)
    }
}

/// A level-triggered epoll set.
pub(crate) struct Epoll(epoll::Epoll);

impl Epoll {
    pub(crate) fn new() -> io::Result<Epoll> {
        Ok(Epoll(epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
    }

    pub(crate) fn add(&self, fd: &impl AsFd, interest: Interest) -> io::Result<()> {
        Ok(self.0.add(fd, interest.event(fd.as_fd()))?)
    }

    pub(crate) fn change(&self, fd: &impl AsFd, interest: Interest) -> io::Result<()> {
        Ok(self.0.modify(fd, &mut interest.event(fd.as_fd()))?)
    }

    /// Closing is not enough: a forked child may keep the socket open.
    pub(crate) fn remove(&self, fd: &impl AsFd) {
        // It fails only for a socket that is not in the set.
        let _ = self.0.delete(fd);
    }

    /// Sockets that are ready now, and for what. One in error is ready for both.
    #[inline]
    pub(crate) fn ready(&self) -> impl Iterator<Item = (RawFd, Interest)> + use<> {
        let mut events = [EpollEvent::empty(); BATCH];
        let count = self.0.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        events.into_iter().take(count).map(|event| {
            let ended = EpollFlags::EPOLLERR | EpollFlags::EPOLLHUP;
            let has = |flag| event.events().intersects(flag | ended);
            let (read, write) = (has(EpollFlags::EPOLLIN), has(EpollFlags::EPOLLOUT));
            (event.data() as RawFd, Interest { read, write })
        })
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}
