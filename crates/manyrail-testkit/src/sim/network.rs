//! Cables, and the connections on them. A connection is reliable: a muted cable delays its frames.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use manyrail_core::{LaneId, Place, RailError, Span, Time};

use super::memory;

/// What a frame costs on the wire beyond its bytes.
const OVERHEAD: usize = 4;

/// A switched network, the same to every host.
#[derive(Clone, Copy, Debug)]
pub struct Cable {
    /// Bytes a second that each host can send.
    pub rate: f64,
    /// One way.
    pub delay: Duration,
}

impl Cable {
    /// A short cable of this many Mbit/s.
    pub fn mbit(mbit: f64) -> Cable {
        Cable {
            rate: mbit * 125e3,
            delay: Duration::from_micros(10),
        }
    }
}

/// A host's rail on a cable, or with `None` its contact rail.
pub(super) type RailId = (usize, Option<usize>);

pub(super) enum Bytes {
    Copied(Vec<u8>),
    Lent(Span),
}

impl Bytes {
    pub(super) fn get(&self) -> &[u8] {
        match self {
            Bytes::Copied(bytes) => bytes,
            Bytes::Lent(span) => memory::bytes(span),
        }
    }
}

pub(super) enum Item {
    Call,
    Frame {
        header: Vec<u8>,
        payload: Bytes,
        ends_at: Time,
        place: Option<Place>,
    },
    End(RailError),
}

pub(super) struct PendingRead {
    pub at: Time,
    pub into: Span,
    pub handle: u64,
    pub key: u64,
    pub offset: usize,
}

/// One end of a connection. The other is numbered `self ^ 1`.
pub(super) struct End {
    pub rail: RailId,
    pub cable: usize,
    pub lane: Option<LaneId>,
    pub open: bool,
    pub inbox: VecDeque<(Time, Item)>,
    pub reads: VecDeque<PendingRead>,
    pub last_sent: Time,
}

#[derive(Clone, Default)]
struct Port {
    free_at: Time,
    muted_since: Option<Time>,
}

pub(super) struct Network {
    pub now: Time,
    pub cables: Vec<Cable>,
    pub longest_frames: Vec<usize>,
    /// By host, then cable.
    ports: Vec<Vec<Port>>,
    /// The ends that each host has open.
    pub open_ends: Vec<Vec<usize>>,
    pub ends: Vec<End>,
    pub listening: Vec<RailId>,
    pub registrations: BTreeMap<u64, (RailId, Span)>,
    pub last_handle: u64,
    pub chunks: Vec<Span>,
}

impl Network {
    pub(super) fn new(cables: Vec<Cable>) -> Network {
        Network {
            now: Time::ZERO,
            longest_frames: vec![usize::MAX; cables.len()],
            cables,
            ports: Vec::new(),
            open_ends: Vec::new(),
            ends: Vec::new(),
            listening: Vec::new(),
            registrations: BTreeMap::new(),
            last_handle: 0,
            chunks: Vec::new(),
        }
    }

    /// Returns the number of cables.
    pub(super) fn add_host(&mut self) -> usize {
        self.ports.push(vec![Port::default(); self.cables.len()]);
        self.open_ends.push(Vec::new());
        self.cables.len()
    }

    pub(super) fn advance(&mut self, to: Time) {
        self.now = self.now.max(to);
    }

    pub(super) fn mute(&mut self, host: usize, cable: usize, muted: bool) {
        let since = &mut self.ports[host][cable].muted_since;
        *since = muted.then(|| since.unwrap_or(self.now));
    }

    /// Since when what `end` sends has gone nowhere.
    pub(super) fn muted_since(&self, end: usize) -> Option<Time> {
        self.ports[self.ends[end].rail.0][self.ends[end].cable].muted_since
    }

    pub(super) fn resources(&self) -> (usize, usize) {
        (
            self.open_ends.iter().map(Vec::len).sum(),
            self.registrations.len(),
        )
    }

    /// Makes a connection, and returns the caller's end. The other is not open yet.
    pub(super) fn connection(&mut self, from: RailId, to: RailId, cable: usize) -> usize {
        for rail in [from, to] {
            let (inbox, reads) = Default::default();
            self.ends.push(End {
                rail,
                cable,
                lane: None,
                open: false,
                inbox,
                reads,
                last_sent: Time::ZERO,
            });
        }
        self.ends.len() - 2
    }

    pub(super) fn open(&mut self, end: usize, lane: Option<LaneId>) {
        (self.ends[end].open, self.ends[end].lane) = (true, lane);
        self.open_ends[self.ends[end].rail.0].push(end);
    }

    /// Takes the wire from `end` for `len` bytes. Returns when the first and the last arrive.
    pub(super) fn transmit(&mut self, end: usize, len: usize, not_before: Time) -> (Time, Time) {
        let End {
            rail: (host, _),
            cable,
            ..
        } = self.ends[end];
        let (port, Cable { rate, delay }) = (&mut self.ports[host][cable], self.cables[cable]);
        let start = port.free_at.max(not_before);
        port.free_at = start + Duration::from_secs_f64((len + OVERHEAD) as f64 / rate);
        (start + delay, port.free_at + delay)
    }

    /// Sends `item` from `end`.
    pub(super) fn post(&mut self, end: usize, item: Item) {
        let (at, _) = self.transmit(end, 0, self.now);
        self.post_at(end, at, item);
    }

    pub(super) fn post_at(&mut self, end: usize, at: Time, item: Item) {
        self.ends[end].last_sent = self.now;
        if self.ends[end ^ 1].open {
            self.ends[end ^ 1].inbox.push_back((at, item));
        }
    }

    pub(super) fn forge(&mut self, from: RailId, header: &[u8], payload: &[u8]) {
        if let Some(&end) = self.open_ends[from.0]
            .iter()
            .rfind(|&&end| self.ends[end].rail == from)
        {
            let payload = Bytes::Copied(payload.into());
            self.post(
                end,
                Item::Frame {
                    header: header.into(),
                    payload,
                    ends_at: self.now,
                    place: None,
                },
            );
        }
    }

    /// What was copied may still arrive, up to the first frame that was lent.
    pub(super) fn close(&mut self, end: usize) {
        let closed = &mut self.ends[end];
        (closed.open, closed.inbox, closed.reads) = Default::default();
        self.open_ends[closed.rail.0].retain(|&other| other != end);
        let inbox = &mut self.ends[end ^ 1].inbox;
        let lent = inbox.iter().position(|item| {
            matches!(
                item.1,
                Item::Frame {
                    payload: Bytes::Lent(_),
                    ..
                }
            )
        });
        inbox.truncate(lent.unwrap_or(inbox.len()));
        self.post(end, Item::End(RailError::Closed));
    }

    pub(super) fn reset(&mut self, cable: usize) {
        for &end in self.open_ends.iter().flatten() {
            let end = &mut self.ends[end];
            if end.cable == cable {
                end.inbox = [(self.now, Item::End(RailError::broken("connection reset")))].into();
                end.reads.clear();
            }
        }
    }

    /// When the next item reaches `end`.
    pub(super) fn next_item(&self, end: usize) -> Time {
        self.ends[end]
            .inbox
            .front()
            .filter(|_| self.muted_since(end ^ 1).is_none())
            .map_or(Time::NEVER, |item| item.0)
    }

    /// When the next read of `end` finishes.
    pub(super) fn next_read(&self, end: usize) -> Time {
        let clear = |_: &&PendingRead| {
            self.muted_since(end)
                .or(self.muted_since(end ^ 1))
                .is_none()
        };
        self.ends[end]
            .reads
            .front()
            .filter(clear)
            .map_or(Time::NEVER, |read| read.at)
    }

    pub(super) fn next_event(&self, host: usize) -> Time {
        let events = self.open_ends[host]
            .iter()
            .map(|&end| self.next_item(end).min(self.next_read(end)));
        events.min().unwrap_or(Time::NEVER)
    }
}
