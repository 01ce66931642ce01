//! The rail on which an endpoint sends to itself: each frame comes back on its own lane.

use std::collections::VecDeque;
use std::time::Duration;

use super::pool::Pool;
use crate::{Events, LaneId, Payload, Rail, RailError, RailInfo, Time};

#[derive(Default)]
pub(super) struct Mirror {
    frames: VecDeque<(LaneId, Vec<u8>, Vec<u8>)>,
    pool: Pool,
}

impl Rail for Mirror {
    fn info(&self) -> RailInfo {
        RailInfo {
            max_payload: 128 << 10,
            ..RailInfo::new("self", "self", Vec::new())
        }
    }

    fn connect(&mut self, _: LaneId, _: &[u8]) -> Result<Option<Vec<u8>>, RailError> {
        Ok(None)
    }

    fn send(&mut self, lane: LaneId, header: &[u8], payload: Payload<'_>) {
        self.frames
            .push_back((lane, self.pool.copy(header), self.pool.copy(&payload)));
    }

    fn poll(&mut self, _: Time, events: &mut dyn Events) {
        while let Some((lane, header, payload)) = self.frames.pop_front() {
            events.frame(lane, &header, &payload);
            self.pool.give(header);
            self.pool.give(payload);
        }
    }

    fn close(&mut self, _: LaneId) {
        self.frames.clear();
    }

    fn arm(&mut self) -> Duration {
        if self.frames.is_empty() {
            Duration::MAX
        } else {
            Duration::ZERO
        }
    }
}
