//! What a transport implements to become a rail.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::{Payload, Span, Time};

/// The longest header that the engine sends.
pub const MAX_HEADER: usize = 128;
/// Every rail carries payloads of at least this size.
pub const MIN_PAYLOAD: usize = 1 << 10;
/// The engine sends no payload longer than this, whatever a rail allows.
pub const MAX_PAYLOAD: usize = 1 << 20;

slotmap::new_key_type! {
    /// Names a lane between the engine and a rail. An id is never used again for another lane.
    pub struct LaneId;
}

/// One opened port, which carries frames over *lanes*: connections to rails of other endpoints.
///
/// A frame is a header and a payload, both opaque. The header has 1 to [`MAX_HEADER`] bytes; the
/// payload may be empty. The rules, which `manyrail_testkit::conformance` checks:
///
/// 1. Frames arrive in the order sent on their lane, once each, unchanged and with their bounds.
/// 2. A lane that cannot keep rule 1 delivers nothing more. It should say so, by
///    [`Events::failed`]; the engine finds silent loss by itself, only later.
/// 3. No call blocks, and no input causes a panic. Lanes that the rail does not know are ignored.
/// 4. Once [`close`](Rail::close) or [`recall`](Rail::recall) returns, or the rail is dropped, the
///    memory concerned is neither read nor written again.
///
/// The engine does the rest: pairing, striping, ordering across lanes, credit and failover.
///
/// A rail that wraps another must pass on every method, the provided ones too: a `recall` that goes
/// no further leaves the inner rail using memory that may have been freed.
pub trait Rail: Send {
    /// Who this rail is. Asked once.
    fn info(&self) -> RailInfo;

    /// A hint of whether the rail that published `advert` can be reached from this one.
    fn reach(&self, advert: &[u8]) -> Reach {
        let _ = advert;
        Reach::Possible
    }

    /// Starts to open `lane` to the rail that published `advert`.
    ///
    /// A rail that can call the other by itself returns `None`, and frames may be sent at once; the
    /// other end announces the lane with [`Events::accepted`]. A rail that needs an exchange first
    /// returns an offer, of at most 512 bytes, which the engine takes to [`accept`](Rail::accept).
    ///
    /// Adverts, offers and answers come over the network, and may be malformed.
    fn connect(&mut self, lane: LaneId, advert: &[u8]) -> Result<Option<Vec<u8>>, RailError>;

    /// Opens the far end of an offered lane. The answer, of at most 512 bytes, is taken to
    /// [`confirm`](Rail::confirm). Nothing is sent from this end until a frame has arrived at it.
    fn accept(&mut self, lane: LaneId, offer: &[u8]) -> Result<Vec<u8>, RailError> {
        let _ = (lane, offer);
        Err(RailError::broken("this rail takes no offers"))
    }

    /// Finishes opening an offered lane. Frames may be sent at once.
    fn confirm(&mut self, lane: LaneId, answer: &[u8]) -> Result<(), RailError> {
        let _ = (lane, answer);
        Err(RailError::broken("this rail makes no offers"))
    }

    /// Queues a frame. It may wait for [`flush`](Rail::flush).
    ///
    /// A rail queues whatever it is given: the engine bounds what is in flight. A failure is
    /// reported by a later [`poll`](Rail::poll). The header must be copied, and so must a payload
    /// that is not [lent](Payload::lent).
    fn send(&mut self, lane: LaneId, header: &[u8], payload: Payload<'_>);

    /// Starts all queued frames and reads on their way, since no poll may follow for a while. What
    /// does not fit goes in later polls, with no further flush.
    fn flush(&mut self) {}

    /// Does a bounded amount of work, and reports what happened. Every rail is polled in every
    /// round of progress, so a poll with nothing to do must be cheap.
    fn poll(&mut self, now: Time, events: &mut dyn Events);

    /// Takes `memory` back from `lane`, which lives on, in one direction only. For a
    /// [`Purpose::Source`], [lent](Payload::lent) frames that are still to be sent from it must be
    /// copied. For a [`Purpose::Destination`], the rest of a frame that is arriving there must be
    /// dropped, as if it had got [`Place::Skip`].
    ///
    /// A rail that keeps no lent payload and never calls `place` has nothing to do. One that wraps
    /// another must pass this on, which is why there is no default.
    fn recall(&mut self, lane: LaneId, memory: Span, purpose: Purpose);

    /// Ends `lane` and forgets it, with no further event. Queued frames may be lost.
    fn close(&mut self, lane: LaneId);

    /// Asks whether the far *host* has failed to acknowledge `lane` for about `patience`. The
    /// engine asks when a lane is silent, to tell a dead path from a process that is only stopped.
    fn check(&mut self, lane: LaneId, patience: Duration) -> Result<(), RailError> {
        let _ = (lane, patience);
        Ok(())
    }

    /// A descriptor that is readable when a poll has work, once [`arm`](Rail::arm) was called. It
    /// stays the same for the rail's life. A rail without one is polled each millisecond.
    fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Prepares for a sleep on [`wait_fd`](Rail::wait_fd). Returns how long that may last:
    /// zero if there is work already, [`Duration::MAX`] if the descriptor tells of everything. Work
    /// is a call, a frame, a failure, a finished read, or room for what is queued. An idle rail must
    /// allow a sleep, though none need follow.
    fn arm(&mut self) -> Duration {
        Duration::MAX
    }

    /// The rail's one-sided reads, if it has them. Large messages are then pulled, not pushed.
    fn remote_reads(&mut self) -> Option<&mut dyn RemoteReads> {
        None
    }
}

/// One-sided reads of a peer's memory, as RDMA offers them.
pub trait RemoteReads {
    /// The most bytes in one [`read`](RemoteReads::read).
    fn max_read(&self) -> usize;

    /// Registers `memory`, which is never empty, for one transfer. On an error the message is
    /// pushed in frames instead.
    fn register(&mut self, memory: Span, purpose: Purpose) -> Result<Registration, RailError>;

    /// Undoes [`register`](RemoteReads::register). Nobody can use the memory through it afterwards:
    /// a read with its key fails, as does any read that reaches outside registered memory.
    fn deregister(&mut self, handle: u64);

    /// Registers `memory` until [`unpin`](RemoteReads::unpin), so that transfers within it are spared
    /// the cost. Peers that were sent any of it may be able to read all of it meanwhile.
    fn pin(&mut self, memory: Span) -> Result<(), RailError> {
        let _ = memory;
        Ok(())
    }

    /// Undoes one [`pin`](RemoteReads::pin) of the same memory, once no transfer uses it.
    fn unpin(&mut self, memory: Span) {
        let _ = memory;
    }

    /// Queues a read on `lane`. Reads on a lane finish in order, each reported by
    /// [`Events::read_done`] once all its bytes are in place; a read that fails, fails the lane.
    fn read(&mut self, lane: LaneId, read: Read<'_>);
}

/// What a transfer does with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is sent, or a peer reads it. It may be read-only.
    Source,
    /// It is received into.
    Destination,
}

/// Memory that a rail has registered.
#[derive(Clone, Debug)]
pub struct Registration {
    /// Names the registration to the rail that made it.
    pub handle: u64,
    /// What a peer's rail needs to read a [`Purpose::Source`]: at most 64 bytes.
    pub key: Vec<u8>,
}

/// One read of a peer's registered memory into ours.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Read<'a> {
    /// Where the bytes go, and so how many.
    pub into: Span,
    /// The [`Registration::handle`] that covers `into`.
    pub handle: u64,
    /// The peer's [`Registration::key`]. It came over the network, and may be malformed.
    pub key: &'a [u8],
    /// Where in the peer's registered memory the read starts.
    pub offset: u64,
}

impl<'a> Read<'a> {
    /// A read, as the engine makes it. For tests of rails.
    pub fn new(into: Span, handle: u64, key: &'a [u8], offset: u64) -> Read<'a> {
        Read {
            into,
            handle,
            key,
            offset,
        }
    }
}

/// What a rail reports from [`Rail::poll`].
pub trait Events {
    /// Another rail has called this one. Returns the name of the new lane.
    fn accepted(&mut self) -> LaneId;

    /// A whole frame has arrived.
    fn frame(&mut self, lane: LaneId, header: &[u8], payload: &[u8]);

    /// The header of the lane's next frame has arrived, and `len` bytes of payload will follow.
    /// Optional: it lets a rail read payloads straight into their place. It is asked at most once for a
    /// frame, and the lane reports no other frame until that one has ended.
    fn place(&mut self, lane: LaneId, header: &[u8], len: usize) -> Place;

    /// The payload of a frame that got [`Place::Into`] or [`Place::Skip`] has all been read.
    fn placed(&mut self, lane: LaneId);

    /// The lane's oldest unreported [read](RemoteReads::read) has finished.
    fn read_done(&mut self, lane: LaneId);

    /// The lane will deliver nothing more. The engine will [close](Rail::close) it.
    fn failed(&mut self, lane: LaneId, cause: RailError);

    /// Something that the operator should hear of, and that concerns no one lane.
    fn warn(&mut self, text: &str);
}

/// Where the payload of an arriving frame goes.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// Into this memory, which has exactly its length. Then call [`Events::placed`].
    Into(Span),
    /// Into the rail's own memory. Then call [`Events::frame`].
    Gather,
    /// Nowhere: read it and drop it. Then call [`Events::placed`].
    Skip,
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

/// Who a rail is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RailInfo {
    /// The port's name, for people: `eth0`, `mlx5_0:1`.
    pub name: String,
    /// The transport's name: `tcp`, `verbs`. Only rails of one kind are paired.
    pub kind: String,
    /// What another rail needs to reach this one: at most 512 bytes.
    pub advert: Vec<u8>,
    /// Bytes a second, as a first guess.
    pub nominal_rate: Option<f64>,
    /// The longest payload of a frame, either way: from [`MIN_PAYLOAD`] to [`MAX_PAYLOAD`].
    /// Only rails that agree on it are paired.
    /// Rails that differ in it are not paired.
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
}

/// Why a lane ended or could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RailError {
    /// The far host answered that nothing listens there.
    #[error("the connection was refused")]
    Refused,
    /// The far end closed the lane.
    #[error("the peer closed the connection")]
    Closed,
    /// Anything else, with its cause in words.
    #[error("{0}")]
    Broken(String),
}

impl RailError {
    /// A [`RailError::Broken`].
    pub fn broken(cause: impl ToString) -> RailError {
        RailError::Broken(cause.to_string())
    }
}

impl From<std::io::Error> for RailError {
    fn from(error: std::io::Error) -> RailError {
        match error.kind() {
            std::io::ErrorKind::ConnectionRefused => RailError::Refused,
            std::io::ErrorKind::UnexpectedEof => RailError::Closed,
            _ => RailError::broken(error),
        }
    }
}
