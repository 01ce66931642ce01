//! What a rail says of itself.

use crate::{MAX_HANDSHAKE, MAX_PAYLOAD, MIN_PAYLOAD};

/// Who a rail is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RailInfo {
    /// The port's name, for people: `eth0`, `mlx5_0:1`. With the kind, at most 256 bytes.
    pub name: String,
    /// The transport's name: `tcp`, `verbs`. Only rails of one kind are paired.
    pub kind: String,
    /// What another rail needs to reach this one: at most [`MAX_HANDSHAKE`] bytes.
    pub advert: Vec<u8>,
    /// Bytes a second, as a first guess.
    pub nominal_rate: Option<f64>,
    /// The longest payload of a frame, either way: from [`MIN_PAYLOAD`] to [`MAX_PAYLOAD`].
    /// Only rails that agree on it are paired.
    pub max_payload: usize,
    /// Whether the rail reaches only endpoints on this host, as loopback does.
    pub host_only: bool,
}

impl RailInfo {
    /// A rail of unknown rate that carries the longest payloads and reaches other hosts.
    pub fn new(name: impl Into<String>, kind: impl Into<String>, advert: Vec<u8>) -> RailInfo {
        RailInfo {
            name: name.into(),
            kind: kind.into(),
            advert,
            nominal_rate: None,
            max_payload: MAX_PAYLOAD,
            host_only: false,
        }
    }

    /// The limit that it breaks, if any.
    #[doc(hidden)]
    pub fn flaw(&self) -> Option<&'static str> {
        if self.name.is_empty() || self.kind.is_empty() {
            Some("the name or the kind is empty")
        } else if self.name.len() + self.kind.len() > 256 {
            Some("the name and the kind are over 256 bytes together")
        } else if self.advert.len() > MAX_HANDSHAKE {
            Some("the advert is over MAX_HANDSHAKE, 512 bytes")
        } else if !(MIN_PAYLOAD..=MAX_PAYLOAD).contains(&self.max_payload) {
            Some("`max_payload` is not from MIN_PAYLOAD to MAX_PAYLOAD, 1 KiB to 1 MiB")
        } else {
            None
        }
    }
}

/// Whether two rails may be wired together. Only a handshake proves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reach {
    /// Not worth trying.
    Never,
    /// Nothing speaks for it or against it.
    Possible,
    /// They share a subnet, or the like.
    Likely,
}
