//! Waking a thread that sleeps on descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// A descriptor that is readable from a [`ring`](Bell::ring) until the next [`hush`](Bell::hush).
#[derive(Debug)]
pub struct Bell(EventFd);

impl Bell {
    /// A bell that has not rung.
    pub fn new() -> io::Result<Bell> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        Ok(Bell(EventFd::from_flags(flags)?))
    }

    /// Makes it readable.
    pub fn ring(&self) {
        // It fails only if the count is full, and so readable already.
        let _ = self.0.write(1);
    }

    /// Makes it unreadable.
    pub fn hush(&self) {
        // It fails only if it was not rung.
        let _ = self.0.read();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

    use super::*;

    #[test]
    fn one_hush_ends_any_number_of_rings() {
        let bell = Bell::new().unwrap();
        let readable = || {
            let mut fds = [PollFd::new(bell.as_fd(), PollFlags::POLLIN)];
            poll(&mut fds, PollTimeout::ZERO) == Ok(1)
        };
        bell.hush();
        assert!(!readable());
        bell.ring();
        bell.ring();
        assert!(readable());
        bell.hush();
        assert!(!readable());
    }
}
