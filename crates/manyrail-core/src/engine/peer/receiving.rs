//! Messages that arrive: their matching, and the way from there to the completion.

use std::ops::Range;
use std::time::Duration;

use super::keys::Keys;
use super::{Fault, Peer};
use crate::engine::hub::{Chore, Hub};
use crate::engine::matching::{Arrival, Content, Landing, Waiting};
use crate::engine::ranges::Ranges;
use crate::engine::wire::{Body, Label, MAX_PENDING, Seq, Target, Terms, credit_cost};
use crate::engine::{Completion, Event};
use crate::{Buffer, Error, Message, Purpose, RailError};

/// Far more holes than chunks in flight can leave in a message.
const MAX_HOLES: usize = 1 << 14;

/// What a message has been matched with.
pub(in crate::engine) enum Sink {
    Receive(Landing),
    Region {
        key: u64,
        view: Buffer,
    },
    Read {
        buffer: Buffer,
        token: u64,
    },
    /// An empty buffer, and nobody to tell.
    Discard(Buffer),
}

impl Sink {
    #[inline]
    pub(super) fn buffer(&self) -> &Buffer {
        match self {
            Sink::Receive(Landing { buffer, .. })
            | Sink::Region { view: buffer, .. }
            | Sink::Read { buffer, .. }
            | Sink::Discard(buffer) => buffer,
        }
    }

    #[inline]
    fn report(self, hub: &mut Hub, message: Message, error: Option<Error>) {
        match self {
            Sink::Receive(landing) => {
                hub.posted
                    .finish(landing, message, error, &mut hub.completions)
            }
            Sink::Region { key, view } if error.is_none() => {
                let event = Event::RegionWritten(message);
                hub.completions.push_back(Completion {
                    token: key,
                    event,
                    error,
                    buffer: view,
                });
            }
            Sink::Read { buffer, token } => hub.ended(token, buffer, error),
            Sink::Region { .. } | Sink::Discard(_) => {}
        }
    }
}

/// An announced message on its way into its sink.
pub(super) struct Incoming {
    pub sink: Sink,
    message: Message,
    /// How much of it the sink holds.
    pub len: u64,
    arrived: Ranges,
    pub keys: Keys,
}

impl Peer {
    #[inline]
    pub(super) fn eager_arrived(
        &mut self,
        hub: &mut Hub,
        seq: Seq,
        label: Label,
        payload: &[u8],
    ) -> Result<(), Fault> {
        self.pulling.make_way(hub.now);
        self.message_arrived(hub, seq, label, payload.len(), Content::Eager(payload))
    }

    pub(super) fn announced(
        &mut self,
        hub: &mut Hub,
        seq: Seq,
        label: Label,
        len: u64,
        terms: Terms,
    ) -> Result<(), Fault> {
        let len = isize::try_from(len).map_err(|_| "a message longer than memory")? as usize;
        self.message_arrived(
            hub,
            seq,
            label,
            len,
            Content::Announced {
                transfer: seq,
                terms,
            },
        )
    }

    #[inline]
    fn message_arrived(
        &mut self,
        hub: &mut Hub,
        seq: Seq,
        label: Label,
        len: usize,
        content: Content<&[u8]>,
    ) -> Result<(), Fault> {
        if self.unexpected + self.receives.len() > 3 * MAX_PENDING {
            return Err("more messages than may wait for a receive");
        }
        self.note_traffic(hub, len as u64);
        let tag = if let Target::Tagged(tag) = label.target {
            Some(tag)
        } else {
            None
        };
        let message = Message {
            source: self.id,
            tag: tag.unwrap_or(0),
            data: label.data,
            len,
        };
        let sink = match label.target {
            Target::Untagged | Target::Tagged(_) => {
                let arrival = Arrival {
                    message,
                    tagged: tag.is_some(),
                };
                let landing = hub.posted.take(&arrival, &mut hub.completions);
                if landing.is_none() {
                    hub.unexpected
                        .push(arrival, content.map(|bytes| hub.pool.copy(bytes)));
                    self.unexpected += 1;
                }
                landing.map(Sink::Receive)
            }
            Target::Region { key, offset } => {
                let is_eager = matches!(content, Content::Eager(_));
                self.sink_for_write(hub, seq, (key, offset), len, is_eager)
            }
            Target::Reply { read } => Some(self.sink_for_reply(read, len)?),
        };
        if let Some(sink) = sink {
            self.deliver(hub, message, content, sink);
        }
        Ok(())
    }

    /// Delivers a message that came before its receive.
    #[inline]
    pub(in crate::engine) fn deliver_waiting(
        &mut self,
        hub: &mut Hub,
        waiting: Waiting,
        sink: Sink,
    ) {
        self.unexpected -= 1;
        self.deliver(
            hub,
            waiting.arrival.message,
            waiting.content.map(|bytes| bytes),
            sink,
        );
        if let Content::Eager(bytes) = waiting.content {
            hub.pool.give(bytes);
        }
    }

    /// Moves a matched message into its sink: now if it is here, else by asking for it.
    #[inline]
    fn deliver(&mut self, hub: &mut Hub, message: Message, content: Content<&[u8]>, sink: Sink) {
        match content {
            Content::Eager(bytes) => {
                sink.buffer().write(0, bytes);
                sink.report(hub, message, None);
                if self.credit.free(credit_cost(bytes.len())) {
                    self.owe_ack(hub, self.home, Duration::ZERO);
                }
            }
            Content::Announced { .. } if self.lost.is_some() => {
                sink.report(hub, message, self.lost.clone())
            }
            Content::Announced { transfer, terms } => {
                self.fetch(hub, transfer, terms, message, sink)
            }
        }
    }

    fn fetch(&mut self, hub: &mut Hub, transfer: Seq, terms: Terms, message: Message, sink: Sink) {
        let len = message.len.min(sink.buffer().len());
        let pull = terms.pullable
            && sink.buffer().contiguous(0, len).is_some()
            && self.has_lane_that_reads(hub);
        if let Sink::Region { key, .. } = sink {
            hub.regions.enter(key, self.id);
        }
        let len = len as u64;
        self.receives.insert(
            transfer,
            Incoming {
                sink,
                message,
                len,
                arrived: Ranges::default(),
                keys: Keys::default(),
            },
        );
        if len == 0 {
            self.end_receive(hub, transfer, None);
        } else if pull {
            self.begin_pull(hub, transfer, len, terms.spread);
        } else {
            self.send_control(hub, Body::Push { transfer, len });
        }
    }

    /// Notes bytes that are in place, and completes the message with the last of them.
    pub(super) fn bytes_arrived(
        &mut self,
        hub: &mut Hub,
        transfer: Seq,
        range: Range<u64>,
    ) -> Result<(), Fault> {
        let Some(incoming) = self.receives.get_mut(&transfer) else {
            return Ok(());
        };
        if incoming.arrived.pieces() > MAX_HOLES {
            return Err("a message in too many pieces");
        }
        incoming.arrived.insert(range);
        if incoming.arrived.run_from(0) >= incoming.len {
            self.end_receive(hub, transfer, None);
        }
        Ok(())
    }

    /// Takes a sink's memory back from the rails, completes it, and tells the sender.
    pub(super) fn end_receive(&mut self, hub: &mut Hub, transfer: Seq, error: Option<Error>) {
        let Some(incoming) = self.receives.remove(&transfer) else {
            return;
        };
        for lane in &mut self.lanes {
            if let Some(placing) = lane
                .placing
                .as_mut()
                .filter(|placing| placing.transfer == transfer)
                && let Some(memory) = placing.memory.take()
            {
                hub.chores.push_back((
                    lane.rail,
                    Chore::Recall(lane.id, memory, Purpose::Destination),
                ));
            }
        }
        // A read cannot be recalled, only stopped with its lane.
        while let Some(lane) = self
            .lanes
            .iter()
            .find(|lane| lane.reads.queue.iter().any(|read| read.carries(transfer)))
        {
            self.lane_failed(
                hub,
                lane.id,
                RailError::broken("it was closed to stop a read that was no longer wanted"),
            );
        }
        hub.chores.extend(
            incoming
                .keys
                .registrations()
                .map(|(rail, handle)| (rail, Chore::Deregister(handle))),
        );
        if let Sink::Region { key, .. } = incoming.sink {
            hub.regions.leave(key, self.id);
        }
        if self.lost.is_none() {
            self.send_control(
                hub,
                Body::Done {
                    transfer,
                    allowed: error.is_none(),
                },
            );
        }
        incoming.sink.report(hub, incoming.message, error);
    }
}

/// The numbers of the `chosen` entries, oldest first.
pub(super) fn in_order<T>(
    entries: &crate::engine::Map<Seq, T>,
    chosen: impl Fn(&T) -> bool,
) -> Vec<Seq> {
    let mut numbers: Vec<_> = entries
        .iter()
        .filter(|entry| chosen(entry.1))
        .map(|entry| *entry.0)
        .collect();
    numbers.sort_unstable();
    numbers
}
