//! The frames of a lane that is up.

use serde::{Deserialize, Serialize};

use crate::MAX_HEADER;

/// The number of a record. It also names the transfer or read that the record began.
pub(in crate::engine) type Seq = u64;

/// The header of every frame on a lane that is up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) struct Header {
    /// Frames received on this lane, bare acknowledgements aside, modulo 2^32.
    pub received: u32,
    /// Credit freed since the peers met.
    pub freed: u64,
    pub frame: Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) enum Frame {
    Ack,
    /// Asks for an acknowledgement at once.
    Ping,
    /// Handled once and in order of `seq`, whichever lanes it took.
    Record {
        seq: Seq,
        urgent: bool,
        body: Body,
    },
    /// Pushed bytes, which may arrive twice.
    Chunk {
        transfer: Seq,
        offset: u64,
    },
    /// An acknowledgement that also says what was pulled on this lane since the last such. A pull
    /// does not involve the sender, which would otherwise count nothing.
    Pulled {
        bytes: u64,
        chunks: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) enum Body {
    /// A whole message, in the payload.
    Eager(Label),
    /// A message that waits at its sender.
    Announce {
        label: Label,
        len: u64,
        terms: Terms,
    },
    /// Asks for the first `len` bytes of an announced message, as chunks.
    Push { transfer: Seq, len: u64 },
    /// Asks for a key with which to pull it through one of the sender's rails.
    AskKey { transfer: Seq, rail: u8 },
    /// That key, in the payload.
    Key {
        transfer: Seq,
        rail: u8,
        granted: bool,
    },
    /// Ends an announced message or a write, or refuses a write or a read.
    Done { transfer: Seq, allowed: bool },
    /// Takes back the reply to a read, because its region has closed.
    Withdraw { transfer: Seq },
    /// Asks for bytes of a region.
    Read { key: u64, offset: u64, len: u64 },
    /// The sender has given up a lane.
    LaneLost { number: u32 },
    /// The sender closes, having handled the records before `handled`.
    Goodbye { handled: Seq },
}

/// What a message carries beside its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) struct Label {
    pub target: Target,
    pub data: Option<u64>,
}

/// What a message is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) enum Target {
    Untagged,
    Tagged(u64),
    Region { key: u64, offset: u64 },
    Reply { read: Seq },
}

/// How an announced message may be moved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) struct Terms {
    pub pullable: bool,
    pub spread: Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) enum Spread {
    Striped,
    /// On the lane of this rail of the sender's.
    Fixed(u8),
    InTurn,
}

impl Header {
    #[inline]
    pub(in crate::engine) fn encode<'a>(&self, space: &'a mut [u8; MAX_HEADER]) -> &'a [u8] {
        // The longest header fits, which a test shows.
        postcard::to_slice(self, space).map_or(&[], |bytes| &*bytes)
    }

    #[inline]
    pub(in crate::engine) fn decode(bytes: &[u8]) -> Option<Header> {
        postcard::take_from_bytes(bytes)
            .ok()
            .and_then(|(header, rest)| rest.is_empty().then_some(header))
    }
}

impl Body {
    #[inline]
    pub(in crate::engine) fn is_message(&self) -> bool {
        matches!(self, Body::Eager(_) | Body::Announce { .. })
    }
}
