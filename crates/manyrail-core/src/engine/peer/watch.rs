//! Judges a peer by how long no lane has carried its data.

use std::time::Duration;

use super::Peer;
use super::lane::Cargo;
use crate::engine::hub::Hub;
use crate::{Error, Filter, Time};

/// How often quiet lanes are tried while we wait for the peer.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Watch {
    /// Since when we have needed the peer and had no lane that carries data. A lane that merely
    /// opens does not end that: a path may pass handshakes and nothing larger.
    pub cut_off_since: Option<Time>,
    pub last_cause: Option<String>,
    pub has_had_lane: bool,
}

impl Watch {
    /// Leaves out of the peer's timeout a time in which we did not run ourselves.
    pub(super) fn discount(&mut self, absence: Duration) {
        self.cut_off_since = self.cut_off_since.map(|since| since + absence);
    }
}

impl Peer {
    /// Whether we had lanes and none works, through no fault of the peer's process.
    pub(super) fn is_stranded(&self, hub: &Hub) -> bool {
        let outdone = self
            .lanes
            .iter()
            .any(|lane| lane.health.is_surely_outdone(hub.now));
        self.usable.is_empty() && self.watch.has_had_lane && (self.lanes.is_empty() || outdone)
    }

    /// Whether anything but pings waits for a lane, or is on one.
    fn has_cargo(&self) -> bool {
        let mut flights = self
            .lanes
            .iter()
            .flat_map(|lane| lane.frames.queue.iter().chain(&lane.reads.queue));
        !(self.outbox.is_empty() && self.pushing.is_empty() && self.pulling.is_empty())
            || flights.any(|flight| !matches!(flight.cargo, Cargo::Ping))
    }

    pub(super) fn judge_peer(&mut self, hub: &mut Hub) {
        let cut_off = self.lost.is_none() && self.usable.is_empty() && self.is_needed(hub);
        if !cut_off {
            if self.watch.cut_off_since.is_some() && !self.has_cargo() {
                self.watch.cut_off_since = None;
            }
            return;
        }
        let since = *self.watch.cut_off_since.get_or_insert(hub.now);
        let deadline = since.max(self.contact.seen_stopped_at) + hub.config.peer_timeout;
        if hub.now < deadline {
            return self.tend_by(hub, deadline);
        }
        let cause = self
            .watch
            .last_cause
            .as_deref()
            .unwrap_or("it does not answer");
        self.give_up(
            hub,
            format!(
                "out of reach for {:?}; the last cause: {cause}",
                hub.config.peer_timeout
            ),
        );
    }

    /// A receive now waits for this peer. Returns why it should not.
    #[inline]
    pub(in crate::engine) fn await_message(
        &mut self,
        hub: &mut Hub,
        filter: &Filter,
    ) -> Option<Error> {
        match &self.lost {
            Some(Error::PeerLost(lost)) if lost.closed && filter.outlives_close => None,
            Some(error) => Some(error.clone()),
            None => {
                self.tend_by(hub, hub.now + heartbeat(hub));
                None
            }
        }
    }
}

#[inline]
pub(super) fn heartbeat(hub: &Hub) -> Duration {
    if hub.config.peer_timeout >= 4 * HEARTBEAT {
        HEARTBEAT
    } else {
        hub.config.peer_timeout / 4
    }
}
