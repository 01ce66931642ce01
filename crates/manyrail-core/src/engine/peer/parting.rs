//! The end of our dealings with a peer: we close, it closes, or it is lost.

use std::sync::Arc;
use std::time::Duration;

use super::Peer;
use super::receiving::in_order;
use super::sending::{Owner, Stage};
use crate::engine::Level;
use crate::engine::hub::Hub;
use crate::engine::wire::{Body, Seq};
use crate::{Error, PeerLost, Time};

/// Nothing is lost if a goodbye is, so it is not waited for long.
const GOODBYE_PATIENCE: Duration = Duration::from_millis(250);
const CLOSING_TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Parting {
    said_goodbye_at: Option<Time>,
    /// When the lanes of a peer that has closed are ended. Our acknowledgement must leave first.
    disconnect_at: Time,
}

impl Parting {
    pub(super) fn has_said_goodbye(&self) -> bool {
        self.said_goodbye_at.is_some()
    }

    pub(super) fn hung_up(&mut self, now: Time) {
        self.disconnect_at = now;
    }
}

impl Peer {
    pub(super) fn tend_parting(&mut self, hub: &mut Hub) {
        if self.lost.is_some() {
            if hub.now < self.parting.disconnect_at {
                return self.tend_by(hub, self.parting.disconnect_at);
            }
            return self.disconnect(hub);
        }
        if !hub.closing {
            return;
        }
        if !self.parting.has_said_goodbye() && self.outbox.is_empty() && !self.owes_transfers() {
            self.parting.said_goodbye_at = Some(hub.now);
            if !self.lanes.is_empty() && !self.is_ourselves(hub) {
                self.send_control(
                    hub,
                    Body::Goodbye {
                        handled: self.inbox.expected,
                    },
                );
            }
        }
        if !self.has_taken_leave(hub) {
            self.tend_by(hub, hub.now + CLOSING_TICK);
        }
    }

    /// Whether a message is under way, or waits here though its sender was told that it had gone.
    fn owes_transfers(&self) -> bool {
        self.sends
            .values()
            .any(|send| send.stage != Stage::Announced || !matches!(send.owner, Owner::User(_)))
    }

    pub(in crate::engine) fn has_taken_leave(&self, hub: &Hub) -> bool {
        let over = |at| {
            self.outbox.is_empty() || self.lanes.is_empty() || hub.now >= at + GOODBYE_PATIENCE
        };
        self.lost.is_some() || self.parting.said_goodbye_at.is_some_and(over)
    }

    pub(in crate::engine) fn has_undelivered_messages(&self) -> bool {
        self.outbox.holds_messages() || self.sends.values().any(|send| send.owner == Owner::Nobody)
    }

    pub(super) fn goodbye_arrived(&mut self, hub: &mut Hub, handled: Seq) {
        self.outbox.acknowledge_before(handled);
        self.retire_records(hub);
        if self.has_undelivered_messages() {
            hub.tell(
                Level::Warn,
                format!(
                    "{} closed before it had all that was sent to it",
                    self.name()
                ),
            );
        }
        self.parting.disconnect_at = hub.now + hub.config.lane_timeout;
        let lost = PeerLost {
            peer: self.name(),
            cause: "it closed its endpoint".into(),
            closed: true,
        };
        self.fail_operations(hub, Error::PeerLost(Arc::new(lost)));
    }

    /// Takes the peer for lost, for good.
    pub(super) fn give_up(&mut self, hub: &mut Hub, cause: String) {
        if self.lost.is_some() {
            return;
        }
        let error = Error::PeerLost(Arc::new(PeerLost {
            peer: self.name(),
            cause,
            closed: false,
        }));
        let hurts = if hub.closing {
            self.has_undelivered_messages()
        } else {
            self.is_needed(hub)
        };
        hub.tell(
            if hurts { Level::Error } else { Level::Debug },
            error.to_string(),
        );
        self.fail_operations(hub, error);
    }

    /// Our endpoint closes, and waits no longer.
    pub(in crate::engine) fn abandon(&mut self, hub: &mut Hub) {
        if self.lost.is_none() {
            if self.has_undelivered_messages() {
                hub.tell(
                    Level::Error,
                    format!(
                        "closing before {} has confirmed all that was sent to it",
                        self.name()
                    ),
                );
            }
            self.fail_operations(hub, Error::Cancelled);
        }
        self.disconnect(hub);
    }

    fn fail_operations(&mut self, hub: &mut Hub, error: Error) {
        self.lost = Some(error.clone());
        for seq in in_order(&self.sends, |_| true) {
            self.end_send(hub, seq, Some(error.clone()));
        }
        for seq in in_order(&self.receives, |_| true) {
            self.end_receive(hub, seq, Some(error.clone()));
        }
        for seq in in_order(&self.reads, |_| true) {
            let (buffer, token) = self.reads.remove(&seq).unwrap_or_default();
            hub.ended(token, buffer, Some(error.clone()));
        }
        if hub.posted.awaits(self.id) && error != Error::Cancelled {
            let closed = matches!(&error, Error::PeerLost(lost) if lost.closed);
            let ends = |filter: &crate::Filter| {
                filter.source == Some(self.id) && !(closed && filter.outlives_close)
            };
            hub.posted.end_all(ends, &error, &mut hub.completions);
        }
        (self.outbox, self.inbox, self.sends, self.receives) = Default::default();
        self.pushing.clear();
        self.pulling.clear();
        self.opener.abandon(hub);
        self.tend_now(hub);
    }

    fn disconnect(&mut self, hub: &mut Hub) {
        while let Some(last) = self.lanes.len().checked_sub(1) {
            self.remove_lane(hub, last);
        }
        self.contact.hang_up(hub);
        // A server meets many peers in its life, and need keep only their names.
        (self.opener, self.offers) = Default::default();
        if let Some(profile) = &mut self.profile {
            profile.rails = Vec::new();
        }
    }
}
