//! The wire format: every frame that engines exchange. Values are encoded with postcard.
//!
//! The order of fields and of variants is the format. A change to either needs a new [`VERSION`].

use serde::{Deserialize, Serialize};

use super::Role;
use crate::address::EndpointId;
use crate::{Address, MAX_HEADER};

/// The version of the wire protocol.
pub const VERSION: u16 = 1;
const MAGIC: [u8; 8] = *b"manyrail";

/// Eager bytes that a peer may have waiting at a receiver.
pub(super) const CREDIT: u64 = 4 << 20;
/// Records that may be on their way beyond the oldest that is unacknowledged.
pub(super) const RECORD_WINDOW: u64 = 1 << 16;
/// Operations that may wait for one peer.
pub(super) const MAX_PENDING: usize = 1 << 20;
pub(super) const MAX_GREETING: usize = 64 << 10;
pub(super) const MAX_RAILS: usize = 64;
pub(super) const MAX_KEY: usize = 64;

/// What an eager payload costs in credit. Empty messages cost too, so that their number is bounded.
pub(super) fn credit_cost(payload: usize) -> u64 {
    payload as u64 + 64
}

/// The number of a record. It also names the transfer or read that the record began.
pub(super) type Seq = u64;

/// The header of every frame on a lane that is up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    /// Frames received on this lane, bare acknowledgements aside, modulo 2^32.
    pub received: u32,
    /// Credit freed since the peers met.
    pub freed: u64,
    pub frame: Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Frame {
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
pub(super) enum Body {
    /// A whole message, in the payload.
    Eager { target: Target, data: Option<u64> },
    /// A message that waits at its sender.
    Announce {
        target: Target,
        data: Option<u64>,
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

/// What a message is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Target {
    Untagged,
    Tagged(u64),
    Region { key: u64, offset: u64 },
    Reply { read: Seq },
}

/// How an announced message may be moved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub pullable: bool,
    pub spread: Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Spread {
    Striped,
    /// On the lane of this rail of the sender's.
    Fixed(u8),
    InTurn,
}

impl Header {
    #[inline]
    pub(super) fn encode<'a>(&self, space: &'a mut [u8; MAX_HEADER]) -> &'a [u8] {
        // The longest header fits, which a test shows.
        postcard::to_slice(self, space).map_or(&[], |bytes| &*bytes)
    }

    #[inline]
    pub(super) fn decode(bytes: &[u8]) -> Option<Header> {
        postcard::take_from_bytes(bytes)
            .ok()
            .and_then(|(header, rest)| rest.is_empty().then_some(header))
    }
}

/// The payload of every frame on a contact line, and of the first each way on a lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Greeting {
    /// Asks a server for its address.
    Who,
    Identity(Vec<u8>),
    /// `leads` says whether the sender opens the lanes, if that is settled.
    Hello {
        to: EndpointId,
        profile: Profile,
        leads: Option<bool>,
    },
    Welcome {
        profile: Profile,
        leads: bool,
    },
    /// The sender has given the caller up for good.
    Gone,
    /// `stranded`: the sender's lanes do not work.
    Ping {
        stranded: bool,
    },
    Pong,
    Offer {
        number: u32,
        to_rail: u8,
        offer: Vec<u8>,
    },
    Answer {
        number: u32,
        answer: Result<Vec<u8>, String>,
    },
    LaneHello {
        to: EndpointId,
        from: EndpointId,
        number: u32,
        from_rail: u8,
    },
    LaneWelcome {
        number: u32,
    },
}

/// An endpoint's account of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Profile {
    pub address: Vec<u8>,
    pub host: String,
    pub named_rails: bool,
    pub rails: Vec<RailProfile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RailProfile {
    pub name: String,
    pub kind: String,
    pub role: Role,
    pub advert: Vec<u8>,
    pub max_payload: u32,
    pub host_only: bool,
}

/// Why a frame is no greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadGreeting {
    /// It comes from another version of the protocol.
    #[error(
        "it speaks version {0} of the manyrail wire protocol, and we speak version {VERSION}; \
         install the same release on every host"
    )]
    Version(u16),
    /// It is not this protocol at all.
    #[error("it does not speak the manyrail wire protocol")]
    Garbage,
}

/// The header of a greeting. Every version keeps its form, so that a mismatch can be named.
pub const PREAMBLE: [u8; 10] = {
    let ([a, b, c, d, e, f, g, h], [low, high]) = (MAGIC, VERSION.to_le_bytes());
    [a, b, c, d, e, f, g, h, low, high]
};

impl Greeting {
    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).unwrap_or_default()
    }

    pub(super) fn decode(header: &[u8], payload: &[u8]) -> Result<Greeting, BadGreeting> {
        match header.strip_prefix(&MAGIC) {
            _ if header == PREAMBLE && payload.len() <= MAX_GREETING => {
                postcard::from_bytes(payload).map_err(|_| BadGreeting::Garbage)
            }
            Some(&[low, high]) if header != PREAMBLE => {
                Err(BadGreeting::Version(u16::from_le_bytes([low, high])))
            }
            _ => Err(BadGreeting::Garbage),
        }
    }
}

/// The payload that asks a server for its address, under [`PREAMBLE`].
pub fn who() -> Vec<u8> {
    Greeting::Who.encode()
}

/// The address in a server's answer to [`who`].
pub fn identity(header: &[u8], payload: &[u8]) -> Result<Address, BadGreeting> {
    match Greeting::decode(header, payload)? {
        Greeting::Identity(bytes) => Address::from_bytes(&bytes).map_err(|_| BadGreeting::Garbage),
        _ => Err(BadGreeting::Garbage),
    }
}

/// A peer's words, made fit for a log line.
pub(super) fn printable(text: &str) -> String {
    text.chars()
        .take(255)
        .map(|letter| if letter.is_control() { '?' } else { letter })
        .collect()
}

#[cfg(test)]
mod tests;
