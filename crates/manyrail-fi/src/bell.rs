//! A wait object: a futex for our own blocking calls and, for `FI_WAIT_FD`, an eventfd as well.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

/// A sleeper calls `listen`, looks for news once more, then sleeps. While nobody listens, ringing
/// costs one load.
pub(crate) struct Bell {
    listening: AtomicBool,
    rings: AtomicU32,
    descriptor: Option<manyrail_os::Bell>,
}

/// The state of a bell when a sleeper began to listen.
pub(crate) struct Ticket(u32);

impl Bell {
    pub(crate) fn new() -> Bell {
        Bell {
            listening: AtomicBool::new(false),
            rings: AtomicU32::new(0),
            descriptor: None,
        }
    }

    pub(crate) fn with_descriptor() -> io::Result<Bell> {
        Ok(Bell {
            // A program that polls without `fi_trywait` then spins, where it would hang.
            listening: AtomicBool::new(true),
            descriptor: Some(manyrail_os::Bell::new()?),
            ..Bell::new()
        })
    }

    pub(crate) fn descriptor(&self) -> Option<RawFd> {
        Some(self.descriptor.as_ref()?.as_fd().as_raw_fd())
    }

    pub(crate) fn listen(&self) -> Ticket {
        let ticket = Ticket(self.rings.load(SeqCst));
        self.listening.store(true, SeqCst);
        ticket
    }

    /// Makes the descriptor unreadable until the next ring.
    pub(crate) fn rearm(&self) {
        if let Some(descriptor) = &self.descriptor {
            descriptor.hush();
        }
        self.listen();
    }

    #[inline]
    pub(crate) fn ring(&self) {
        if self.listening.load(SeqCst) {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        self.listening.store(false, SeqCst);
        self.rings.fetch_add(1, SeqCst);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, None);
        if let Some(descriptor) = &self.descriptor {
            descriptor.ring();
        }
    }

    /// Sleeps until a ring after `ticket`, or for `limit`. False if a signal's handler ran.
    pub(crate) fn sleep(&self, ticket: Ticket, limit: Option<Duration>) -> bool {
        let limit = limit.map(|limit| libc::timespec {
            tv_sec: limit.as_secs() as _,
            tv_nsec: limit.subsec_nanos() as _,
        });
        self.futex(libc::FUTEX_WAIT, ticket.0, limit.as_ref()) >= 0
            || io::Error::last_os_error().kind() != io::ErrorKind::Interrupted
    }

    fn futex(&self, call: i32, value: u32, limit: Option<&libc::timespec>) -> libc::c_long {
        let call = call | libc::FUTEX_PRIVATE_FLAG;
        let limit = limit.map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the word and the limit outlive the call, which only reads them.
        unsafe { libc::syscall(libc::SYS_futex, self.rings.as_ptr(), call, value, limit) }
    }
}
