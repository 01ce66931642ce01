//! Turns a call that panics, or never returns, into a broken rule.

use std::any::Any;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::rule::{Checked, Rule};

/// How many calls a check has made into its rails, and the last one's name.
#[derive(Clone, Default)]
pub(super) struct Pulse(Arc<Mutex<(u64, &'static str)>>);

impl Pulse {
    pub(super) fn beat(&self, call: &'static str) {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *last = (last.0 + 1, call);
    }

    fn last(&self) -> (u64, &'static str) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `check` on a thread. One that blocks is left behind, with the memory that it lent.
pub(super) fn watch<T: Send + 'static>(
    patience: Duration,
    check: impl FnOnce(Pulse) -> Checked<T> + Send + 'static,
) -> Checked<T> {
    let pulse = Pulse::default();
    let (running, ended) = mpsc::channel::<()>();
    let worker = thread::spawn({
        let pulse = pulse.clone();
        move || {
            let _running = running;
            check(pulse)
        }
    });
    let mut seen = pulse.last();
    while ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
        let (before, now) = (seen, pulse.last());
        if now == before {
            let detail = format!("`{}` has not returned after {patience:?}", now.1);
            return Err(Rule::NoBlocking.broken(detail));
        }
        seen = now;
    }
    worker.join().unwrap_or_else(|panic| {
        let detail = format!("`{}` panicked: {}", pulse.last().1, message(&*panic));
        Err(Rule::NoPanic.broken(detail))
    })
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
