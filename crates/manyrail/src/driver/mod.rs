//! Runs an engine: on its callers' threads while they call, and on a helper thread when they stop.
//!
//! This is what [`Endpoint`](crate::Endpoint) and the libfabric provider share, and no promise to
//! other users.

mod helper;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use std::time::{Duration, Instant};

use manyrail_core::engine::Level;
pub use manyrail_core::engine::{ClaimId, Completion, Engine, Event, ReceiveId};
use manyrail_core::{Address, Stats, Time};
pub use manyrail_core::{Buffer, Span};
use manyrail_os::{Bell, Thread};

use crate::monitor::Summary;
use crate::{Builder, OpenError, log};

/// A program that only sends is polled for this often, so that it does not vie with the helper.
const POLL_AT_LEAST: Duration = Duration::from_micros(250);
/// A poll this soon after one that completed something is skipped, once.
const FRESH: Duration = Duration::from_micros(20);
/// How long a waiting caller polls in vain before it offers its core, which the peer may be waiting
/// for, and before it sleeps.
const SPIN_ALONE: Duration = Duration::from_micros(30);
const SPIN: Duration = Duration::from_micros(300);
const CLOSING_TICK: Duration = Duration::from_millis(1);

/// Takes an engine's completions. It is called under the driver's lock, on any thread.
pub trait Handler: Send + 'static {
    /// Takes one.
    fn complete(&mut self, completion: Completion);
}

/// An engine, its lock and its helper thread. Dropping it closes it.
pub struct Driver<H: Handler> {
    shared: Arc<Shared<H>>,
    helper: Mutex<Option<Thread>>,
    summary: Mutex<Option<Summary>>,
    address: Address,
    linger: Duration,
    /// A forked child has our sockets but not our thread, and must leave both alone.
    process: u32,
}

struct Shared<H> {
    state: Mutex<State<H>>,
    /// Wakes callers that sleep until something completes.
    completed: Condvar,
    /// Wakes the helper.
    bell: Bell,
    /// Set by a caller's poll, and cleared by the helper, which takes over if it stays so.
    attended: AtomicBool,
    closed: AtomicBool,
    epoch: Instant,
}

struct State<H> {
    // First, so that the rails let go of memory that the handler may own.
    engine: Engine,
    handler: H,
    polled_at: Time,
    /// Whether the last call was a poll that completed something.
    just_completed: bool,
    /// Whether the helper sleeps on a deadline that a call may bring forward.
    helper_asleep: bool,
    sleepers: usize,
}

impl<H: Handler> Shared<H> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<H>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks, and tells the engine the time.
    #[inline]
    fn enter(&self) -> (MutexGuard<'_, State<H>>, Time) {
        let mut state = self.lock();
        let now = Time::ZERO + self.epoch.elapsed();
        state.engine.set_time(now);
        (state, now)
    }

    /// Hands out what the engine has finished, and what it has to say. Returns whether anything finished.
    #[inline]
    fn dispatch(&self, state: &mut State<H>) -> bool {
        let mut any = false;
        while let Some(completion) = state.engine.next_completion() {
            state.handler.complete(completion);
            any = true;
        }
        if any && state.sleepers > 0 {
            self.completed.notify_all();
        }
        while let Some(notice) = state.engine.next_notice() {
            let level = match notice.level {
                Level::Error => tracing::Level::ERROR,
                Level::Warn => tracing::Level::WARN,
                Level::Debug => tracing::Level::DEBUG,
            };
            log::tell(level, &notice.text);
        }
        any
    }

    /// One poll on a caller's thread.
    #[inline]
    fn poll(&self, state: &mut State<H>, now: Time) -> bool {
        self.attended.store(true, Ordering::Relaxed);
        state.polled_at = now;
        state.engine.progress()
    }

    /// Ends a caller's turn. Returns whether anything finished.
    #[inline]
    fn leave(&self, state: &mut State<H>) -> bool {
        if std::mem::take(&mut state.helper_asleep) {
            self.bell.ring();
        }
        self.dispatch(state)
    }
}

impl<H: Handler> Driver<H> {
    /// Opens the rails and starts the helper.
    pub fn open(builder: Builder, handler: H) -> Result<Driver<H>, OpenError> {
        let (engine, linger) = builder.assemble()?;
        let address = engine.address();
        let state = State {
            engine,
            handler,
            polled_at: Time::ZERO,
            just_completed: false,
            helper_asleep: false,
            sleepers: 0,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            completed: Condvar::new(),
            bell: Bell::new().map_err(OpenError::System)?,
            attended: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            epoch: Instant::now(),
        });
        let helper = helper::spawn(Arc::clone(&shared)).map_err(OpenError::System)?;
        let at_exit = Arc::clone(&shared);
        let summary =
            Summary::if_asked(move || Some(at_exit.state.try_lock().ok()?.engine.stats()));
        Ok(Driver {
            shared,
            summary: Mutex::new(summary),
            helper: Mutex::new(Some(helper)),
            address,
            linger,
            process: std::process::id(),
        })
    }

    /// The endpoint's address.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Runs `call` under the lock, then gives new completions to the handler.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut Engine, &mut H) -> R) -> R {
        let (mut guard, now) = self.shared.enter();
        let state = &mut *guard;
        let outcome = call(&mut state.engine, &mut state.handler);
        state.just_completed = false;
        if now >= state.polled_at + POLL_AT_LEAST {
            self.shared.poll(state, now);
        }
        self.shared.leave(state);
        outcome
    }

    /// Like `with`, for destructors: they also run in a forked child, where this does nothing.
    pub(crate) fn on_drop<R>(&self, call: impl FnOnce(&mut Engine, &mut H) -> R) {
        if std::process::id() == self.process {
            self.with(call);
        }
    }

    /// Polls once.
    #[inline]
    pub fn progress(&self) {
        self.progress_then(|_, _| ());
    }

    /// Polls once, and runs `call` on what that brought before letting go of the lock.
    #[inline]
    pub fn progress_then<R>(&self, call: impl FnOnce(&Engine, &mut H) -> R) -> R {
        let (mut guard, now) = self.shared.enter();
        let state = &mut *guard;
        // Clients read their queue until it is empty before they act on what they found.
        if !(std::mem::take(&mut state.just_completed) && now < state.polled_at + FRESH) {
            self.shared.poll(state, now);
            state.just_completed = self.shared.leave(state);
        }
        call(&state.engine, &mut state.handler)
    }

    /// Has the helper drive from now on, until the next poll. For a caller that is about to sleep.
    pub fn hand_over(&self) {
        self.shared.attended.store(false, Ordering::Relaxed);
        self.shared.bell.ring();
    }

    /// Gives the helper until `deadline` to deliver what has been sent, and leaves the endpoint open.
    /// It never blocks on the lock, which a thread that exits from a signal handler may hold.
    pub fn flush_before_exit(&self, deadline: Instant) {
        let owes = |state: MutexGuard<'_, State<H>>| state.engine.has_undelivered_messages();
        while std::process::id() == self.process
            && self.shared.state.try_lock().map_or(true, owes)
            && Instant::now() < deadline
        {
            self.hand_over();
            std::thread::sleep(CLOSING_TICK);
        }
    }

    /// The engine's counters.
    pub fn stats(&self) -> Stats {
        self.shared.lock().engine.stats()
    }

    /// Polls, at least once, and then sleeps, until `ready` gives something or `timeout` is over.
    /// `ready` must depend on completions alone.
    pub(crate) fn wait<R>(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut H) -> Option<R>,
    ) -> Option<R> {
        let (mut state, mut now) = self.shared.enter();
        let (deadline, mut busy_at) = (now + timeout, now);
        if let Some(outcome) = ready(&mut state.handler) {
            return Some(outcome);
        }
        while now < busy_at + SPIN {
            if self.shared.poll(&mut state, now) {
                busy_at = now;
            }
            self.shared.leave(&mut state);
            match ready(&mut state.handler) {
                None if now < deadline => drop(state),
                outcome => return outcome,
            }
            if now >= busy_at + SPIN_ALONE {
                std::thread::yield_now();
            }
            (state, now) = self.shared.enter();
        }
        self.hand_over();
        state.sleepers += 1;
        let mut outcome = None;
        let waiting = |state: &mut State<H>| {
            outcome = ready(&mut state.handler);
            outcome.is_none()
        };
        let woken = self
            .shared
            .completed
            .wait_timeout_while(state, deadline - now, waiting);
        woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
        outcome
    }

    /// Lingers until `settled` holds and peers have what we sent, or for as long as the policy
    /// allows. Then completes what is left as cancelled, and stops the helper.
    pub(crate) fn close(&self, settled: impl Fn(&H) -> bool) {
        if std::process::id() != self.process {
            return std::mem::forget(Arc::clone(&self.shared));
        }
        let Some(helper) = self
            .helper
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
        else {
            return;
        };
        let start = Instant::now();
        self.wait(self.linger, |handler| settled(handler).then_some(()));
        // Closing sends what is queued and then ends the lanes, so lanes are counted before it and
        // rails after.
        let summary = self.summary.lock().ok().and_then(|mut owed| owed.take());
        let summary = summary.map(|summary| (summary, self.stats().lanes));
        self.with(|engine, _| engine.begin_close());
        while !self.with(|engine, _| engine.has_taken_leave()) && start.elapsed() < self.linger {
            self.hand_over();
            std::thread::sleep(CLOSING_TICK);
        }
        if let Some((summary, lanes)) = summary {
            let mut stats = self.stats();
            stats.lanes = lanes;
            summary.print(&stats);
        }
        self.with(|engine, _| engine.abort());
        self.shared.closed.store(true, Ordering::Release);
        self.hand_over();
        drop(helper);
    }
}

impl<H: Handler> Drop for Driver<H> {
    fn drop(&mut self) {
        self.close(|_| true);
    }
}
