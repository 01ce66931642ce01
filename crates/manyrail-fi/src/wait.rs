//! Blocking on a queue, a counter or a wait set.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::bell::Bell;
use crate::error::{Result, system_errno};
use crate::sets::WaitSet;
use crate::sys::*;

/// How long a blocking call drives progress itself before it sleeps: a few round trips.
const SPIN: Duration = Duration::from_micros(100);

/// Something that can be waited for.
pub(crate) trait Waitable: Send + Sync {
    fn wait_object(&self) -> &WaitObject;

    /// Makes progress, and says whether a sleeper would miss something.
    fn has_news(&self) -> bool;

    /// Leaves progress to the endpoints' helper threads, at once.
    fn hand_over(&self);

    /// As `has_news`, for `fi_poll`, which keeps an account of its own.
    fn poll(&self) -> bool {
        self.has_news()
    }

    /// `fi_trywait`: succeeds if it is safe to sleep on the descriptor.
    fn try_wait(&self) -> Result {
        let bell = &self.wait_object().bell;
        bell.rearm();
        if self.has_news() {
            // Another thread may be asleep on the descriptor that was just cleared.
            bell.ring();
            return Err(FI_EAGAIN);
        }
        self.hand_over();
        Ok(())
    }
}

/// A queue's `sread`: repeats `read` while it finds nothing, until `timeout` or a signal.
pub(crate) fn read_blocking<T>(
    on: &impl Waitable,
    timeout: i32,
    mut read: impl FnMut() -> Result<T>,
    mut give_up: impl FnMut() -> bool,
) -> Result<T> {
    let outcome = block(on, timeout, |interrupted| match read() {
        Err(FI_EAGAIN) if !interrupted && !give_up() => None,
        outcome => Some(outcome),
    });
    outcome.unwrap_or(Err(FI_EAGAIN))
}

/// Repeats `attempt` until it gives something, sleeping between tries, for `timeout` milliseconds
/// or, if that is negative, for ever. `attempt` is told whether a signal cut the sleep short.
pub(crate) fn block<T>(
    on: &impl Waitable,
    timeout: i32,
    mut attempt: impl FnMut(bool) -> Option<T>,
) -> Option<T> {
    let start = Instant::now();
    let limit = u64::try_from(timeout).ok().map(Duration::from_millis);
    let bell = &on.wait_object().bell;
    let (mut ticket, mut interrupted) = (None, false);
    loop {
        if let Some(outcome) = attempt(interrupted) {
            return Some(outcome);
        }
        let waited = start.elapsed();
        let left = limit.map(|limit| limit.saturating_sub(waited));
        if left == Some(Duration::ZERO) {
            return None;
        } else if let Some(ticket) = ticket.take() {
            on.hand_over();
            interrupted = !bell.sleep(ticket, left);
        } else if waited > SPIN {
            ticket = Some(bell.listen());
        }
    }
}

/// What a queue, counter or wait set was opened to be waited on with.
pub(crate) struct WaitObject {
    pub(crate) kind: fi_wait_obj,
    pub(crate) bell: Arc<Bell>,
    pub(crate) set: Option<Arc<WaitSet>>,
}

impl WaitObject {
    pub(crate) fn new(kind: fi_wait_obj, set: Option<Arc<WaitSet>>) -> Result<WaitObject> {
        let bell = match kind {
            FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD => Arc::new(Bell::new()),
            FI_WAIT_FD => Bell::with_descriptor()
                .map_err(|error| system_errno(&error))?
                .into(),
            FI_WAIT_SET => set.as_ref().ok_or(FI_EINVAL)?.wait_object().bell.clone(),
            _ => return Err(FI_ENOSYS),
        };
        Ok(WaitObject { kind, bell, set })
    }
}
