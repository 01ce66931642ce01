//! A low limit on locked memory.
#![allow(unsafe_code)]

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Lowers `ulimit -l` while it lives.
pub(crate) struct Memlock(u64, u64);

impl Memlock {
    pub(crate) fn kib(limit: u64) -> Memlock {
        let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
        setrlimit(Resource::RLIMIT_MEMLOCK, limit << 10, hard).unwrap();
        Memlock(soft, hard)
    }
}

impl Drop for Memlock {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, self.0, self.1);
    }
}

/// Sets root's exemption from the limit aside while it lives. The kernel refuses calls on a device
/// that was opened under other credentials, so rails must not outlive it.
pub(crate) struct Unprivileged(libc::uid_t);

impl Unprivileged {
    pub(crate) fn new() -> Unprivileged {
        const NOBODY: libc::uid_t = 65534;
        // SAFETY: neither call takes a pointer.
        unsafe {
            let user = libc::geteuid();
            assert!(user != 0 || libc::seteuid(NOBODY) == 0);
            Unprivileged(user)
        }
    }
}

impl Drop for Unprivileged {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::seteuid(self.0) };
    }
}
