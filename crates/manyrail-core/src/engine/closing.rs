//! An engine's end. What each peer is owed is in `peer/parting.rs`.

use super::mirror::Mirror;
use super::{Engine, Mount};
use crate::Error;

impl Engine {
    /// Begins to close: each peer is told, once what we owe it has arrived.
    pub fn begin_close(&mut self) {
        self.hub.closing = true;
        self.peers
            .for_each_active(|peer| peer.tend_now(&mut self.hub));
        self.settle();
        self.flush();
    }

    /// Whether a message whose send has completed is not yet known to have arrived.
    pub fn has_undelivered_messages(&self) -> bool {
        self.peers
            .active()
            .any(|peer| peer.has_undelivered_messages())
    }

    /// Whether closing has nothing more to wait for.
    pub fn has_taken_leave(&self) -> bool {
        self.peers
            .active()
            .all(|peer| peer.has_taken_leave(&self.hub))
    }

    /// Closes every rail, and completes every operation that is left as cancelled.
    pub fn abort(&mut self) {
        self.hub.closing = true;
        self.peers
            .for_each_active(|peer| peer.abandon(&mut self.hub));
        self.hub
            .posted
            .end_all(|_| true, &Error::Cancelled, &mut self.hub.completions);
        self.settle();
        // The ports are let go now, though the engine may be kept for its completions.
        self.rails.fill_with(|| Mount::new(Mirror::default()).rail);
    }
}
