//! What an engine is told at its start.

use std::time::Duration;

use manyrail_stripe::SizePolicies;
use serde::{Deserialize, Serialize};

/// An engine's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This host's name, by which peers speak of us.
    pub host: String,
    /// The longest message that is sent without waiting for its receive. A rail may lower it.
    pub eager_limit: usize,
    /// How messages are placed on lanes.
    pub policies: SizePolicies,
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
            policies: SizePolicies::default(),
            peer_timeout: Duration::from_secs(30),
            lane_timeout: Duration::from_secs(1),
            named_rails: false,
            server: false,
        }
    }
}

/// What a rail is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// It carries traffic.
    #[default]
    Primary,
    /// It serves peers that no primary rail reaches.
    Standby,
    /// It serves peers on this host.
    Local,
}

/// What a rail is for, and where it sits.
#[derive(Clone, Debug, Default)]
pub struct Mount {
    /// What it is for.
    pub role: Role,
    /// The physical port that it is a view of.
    pub wire: Option<String>,
    /// The CPU socket that it hangs from.
    pub socket: Option<u32>,
}
