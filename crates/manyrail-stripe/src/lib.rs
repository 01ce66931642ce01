//! Spreads messages over lanes by their measured rates.

mod time;

pub use time::Time;
