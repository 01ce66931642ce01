//! The stream of records to and from a peer: each is handled once and in order, whichever lanes it
//! took.

use super::inbox::Turn;
use super::outbox::Record;
use super::{Fault, Peer};
use crate::MAX_KEY;
use crate::engine::hub::Hub;
use crate::engine::wire::{Body, Seq, credit_cost};

impl Peer {
    #[inline]
    pub(super) fn queue_record(&mut self, hub: &mut Hub, record: Record) -> Seq {
        self.needs_tending |= self.lanes.is_empty() && self.outbox.is_empty();
        self.stir(hub);
        self.outbox.push(record)
    }

    /// Queues a record that is no message.
    pub(super) fn send_control(&mut self, hub: &mut Hub, body: Body) -> Seq {
        let urgent = matches!(body, Body::Goodbye { .. });
        self.queue_record(
            hub,
            Record {
                urgent,
                ..Record::new(body, Vec::new())
            },
        )
    }

    #[inline]
    pub(super) fn retire_records(&mut self, hub: &mut Hub) {
        while let Some((seq, urgent)) = self.outbox.retire(&mut hub.pool) {
            if urgent {
                self.record_confirmed(hub, seq);
            }
        }
    }

    #[inline]
    pub(super) fn record_arrived(
        &mut self,
        hub: &mut Hub,
        lane: usize,
        seq: Seq,
        urgent: bool,
        body: Body,
        payload: &[u8],
    ) -> Result<(), Fault> {
        let turn = if self.lost.is_some() {
            Turn::Past
        } else {
            self.inbox.turn_of(seq)?
        };
        match body {
            _ if matches!(turn, Turn::Past) => {}
            Body::Eager(_) => self.credit.charge(credit_cost(payload.len()))?,
            _ if payload.len() > MAX_KEY => return Err("a payload where none belongs"),
            _ => {}
        }
        self.lanes[lane].traffic.messages_received += u64::from(body.is_message());
        self.count_frame(hub, lane, payload.len(), urgent);
        match turn {
            Turn::Past => {}
            Turn::Later => self.inbox.hold(seq, body, hub.pool.copy(payload)),
            Turn::Now => {
                self.handle_record(hub, body, payload);
                while self.lost.is_none()
                    && let Some((body, payload)) = self.inbox.advance()
                {
                    self.handle_record(hub, body, &payload);
                    hub.pool.give(payload);
                }
            }
        }
        Ok(())
    }

    /// Acts on the record whose turn it is. Lanes may be gone afterwards.
    #[inline]
    fn handle_record(&mut self, hub: &mut Hub, body: Body, payload: &[u8]) {
        let seq = self.inbox.expected;
        let mut outcome = Ok(());
        match body {
            Body::Eager(label) => outcome = self.eager_arrived(hub, seq, label, payload),
            Body::Announce { label, len, terms } => {
                outcome = self.announced(hub, seq, label, len, terms)
            }
            Body::Push { transfer, len } => outcome = self.push_requested(hub, transfer, len),
            Body::AskKey { transfer, rail } => self.key_requested(hub, transfer, rail),
            Body::Key {
                transfer,
                rail,
                granted,
            } => self.key_arrived(hub, transfer, rail, granted.then_some(payload)),
            Body::Done { transfer, allowed } => self.done_arrived(hub, transfer, allowed),
            Body::Withdraw { transfer } => self.withdrawn(hub, transfer),
            Body::Read { key, offset, len } => {
                outcome = self.read_requested(hub, seq, key, offset, len)
            }
            Body::LaneLost { number } => self.lane_given_up(hub, number),
            Body::Goodbye { handled } => self.goodbye_arrived(hub, handled),
        }
        if let Err(fault) = outcome {
            // The record cannot be had again, so closing its lane would not do.
            self.give_up(hub, format!("it sent {fault}"));
        }
    }
}
