//! Threads that the program never notices.

use std::thread::{Builder, JoinHandle};
use std::{io, process};

use nix::sys::signal::{SigSet, SigmaskHow};

/// A thread that takes none of the program's signals. Dropping it waits for its end, since our
/// library may be unloaded next.
#[derive(Debug)]
pub struct Thread {
    handle: Option<JoinHandle<()>>,
    process: u32,
}

impl Thread {
    /// Starts `work`.
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
        // The thread inherits the mask, so there is no moment at which it could take a signal.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let handle = Builder::new().name(name.into()).spawn(work);
        mask.thread_set_mask()?;
        Ok(Thread {
            handle: Some(handle?),
            process: process::id(),
        })
    }

    /// Whether its work has returned.
    pub fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let handle = self.handle.take();
        if self.process == process::id() {
            // A panic there has been printed already.
            let _ = handle.map(JoinHandle::join);
        } else {
            // A forked child has the handle, but not the thread.
            std::mem::forget(handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use nix::sys::signal::Signal::SIGALRM;

    use super::*;

    #[test]
    fn only_the_new_thread_has_signals_blocked_and_a_drop_waits_for_it() {
        let is_blocked = || SigSet::thread_get_mask().unwrap().contains(SIGALRM);
        let (report, reported) = mpsc::channel();
        drop(Thread::spawn("test", move || report.send(is_blocked()).unwrap()).unwrap());
        assert_eq!((reported.try_recv(), is_blocked()), (Ok(true), false));
    }
}
