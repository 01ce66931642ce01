//! The wire format: every frame that engines exchange. Values are encoded with postcard.
//!
//! The order of fields and of variants is the format. A change to either needs a new [`VERSION`].

mod frame;
mod greeting;
#[cfg(test)]
mod tests;

pub(super) use frame::{Body, Frame, Header, Label, Seq, Spread, Target, Terms};
pub use greeting::{BadGreeting, PREAMBLE, identity, who};
pub(super) use greeting::{Greeting, Profile, RailProfile, printable};

/// The version of the wire protocol.
pub const VERSION: u16 = 1;

/// Eager bytes that a peer may have waiting at a receiver.
pub(super) const CREDIT: u64 = 4 << 20;
/// Records that may be on their way beyond the oldest that is unacknowledged.
pub(super) const RECORD_WINDOW: u64 = 1 << 16;
/// Operations that may wait for one peer.
pub(super) const MAX_PENDING: usize = 1 << 20;
pub(super) const MAX_GREETING: usize = 64 << 10;
/// The most rails of one endpoint.
pub const MAX_RAILS: usize = 64;

/// What an eager payload costs in credit. Empty messages cost too, so that their number is bounded.
pub(super) fn credit_cost(payload: usize) -> u64 {
    payload as u64 + 64
}
