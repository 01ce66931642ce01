//! One lane's frames and reads, from being queued until the adapter has done with them.

use std::collections::VecDeque;

use manyrail_core::{RailError, Span};

use crate::ffi::{Chain, Local, Pool, QueuePair, Remote};
use crate::frames::{self, MAX_MESSAGE};
use crate::queues::Supply;
use crate::registry::Registry;

enum Work {
    Frames(Vec<u8>),
    Read {
        from: Remote,
        into: Span,
        handle: u64,
        /// Whether its success means that the read that was asked for is whole.
        last: bool,
    },
}

/// What is owed when a posted request has finished.
enum Posted {
    Nothing,
    Buffer(usize),
    OwnBuffer,
    ReadReport,
}

pub(crate) struct Outbox {
    waiting: VecDeque<Work>,
    window: Window,
    reads_need_witness: bool,
}

/// The posted requests. A request's id is the count of those before it.
#[derive(Default)]
struct Window {
    posted: VecDeque<Posted>,
    finished: u64,
    /// The last requests, for which no completion has been asked.
    unsignalled: usize,
    buffers: usize,
    /// One buffer, for when other lanes hold all of the supply's. Stalled ones may for ever.
    own: Option<Pool>,
}

impl Outbox {
    pub(crate) fn new(reads_need_witness: bool) -> Outbox {
        Outbox {
            waiting: VecDeque::new(),
            window: Window::default(),
            reads_need_witness,
        }
    }

    pub(crate) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// How many requests the far adapter is known to have acknowledged.
    pub(crate) fn finished(&self) -> u64 {
        self.window.finished
    }

    pub(crate) fn queue_frame(
        &mut self,
        header: &[u8],
        payload: &[u8],
        spare: &mut Vec<u8>,
    ) -> Result<(), RailError> {
        let len = frames::packed_len(header, payload)
            .ok_or_else(|| RailError::broken("a frame is longer than the rail carries"))?;
        // The first frame, a short greeting, goes alone and so in one packet. Then the far end has
        // heard from any lane that can die with a receive buffer half filled.
        let may_share = self.window.next_id() > 0 || self.waiting.len() > 1;
        match self.waiting.back_mut() {
            Some(Work::Frames(message)) if may_share && message.len() + len <= MAX_MESSAGE => {
                frames::pack(message, header, payload);
            }
            _ => {
                let mut message = std::mem::take(spare);
                message.clear();
                message.reserve(len);
                frames::pack(&mut message, header, payload);
                self.waiting.push_back(Work::Frames(message));
            }
        }
        Ok(())
    }

    /// Queues a read, in pieces of at most `max_message` bytes.
    ///
    /// A witness reads the first byte again. It succeeds only if the pair has outlived the pieces,
    /// and so shows that their success was true. It is not empty, since after an empty read
    /// Soft-RoCE refuses to repeat an earlier one.
    pub(crate) fn queue_read(&mut self, from: Remote, all: Span, handle: u64, max_message: usize) {
        let starts = (0..all.len().max(1)).step_by(max_message);
        let witness = self.reads_need_witness.then_some((0, 1));
        let pieces = starts.map(|start| (start, max_message)).chain(witness);
        let mut pieces = pieces.peekable();
        while let Some((start, len)) = pieces.next() {
            let address = from.address + start as u64;
            self.waiting.push_back(Work::Read {
                from: Remote { address, ..from },
                into: all.skip(start).take(len),
                handle,
                last: pieces.peek().is_none(),
            });
        }
    }

    /// Posts waiting work, as far as the send queue and the lane's share of the supply allow.
    pub(crate) fn post(
        &mut self,
        pair: &QueuePair,
        supply: &mut Supply,
        registry: &Registry,
    ) -> Result<(), RailError> {
        while self.has_waiting() && self.window.has_room(supply) {
            let (mut chain, window) = (Chain::default(), &mut self.window);
            let buffers_before = window.buffers;
            for work in self.waiting.iter().take(Chain::CAPACITY) {
                if !window.add(work, &mut chain, pair, supply, registry)? {
                    break;
                }
            }
            let count = chain.len();
            if count == 0 {
                break;
            }
            // Only a completion gives buffers and room back. So only inline sends may go without
            // one, and only while nobody is short of room.
            if count < self.waiting.len()
                || window.buffers > buffers_before
                || window.unsignalled * 4 >= supply.lane_depth
                || supply.free_entries * 2 < supply.entries
            {
                chain.signal();
                window.unsignalled = 0;
            }
            pair.post(&mut chain)?;
            for work in self.waiting.drain(..count) {
                if let Work::Frames(message) = work {
                    supply.spare = message;
                }
            }
        }
        Ok(())
    }

    /// Takes note that request `id` and all before it have finished. Returns the reads among them.
    pub(crate) fn finish(&mut self, id: u64, supply: &mut Supply) -> usize {
        let count = id.saturating_add(1).saturating_sub(self.window.finished);
        self.window.release(count as usize, supply)
    }

    /// Gives back all that the lane holds, once its queue pair is gone.
    pub(crate) fn abandon(mut self, supply: &mut Supply) {
        self.window.release(usize::MAX, supply);
    }
}

impl Window {
    fn next_id(&self) -> u64 {
        self.finished + self.posted.len() as u64
    }

    /// A lane takes less as the supply runs low, so that stalled lanes leave some for the others.
    /// The last quarter is for lanes that expect no completion, to ask for one.
    fn has_room(&self, supply: &Supply) -> bool {
        let held = self.posted.len();
        let within_share = supply.free_entries > held.max(supply.entries / 4);
        held < supply.lane_depth
            && supply.free_entries > 0
            && (within_share || held == self.unsignalled)
    }

    /// Copies `message` into a registered buffer, if the lane can have one.
    fn stage(&mut self, message: &[u8], supply: &mut Supply) -> Option<(Local, Posted)> {
        let within_share = self.buffers * 2 < supply.free_buffers.len();
        if let Some(buffer) = supply.free_buffers.pop_if(|_| within_share) {
            return Some((supply.pool.stage(buffer, message), Posted::Buffer(buffer)));
        }
        if self.buffers > 0 {
            return None;
        }
        self.own = self.own.take().or_else(|| supply.extra_buffer());
        Some((self.own.as_mut()?.stage(0, message), Posted::OwnBuffer))
    }

    /// Adds `work` to the chain, unless it has to wait.
    fn add<'a>(
        &mut self,
        work: &'a Work,
        chain: &mut Chain<'a>,
        pair: &QueuePair,
        supply: &mut Supply,
        registry: &Registry,
    ) -> Result<bool, RailError> {
        if !self.has_room(supply) {
            return Ok(false);
        }
        let id = self.next_id();
        let owed = match work {
            Work::Frames(message) if message.len() <= pair.max_inline() => {
                chain.send_inline(id, message);
                self.unsignalled += 1;
                Posted::Nothing
            }
            Work::Frames(message) => {
                let Some((staged, owed)) = self.stage(message, supply) else {
                    return Ok(false);
                };
                chain.send(id, staged);
                self.unsignalled += 1;
                self.buffers += 1;
                owed
            }
            &Work::Read {
                from,
                into,
                handle,
                last,
            } => {
                let local = registry.destination(handle, into)?;
                // Some adapters take an entry of no bytes to mean 2 GiB.
                chain.read(id, from, (!into.is_empty()).then_some(local));
                self.unsignalled = 0;
                if last {
                    Posted::ReadReport
                } else {
                    Posted::Nothing
                }
            }
        };
        self.posted.push_back(owed);
        supply.free_entries -= 1;
        Ok(true)
    }

    fn release(&mut self, count: usize, supply: &mut Supply) -> usize {
        let count = count.min(self.posted.len());
        self.finished += count as u64;
        supply.free_entries += count;
        let mut reads = 0;
        for owed in self.posted.drain(..count) {
            match owed {
                Posted::Nothing => {}
                Posted::ReadReport => reads += 1,
                Posted::OwnBuffer => self.buffers -= 1,
                Posted::Buffer(buffer) => {
                    self.buffers -= 1;
                    supply.free_buffers.push(buffer);
                }
            }
        }
        reads
    }
}

#[cfg(test)]
mod tests {
    use manyrail_core::Buffer;

    use super::*;

    /// Each request's address, place, and whether it reports, for a read of `all` from 1000.
    fn requests(mut outbox: Outbox, all: Span) -> Vec<(u64, Span, bool)> {
        let (address, key) = (1000, 7);
        outbox.queue_read(Remote { address, key }, all, 0, 100);
        let requests = outbox.waiting.iter().map(|work| match *work {
            Work::Read {
                from, into, last, ..
            } => (from.address, into, last),
            Work::Frames(_) => unreachable!(),
        });
        requests.collect()
    }

    #[test]
    fn a_long_read_is_split_and_reported_once() {
        let buffer = Buffer::from(vec![0; 250]);
        let all = buffer.spans()[0];
        let expected = [
            (1000, all.take(100), false),
            (1100, all.skip(100).take(100), false),
            (1200, all.skip(200), true),
        ];
        assert_eq!(requests(Outbox::new(false), all), expected);
    }

    #[test]
    fn a_doubted_read_is_reported_only_by_a_witness_that_brings_nothing_new() {
        let buffer = Buffer::from(vec![0; 200]);
        let all = buffer.spans()[0];
        let expected = [
            (1000, all.take(100), false),
            (1100, all.skip(100), false),
            (1000, all.take(1), true),
        ];
        assert_eq!(requests(Outbox::new(true), all), expected);
    }

    #[test]
    fn the_first_frame_goes_alone_and_later_ones_share() {
        let mut outbox = Outbox::new(false);
        let messages = [(); 3].map(|()| {
            outbox.queue_frame(b"head", b"", &mut Vec::new()).unwrap();
            outbox.waiting.len()
        });
        assert_eq!(messages, [1, 2, 2]);
    }
}
