//! A counter of operations that succeeded and that failed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::domain::Domain;
use crate::driver::Drivers;
use crate::error::Result;
use crate::sys::{FI_EAVAIL, FI_ETIMEDOUT};
use crate::wait::{WaitObject, Waitable, block};

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Successes,
    Errors,
}

impl Tally {
    pub(crate) fn of(succeeded: bool) -> Tally {
        match succeeded {
            true => Tally::Successes,
            false => Tally::Errors,
        }
    }
}

pub(crate) struct Counter {
    pub(crate) domain: Arc<Domain>,
    pub(crate) drivers: Drivers,
    wait: WaitObject,
    tallies: [AtomicU64; 2],
    unread: AtomicBool,
    unpolled: AtomicBool,
}

impl Counter {
    pub(crate) fn new(domain: Arc<Domain>, wait: WaitObject) -> Counter {
        Counter {
            domain,
            drivers: Drivers::default(),
            wait,
            tallies: Default::default(),
            unread: AtomicBool::new(false),
            unpolled: AtomicBool::new(false),
        }
    }

    /// Counts an operation that has ended.
    pub(crate) fn count(&self, succeeded: bool) {
        self.tallies[Tally::of(succeeded) as usize].fetch_add(1, SeqCst);
        self.unpolled.store(true, SeqCst);
        self.announce();
    }

    pub(crate) fn add(&self, tally: Tally, amount: u64) {
        self.tallies[tally as usize].fetch_add(amount, SeqCst);
        self.announce();
    }

    pub(crate) fn set(&self, tally: Tally, value: u64) {
        self.tallies[tally as usize].store(value, SeqCst);
        self.announce();
    }

    fn announce(&self) {
        self.unread.store(true, SeqCst);
        self.wait.bell.ring();
    }

    pub(crate) fn read(&self, tally: Tally) -> u64 {
        self.progress();
        if let Tally::Successes = tally {
            self.unread.store(false, SeqCst);
        }
        self.get(tally)
    }

    fn get(&self, tally: Tally) -> u64 {
        self.tallies[tally as usize].load(SeqCst)
    }

    fn progress(&self) {
        self.drivers
            .lock()
            .iter()
            .for_each(|driver| driver.progress());
    }

    /// Waits until the successes reach `threshold`, or the errors change.
    pub(crate) fn wait(&self, threshold: u64, timeout: i32) -> Result {
        let errors = self.get(Tally::Errors);
        let outcome = block(self, timeout, |_| {
            if self.read(Tally::Successes) >= threshold {
                return Some(Ok(()));
            }
            (self.get(Tally::Errors) != errors).then_some(Err(FI_EAVAIL))
        });
        outcome.unwrap_or(Err(FI_ETIMEDOUT))
    }
}

impl Waitable for Counter {
    fn wait_object(&self) -> &WaitObject {
        &self.wait
    }

    fn has_news(&self) -> bool {
        self.progress();
        self.unread.swap(false, SeqCst)
    }

    fn poll(&self) -> bool {
        self.progress();
        self.unpolled.swap(false, SeqCst)
    }

    fn hand_over(&self) {
        self.drivers
            .lock()
            .iter()
            .for_each(|driver| driver.hand_over());
    }
}
