//! Operations in progress, and the table in which their completions wait.

use std::sync::Arc;
use std::time::Duration;

use manyrail_os::Bell;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::borrowed::without_unwinding;
use crate::driver::{Completion, Driver, Engine, Event, Handler, ReceiveId};
use crate::{Error, Memory, Message};

pub(crate) type Core = Arc<Driver<Requests>>;
/// How an operation ended. Only a receive has a message.
pub(crate) type Outcome = (Option<Message>, Option<Error>);

enum Slot {
    Pending,
    Done(Outcome),
    /// Its request was dropped. The memory is kept until the engine is done with it.
    Orphan {
        _memory: Vec<u8>,
        holds_up_close: bool,
    },
}

pub(crate) struct Requests {
    slots: SlotMap<DefaultKey, Slot>,
    /// Dropped sends and writes that have yet to end.
    pub orphaned_sends: usize,
    /// Whether something has ended since an event loop last asked, and whether one is asleep.
    has_news: bool,
    armed: bool,
    bell: Arc<Bell>,
}

impl Requests {
    pub(crate) fn new(bell: Arc<Bell>) -> Requests {
        Requests {
            slots: SlotMap::new(),
            orphaned_sends: 0,
            has_news: false,
            armed: false,
            bell,
        }
    }

    /// Returns false if there is news to look at first.
    pub(crate) fn arm(&mut self) -> bool {
        self.bell.hush();
        self.armed = !std::mem::take(&mut self.has_news);
        self.armed
    }

    fn take(&mut self, slot: DefaultKey) -> Option<Outcome> {
        matches!(self.slots.get(slot), Some(Slot::Done(_))).then_some(())?;
        let Some(Slot::Done(outcome)) = self.slots.remove(slot) else {
            return None;
        };
        Some(outcome)
    }
}

impl Handler for Requests {
    #[inline]
    fn complete(&mut self, completion: Completion) {
        let message = match completion.event {
            Event::Received(message) => Some(message),
            Event::Ended => None,
            _ => return,
        };
        let key = KeyData::from_ffi(completion.token).into();
        match self.slots.get_mut(key) {
            Some(slot @ Slot::Pending) => *slot = Slot::Done((message, completion.error)),
            Some(&mut Slot::Orphan { holds_up_close, .. }) => {
                self.orphaned_sends -= usize::from(holds_up_close);
                self.slots.remove(key);
            }
            _ => {}
        }
        self.has_news = true;
        if std::mem::take(&mut self.armed) {
            self.bell.ring();
        }
    }
}

/// An operation that the engine has been given.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    slot: DefaultKey,
    /// Set for a receive, which alone can be cancelled.
    receive: Option<ReceiveId>,
}

impl Ticket {
    /// Starts an operation, giving it the token to complete with.
    #[inline]
    pub(crate) fn issue(
        core: &Core,
        start: impl FnOnce(&mut Engine, u64) -> Option<ReceiveId>,
    ) -> Ticket {
        without_unwinding(|| {
            core.with(|engine, requests| {
                let slot = requests.slots.insert(Slot::Pending);
                Ticket {
                    slot,
                    receive: start(engine, slot.data().as_ffi()),
                }
            })
        })
    }

    #[inline]
    pub(crate) fn redeem(self, core: &Core) -> Outcome {
        loop {
            if let Some(outcome) = core.wait(Duration::MAX, |requests| requests.take(self.slot)) {
                return outcome;
            }
        }
    }
}

pub(crate) fn ended((_, error): Outcome) -> Result<(), Error> {
    error.map_or(Ok(()), Err)
}

pub(crate) fn received((message, error): Outcome) -> Result<Message, Error> {
    error.map_or(message.ok_or(Error::Cancelled), Err)
}

/// An operation in progress, which owns its memory and ends with a `T`.
///
/// Dropping it cancels a receive that has no message yet. Anything else goes on by itself.
#[must_use = "dropping a request cancels a receive, and loses the outcome of a send"]
pub struct Request<T, M: Memory = Vec<u8>> {
    core: Core,
    ticket: Ticket,
    /// Taken only by `wait` and `drop`.
    memory: Option<M>,
    finish: fn(Outcome) -> Result<T, Error>,
}

impl<T, M: Memory> Request<T, M> {
    pub(crate) fn new(
        core: &Core,
        ticket: Ticket,
        memory: M,
        finish: fn(Outcome) -> Result<T, Error>,
    ) -> Request<T, M> {
        Request {
            core: Arc::clone(core),
            ticket,
            memory: Some(memory),
            finish,
        }
    }

    /// Whether the operation has ended, so that [`wait`](Request::wait) will not block. If it has
    /// not, this polls the rails once.
    pub fn is_done(&self) -> bool {
        self.wait_for(Duration::ZERO)
    }

    /// Blocks until the operation has ended, for at most `timeout`. Returns whether it has.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        let done = |requests: &mut Requests| {
            matches!(requests.slots[self.ticket.slot], Slot::Done(_)).then_some(())
        };
        self.core.wait(timeout, done).is_some()
    }

    /// Blocks until the operation has ended. Returns how, and the memory, at its full length.
    pub fn wait(mut self) -> (Result<T, Error>, M) {
        let outcome = (self.finish)(self.ticket.redeem(&self.core));
        (
            outcome,
            self.memory
                .take()
                .expect("only `wait` and `drop` take the memory"),
        )
    }
}

impl<M: Memory> Request<Message, M> {
    /// Ends the receive with [`Error::Cancelled`]. Returns false if it has met its message, or ended.
    pub fn cancel(&self) -> bool {
        self.ticket
            .receive
            .is_some_and(|id| self.core.with(|engine, _| engine.cancel(id)))
    }
}

impl<T, M: Memory> Drop for Request<T, M> {
    fn drop(&mut self) {
        let Some(memory) = self.memory.take().map(M::into_vec) else {
            return;
        };
        let Ticket { slot, receive } = self.ticket;
        self.core.on_drop(|engine, requests| {
            if requests.take(slot).is_none() {
                requests.slots[slot] = Slot::Orphan {
                    _memory: memory,
                    holds_up_close: receive.is_none(),
                };
                requests.orphaned_sends += usize::from(receive.is_none());
                receive.map(|id| engine.cancel(id));
            }
        });
    }
}

impl<T, M: Memory> std::fmt::Debug for Request<T, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
