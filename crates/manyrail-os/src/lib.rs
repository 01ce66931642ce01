//! What the rails, the driver and the provider all need of the OS, as guests in another's process.
//!
//! This is the inside of manyrail, and no promise to other users.

mod bell;
mod thread;

pub use bell::Bell;
pub use thread::Thread;
