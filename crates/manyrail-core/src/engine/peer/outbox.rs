//! Records that we send, from their making until the peer has acknowledged them.

use std::collections::VecDeque;

use crate::engine::Placement;
use crate::engine::pool::Pool;
use crate::engine::wire::{Body, RECORD_WINDOW, Seq};

pub(super) struct Record {
    pub body: Body,
    pub payload: Vec<u8>,
    pub placement: Placement,
    /// Whether someone waits for its acknowledgement.
    pub urgent: bool,
}

impl Record {
    #[inline]
    pub(super) fn new(body: Body, payload: Vec<u8>) -> Record {
        Record {
            body,
            payload,
            placement: Placement::Striping,
            urgent: false,
        }
    }
}

/// Records from the oldest that is unacknowledged, kept so that they can be sent again.
#[derive(Default)]
pub(super) struct Outbox {
    /// Each with whether it has been acknowledged.
    records: VecDeque<(Record, bool)>,
    first: Seq,
    unsent: Seq,
    again: VecDeque<Seq>,
}

impl Outbox {
    #[inline]
    pub(super) fn push(&mut self, record: Record) -> Seq {
        self.records.push_back((record, false));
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
            .any(|(record, acknowledged)| !acknowledged && matches!(record.body, Body::Eager(_)))
    }

    #[inline]
    fn get(&self, seq: Seq) -> Option<&(Record, bool)> {
        self.records.get(seq.checked_sub(self.first)? as usize)
    }

    /// The record to send next. It stays next until `mark_sent`.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(Seq, &Record)> {
        while self
            .again
            .front()
            .is_some_and(|&seq| self.get(seq).is_none_or(|&(_, acknowledged)| acknowledged))
        {
            self.again.pop_front();
        }
        let seq = self.again.front().copied().unwrap_or(self.unsent);
        self.get(seq)
            .filter(|_| seq < self.first + RECORD_WINDOW)
            .map(|(record, _)| (seq, record))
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
        if let Some((_, acknowledged)) = seq
            .checked_sub(self.first)
            .and_then(|place| self.records.get_mut(place as usize))
        {
            *acknowledged = true;
        }
    }

    pub(super) fn acknowledge_before(&mut self, end: Seq) {
        (self.first..end.min(self.unsent)).for_each(|seq| self.acknowledge(seq));
    }

    /// Drops the oldest record if it is acknowledged: the peer has then handled it. Returns its
    /// number, and whether it was urgent.
    #[inline]
    pub(super) fn retire(&mut self, pool: &mut Pool) -> Option<(Seq, bool)> {
        self.records
            .front()
            .filter(|(_, acknowledged)| *acknowledged)?;
        let (record, _) = self.records.pop_front()?;
        pool.give(record.payload);
        self.first += 1;
        Some((self.first - 1, record.urgent))
    }
}
