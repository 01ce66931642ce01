//! The frames by which endpoints meet, and open lanes.

use serde::{Deserialize, Serialize};

use super::{MAX_GREETING, VERSION};
use crate::address::EndpointId;
use crate::{Address, Role};

const MAGIC: [u8; 8] = *b"manyrail";

/// The payload of every frame on a contact line, and of the first each way on a lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) enum Greeting {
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
pub(in crate::engine) struct Profile {
    pub address: Vec<u8>,
    pub host: String,
    pub named_rails: bool,
    pub rails: Vec<RailProfile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) struct RailProfile {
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
    pub(in crate::engine) fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).unwrap_or_default()
    }

    pub(in crate::engine) fn decode(
        header: &[u8],
        payload: &[u8],
    ) -> Result<Greeting, BadGreeting> {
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
pub(in crate::engine) fn printable(text: &str) -> String {
    text.chars()
        .take(255)
        .map(|letter| if letter.is_control() { '?' } else { letter })
        .collect()
}
