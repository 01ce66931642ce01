//! The credit that bounds how much eager payload waits at a receiver.

use super::Fault;
use crate::engine::wire::CREDIT;

/// Running totals of eager payload, as `credit_cost` counts it.
#[derive(Default)]
pub(super) struct Credit {
    spent: u64,
    returned: u64,
    charged: u64,
    freed: u64,
    reported: u64,
}

impl Credit {
    /// Pays for a message that we send, if we can.
    #[inline]
    pub(super) fn spend(&mut self, cost: u64) -> bool {
        let affordable = self.spent - self.returned + cost <= CREDIT;
        self.spent += if affordable { cost } else { 0 };
        affordable
    }

    #[inline]
    pub(super) fn peer_freed(&mut self, total: u64) {
        self.returned = total.clamp(self.returned, self.spent);
    }

    /// Counts a message that the peer sent.
    #[inline]
    pub(super) fn charge(&mut self, cost: u64) -> Result<(), Fault> {
        if self.charged - self.freed + cost > CREDIT {
            return Err("more than its credit");
        }
        self.charged += cost;
        Ok(())
    }

    /// Returns whether enough is now free to be worth a frame of its own.
    #[inline]
    pub(super) fn free(&mut self, cost: u64) -> bool {
        self.freed += cost;
        self.freed - self.reported >= CREDIT / 4
    }

    /// The total to put in a header.
    #[inline]
    pub(super) fn freed(&self) -> u64 {
        self.freed
    }

    #[inline]
    pub(super) fn mark_reported(&mut self) {
        self.reported = self.freed;
    }
}
