//! A [rail](manyrail_core::Rail) over one InfiniBand or RoCE port.
//!
//! A lane is a reliable connected queue pair. Frames are sent into the far rail's shared receive
//! queue, and large messages are RDMA reads between the users' buffers. The two ends meet through an
//! offer and an answer, so a port needs neither rdma_cm nor an IP address. libibverbs is loaded when
//! the first rail opens: a program that holds this crate also starts on a machine without it.
//!
//! ```no_run
//! use manyrail_verbs::{VerbsConfig, VerbsRail};
//!
//! let mut config = VerbsConfig::new("mlx5_0", 1);
//! config.service_level = Some(3);
//! let rail = VerbsRail::open(config)?;
//! # Ok::<(), manyrail_verbs::Error>(())
//! ```

mod config;
mod error;
mod ffi;
mod frames;
mod handshake;
mod lane;
mod lanes;
mod neighbour;
mod outbox;
mod port;
mod queues;
mod rail;
mod registry;

pub use config::VerbsConfig;
pub use error::Error;
pub use rail::VerbsRail;
