//! The stream of records to and from a peer: each is handled once and in order, whichever lanes it
//! took. Also the credit that bounds how much eager payload waits at a receiver.

use std::collections::VecDeque;

use manyrail_stripe::Policy;

use super::Fault;
use crate::engine::pool::Pool;
use crate::engine::wire::{Body, CREDIT, RECORD_WINDOW, Seq};

pub(super) struct Record {
    pub body: Body,
    pub payload: Vec<u8>,
    pub policy: Policy,
    /// Whether someone waits for its acknowledgement.
    pub urgent: bool,
    acknowledged: bool,
}

/// Records from the oldest that is unacknowledged, kept so that they can be sent again.
#[derive(Default)]
pub(super) struct Outbox {
    records: VecDeque<Record>,
    first: Seq,
    unsent: Seq,
    again: VecDeque<Seq>,
}

impl Outbox {
    #[inline]
    pub(super) fn push(
        &mut self,
        body: Body,
        payload: Vec<u8>,
        policy: Policy,
        urgent: bool,
    ) -> Seq {
        self.records.push_back(Record {
            body,
            payload,
            policy,
            urgent,
            acknowledged: false,
        });
        self.first + self.records.len() as u64 - 1
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Whether any message is here that its sender was told had gone.
    pub(super) fn holds_messages(&self) -> bool {
        self.records
            .iter()
            .any(|record| !record.acknowledged && matches!(record.body, Body::Eager { .. }))
    }

    #[inline]
    fn get(&self, seq: Seq) -> Option<&Record> {
        self.records.get(seq.checked_sub(self.first)? as usize)
    }

    /// The record to send next. It stays next until `mark_sent`.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(Seq, &Record)> {
        while self
            .again
            .front()
            .is_some_and(|&seq| self.get(seq).is_none_or(|record| record.acknowledged))
        {
            self.again.pop_front();
        }
        let seq = self.again.front().copied().unwrap_or(self.unsent);
        self.get(seq)
            .filter(|_| seq < self.first + RECORD_WINDOW)
            .map(|record| (seq, record))
    }

    #[inline]
    pub(super) fn mark_sent(&mut self) {
        if self.again.pop_front().is_none() {
            self.unsent += 1;
        }
    }

    pub(super) fn send_again(&mut self, seq: Seq) {
        self.again.push_back(seq);
    }

    #[inline]
    pub(super) fn acknowledge(&mut self, seq: Seq) {
        if let Some(record) = seq
            .checked_sub(self.first)
            .and_then(|place| self.records.get_mut(place as usize))
        {
            record.acknowledged = true;
        }
    }

    pub(super) fn acknowledge_before(&mut self, end: Seq) {
        (self.first..end.min(self.unsent)).for_each(|seq| self.acknowledge(seq));
    }

    /// Drops the oldest record if it is acknowledged: the peer has then handled it. Returns its
    /// number, and whether it was urgent.
    #[inline]
    pub(super) fn retire(&mut self, pool: &mut Pool) -> Option<(Seq, bool)> {
        self.records.front().filter(|record| record.acknowledged)?;
        let record = self.records.pop_front()?;
        pool.give(record.payload);
        self.first += 1;
        Some((self.first - 1, record.urgent))
    }
}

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

/// Running totals of eager payload, as `credit_cost` counts it.
#[derive(Default)]
pub(super) struct Credit {
    spent: u64,
    returned: u64,
    charged: u64,
    freed: u64,
    reported: u64,
}

impl Credit {
    /// Pays for a message that we send, if we can.
    #[inline]
    pub(super) fn spend(&mut self, cost: u64) -> bool {
        let affordable = self.spent - self.returned + cost <= CREDIT;
        self.spent += if affordable { cost } else { 0 };
        affordable
    }

    #[inline]
    pub(super) fn peer_freed(&mut self, total: u64) {
        self.returned = total.clamp(self.returned, self.spent);
    }

    /// Counts a message that the peer sent.
    #[inline]
    pub(super) fn charge(&mut self, cost: u64) -> Result<(), Fault> {
        if self.charged - self.freed + cost > CREDIT {
            return Err("more than its credit");
        }
        self.charged += cost;
        Ok(())
    }

    /// Returns whether enough is now free to be worth a frame of its own.
    #[inline]
    pub(super) fn free(&mut self, cost: u64) -> bool {
        self.freed += cost;
        self.freed - self.reported >= CREDIT / 4
    }

    /// The total to put in a header.
    #[inline]
    pub(super) fn freed(&self) -> u64 {
        self.freed
    }

    #[inline]
    pub(super) fn mark_reported(&mut self) {
        self.reported = self.freed;
    }
}
