//! Spreads messages over lanes by their measured rates, so that all lanes finish together.
//!
//! The [`Scheduler`] does no I/O and reads no clock. Tell it what you sent and what the far end
//! confirmed, and ask it where the next chunk goes whenever a lane may have room:
//!
//! ```
//! use manyrail_stripe::{Scheduler, Time};
//!
//! let mut scheduler = Scheduler::new();
//! scheduler.add_lane(Some(125e6), 1 << 20);
//! scheduler.add_lane(None, 1 << 20);
//!
//! let (now, mut remaining) = (Time::ZERO, 4 << 20);
//! while let Some(chunk) = scheduler.next_chunk(now, scheduler.all_lanes(), remaining, 0) {
//!     // Write `chunk.len` bytes to connection `chunk.lane`, then:
//!     scheduler.sent(now, chunk.lane, chunk.len);
//!     remaining -= chunk.len;
//! }
//! // The rest is assigned later, as `scheduler.delivered` makes room.
//! assert!(remaining > 0);
//! ```

mod gauge;
mod lane_set;
mod scheduler;
mod time;

pub use gauge::{Gauge, PROMPT_BYTES};
pub use lane_set::LaneSet;
pub use scheduler::{Chunk, Scheduler};
pub use time::Time;
