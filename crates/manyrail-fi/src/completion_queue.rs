//! A completion queue.
//!
//! Its entries wait in each endpoint's [`Ledger`](crate::ledger::Ledger), under the driver's lock,
//! which whoever completes an operation holds already. So writing an entry takes no lock of its own.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use crate::domain::Domain;
use crate::driver::Driver;
use crate::entry::Entry;
use crate::error::Result;
use crate::lock;
use crate::peers::NO_ADDRESS;
use crate::sys::*;
use crate::wait::{WaitObject, Waitable, read_blocking};

/// The most bytes of text that come with an error entry.
pub(crate) const MAX_ERROR_TEXT: usize = 256;

/// One endpoint's entries for this queue.
struct Feed {
    driver: Arc<Driver>,
    outbox: usize,
}

#[derive(Default)]
struct Feeds {
    open: Vec<Feed>,
    /// Unread entries of endpoints that have closed, each with its source.
    left: VecDeque<(Entry, fi_addr_t)>,
}

pub(crate) struct CompletionQueue {
    pub(crate) domain: Arc<Domain>,
    pub(crate) format: fi_cq_format,
    /// Where an error entry's text goes for a caller that brings no buffer.
    pub(crate) error_text: Mutex<[u8; MAX_ERROR_TEXT]>,
    wait: WaitObject,
    feeds: Mutex<Feeds>,
    signals: AtomicU32,
    /// Whether the last signal has yet to wake anyone.
    signalled: AtomicBool,
}

impl CompletionQueue {
    pub(crate) fn new(domain: Arc<Domain>, format: fi_cq_format, wait: WaitObject) -> Self {
        CompletionQueue {
            domain,
            format,
            error_text: Mutex::new([0; MAX_ERROR_TEXT]),
            wait,
            feeds: Mutex::default(),
            signals: AtomicU32::new(0),
            signalled: AtomicBool::new(false),
        }
    }

    /// Gives the number of the endpoint's outbox for this queue, which is made if need be.
    pub(crate) fn attach(&self, driver: &Arc<Driver>) -> usize {
        let mut feeds = lock(&self.feeds);
        if let Some(feed) = feeds
            .open
            .iter()
            .find(|feed| Arc::ptr_eq(&feed.driver, driver))
        {
            return feed.outbox;
        }
        let outbox = driver.with(|_, ledger| ledger.add_outbox(self.wait.bell.clone()));
        let driver = driver.clone();
        feeds.open.push(Feed { driver, outbox });
        outbox
    }

    pub(crate) fn detach(&self, driver: &Arc<Driver>) {
        let Feeds { open, left } = &mut *lock(&self.feeds);
        for feed in open.extract_if(.., |feed| Arc::ptr_eq(&feed.driver, driver)) {
            driver.with(|engine, ledger| {
                for entry in ledger.outboxes[feed.outbox].entries.drain(..) {
                    let source = entry.source.map(|peer| ledger.peers.number(engine, peer));
                    left.push_back((entry, source.unwrap_or(NO_ADDRESS)));
                }
            });
        }
    }

    /// Makes progress, and gives `take` up to `room` entries: each one's place, itself and, if
    /// `sources` are wanted, its source.
    #[inline]
    pub(crate) fn read(
        &self,
        room: usize,
        sources: bool,
        mut take: impl FnMut(usize, &Entry, fi_addr_t),
    ) -> Result<usize> {
        let mut feeds = lock(&self.feeds);
        let (mut count, mut failed, mut more) = (0, false, false);
        let mut is_taken = |entry: &Entry, count| {
            failed |= entry.errno != 0;
            more |= count == room;
            entry.errno == 0 && count < room
        };
        while let Some((entry, source)) = feeds.left.front()
            && is_taken(entry, count)
        {
            take(count, entry, *source);
            count += 1;
            feeds.left.pop_front();
        }
        for feed in &feeds.open {
            feed.driver.progress_then(|engine, ledger| {
                let entries = &mut ledger.outboxes[feed.outbox].entries;
                while let Some(entry) = entries.front()
                    && is_taken(entry, count)
                {
                    let source = entry.source.filter(|_| sources);
                    let source = source.map(|peer| ledger.peers.number(engine, peer));
                    take(count, entry, source.unwrap_or(NO_ADDRESS));
                    count += 1;
                    entries.pop_front();
                }
            });
        }
        if more && feeds.open.len() > 1 {
            // A busy endpoint must not starve the others.
            feeds.open.rotate_left(1);
        }
        match count {
            0 if failed => Err(FI_EAVAIL),
            0 if !more => Err(FI_EAGAIN),
            _ => Ok(count),
        }
    }

    /// An error entry that is next in its endpoint's order, with its source.
    pub(crate) fn read_error(&self) -> Result<(Entry, fi_addr_t)> {
        let mut feeds = lock(&self.feeds);
        if (feeds.left.front()).is_some_and(|(entry, _)| entry.errno != 0) {
            return feeds.left.pop_front().ok_or(FI_EAGAIN);
        }
        let found = feeds.open.iter().find_map(|feed| {
            feed.driver.with(|engine, ledger| {
                let entries = &mut ledger.outboxes[feed.outbox].entries;
                entries.front().filter(|entry| entry.errno != 0)?;
                let entry = entries.pop_front()?;
                let source = entry.source.map(|peer| ledger.peers.number(engine, peer));
                Some((entry, source.unwrap_or(NO_ADDRESS)))
            })
        });
        found.ok_or(FI_EAGAIN)
    }

    /// Repeats `read` until it finds something, the time is up or the queue is signalled.
    pub(crate) fn read_blocking(
        &self,
        timeout: i32,
        read: impl FnMut() -> Result<usize>,
    ) -> Result<usize> {
        let before = self.signals.load(SeqCst);
        read_blocking(self, timeout, read, || {
            self.signalled.swap(false, SeqCst) || self.signals.load(SeqCst) != before
        })
    }

    /// Wakes every thread that is blocked on the queue or, if none is, the next.
    pub(crate) fn signal(&self) {
        self.signalled.store(true, SeqCst);
        self.signals.fetch_add(1, SeqCst);
        self.wait.bell.ring();
    }
}

impl Waitable for CompletionQueue {
    fn wait_object(&self) -> &WaitObject {
        &self.wait
    }

    fn has_news(&self) -> bool {
        self.poll() || self.signalled.swap(false, SeqCst)
    }

    fn poll(&self) -> bool {
        self.read(0, false, |_, _, _| {}) != Err(FI_EAGAIN)
    }

    fn hand_over(&self) {
        let feeds = lock(&self.feeds);
        feeds.open.iter().for_each(|feed| feed.driver.hand_over());
    }
}
