//! Records that have come, put back in order whichever lanes they took.

use std::collections::VecDeque;

use super::Fault;
use crate::engine::wire::{Body, RECORD_WINDOW, Seq};

/// Puts arriving records back in order.
#[derive(Default)]
pub(super) struct Inbox {
    pub expected: Seq,
    /// Records that came before their turn. The first place is that of `expected`.
    early: VecDeque<Option<(Body, Vec<u8>)>>,
}

pub(super) enum Turn {
    Now,
    Later,
    /// It has come before.
    Past,
}

impl Inbox {
    #[inline]
    pub(super) fn turn_of(&self, seq: Seq) -> Result<Turn, Fault> {
        match seq.checked_sub(self.expected) {
            None => Ok(Turn::Past),
            Some(0) => Ok(Turn::Now),
            Some(RECORD_WINDOW..) => Err("a record beyond the window"),
            Some(ahead) if matches!(self.early.get(ahead as usize), Some(Some(_))) => {
                Ok(Turn::Past)
            }
            Some(_) => Ok(Turn::Later),
        }
    }

    pub(super) fn hold(&mut self, seq: Seq, body: Body, payload: Vec<u8>) {
        let place = (seq - self.expected) as usize;
        if self.early.len() <= place {
            self.early.resize_with(place + 1, || None);
        }
        self.early[place] = Some((body, payload));
    }

    /// Moves past the expected record, and returns the next if that is here already.
    #[inline]
    pub(super) fn advance(&mut self) -> Option<(Body, Vec<u8>)> {
        self.expected += 1;
        self.early.pop_front();
        self.early.front_mut()?.take()
    }
}
