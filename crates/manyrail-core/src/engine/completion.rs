//! What the engine answers.

use crate::{Buffer, Error, Message};

slotmap::new_key_type! {
    /// Names a posted receive, to cancel it.
    pub struct ReceiveId;
    /// Names a message that was set aside for a later receive.
    pub struct ClaimId;
}

/// The end of an operation, or news of a peer's access to a region.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What the operation was given, or for an access, the region's key.
    pub token: u64,
    /// What happened.
    pub event: Event,
    /// Why it failed, if it did.
    pub error: Option<Error>,
    /// The operation's memory, handed back. For a piece of a shared buffer, a view of that piece.
    pub buffer: Buffer,
}

/// What a [`Completion`] tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A send, read or write ended, or a receive ended with no message.
    Ended,
    /// A receive ended with a message.
    Received(Message),
    /// A message ended in part of a shared buffer. The token is used again.
    ReceivedPiece(Message),
    /// A shared buffer is done with, after all of its pieces. With an error, it was cancelled or its
    /// peer was lost. When a piece is what frees the buffer, this comes directly after it.
    Released,
    /// A peer wrote to a region. The tag is unused.
    RegionWritten(Message),
    /// A peer read from a region. The tag and the data are unused.
    RegionRead(Message),
}
