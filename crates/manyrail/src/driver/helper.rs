//! The helper thread. It stands by while the program polls, and drives the engine when it does not:
//! a program may send, and then compute for minutes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, SigmaskHow};

use super::{Handler, Shared};

/// The helper takes over after one to two of these pass with no poll.
const TICK: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) fn spawn<H: Handler>(shared: Arc<Shared<H>>) -> io::Result<JoinHandle<()>> {
    let rails: Vec<OwnedFd> = shared
        .lock()
        .engine
        .wait_fds()
        .map(|fd| fd.try_clone_to_owned())
        .collect::<Result<_, _>>()?;
    // The thread inherits the mask, and so never takes a signal that the program waits for.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let thread = std::thread::Builder::new()
        .name("manyrail".into())
        .spawn(move || run(&shared, &rails));
    mask.thread_set_mask()?;
    thread
}

fn run<H: Handler>(shared: &Shared<H>, rails: &[OwnedFd]) {
    let fds = [shared.bell.as_fd()]
        .into_iter()
        .chain(rails.iter().map(AsFd::as_fd));
    let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    loop {
        if shared.attended.swap(false, Ordering::Relaxed) {
            sleep(shared, &mut fds[..1], TICK);
            continue;
        }
        let (mut state, _) = shared.enter();
        if state.closed {
            return;
        }
        let busy = state.engine.progress();
        shared.dispatch(&mut state);
        let timeout = if busy {
            Duration::ZERO
        } else {
            state.engine.arm()
        };
        state.helper_asleep = !timeout.is_zero();
        drop(state);
        if !timeout.is_zero() {
            sleep(shared, &mut fds, timeout);
        }
    }
}

/// Sleeps until a descriptor is readable. The first is the bell.
fn sleep<H>(shared: &Shared<H>, fds: &mut [PollFd<'_>], timeout: Duration) {
    // After an error, as after any other wake, the caller looks again.
    if ppoll(fds, Some(timeout.min(LONGEST_SLEEP).into()), None).is_ok()
        && fds[0].any() == Some(true)
    {
        let _ = shared.bell.read();
    }
}
