//! What an engine is told at its start.

use std::time::Duration;

use super::Placements;

/// An engine's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This host's name, by which peers speak of us.
    pub host: String,
    /// The longest message that is sent without waiting for its receive. A rail may lower it.
    pub eager_limit: usize,
    /// How messages are placed on lanes.
    pub placements: Placements,
    /// How long a peer may be out of reach before its operations fail.
    pub peer_timeout: Duration,
    /// How long a lane may be silent, or take to open, before it is given up.
    pub lane_timeout: Duration,
    /// Whether the user named the rails. If so they carry even this host's own traffic.
    pub named_rails: bool,
    /// Whether anyone who calls is told our address.
    pub server: bool,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            host: String::new(),
            eager_limit: 64 << 10,
            placements: Placements::default(),
            peer_timeout: Duration::from_secs(30),
            lane_timeout: Duration::from_secs(1),
            named_rails: false,
            server: false,
        }
    }
}
