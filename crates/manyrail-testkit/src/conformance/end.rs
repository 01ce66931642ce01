//! One rail under test, with its record, and how it sleeps.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

use manyrail_core::{Events, LaneId, Payload, Rail, RailError, RailInfo, Time};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::memory::Arena;
use super::recorder::Recorder;
use super::rule::Checked;
use super::watchdog::Pulse;

/// How often the engine polls a rail that has no descriptor.
const TICK: Duration = Duration::from_millis(1);

pub(super) struct End {
    rail: Box<dyn Rail>,
    pub(super) info: RailInfo,
    pub(super) zero_copy: bool,
    pub(super) events: Recorder,
    /// When the sleep that the rail was armed for ends. Any other call to the rail ends it too.
    alarm: Option<Time>,
    pulse: Pulse,
}

impl End {
    pub(super) fn new(rail: impl Rail + 'static, arena: Rc<Arena>, pulse: &Pulse) -> End {
        pulse.beat("info");
        End {
            info: rail.info(),
            zero_copy: rail.zero_copy().is_some(),
            rail: Box::new(rail),
            events: Recorder::new(arena),
            alarm: None,
            pulse: pulse.clone(),
        }
    }

    /// The rail, for a call of the method `name`.
    pub(super) fn call(&mut self, name: &'static str) -> &mut dyn Rail {
        self.pulse.beat(name);
        self.alarm = None;
        &mut *self.rail
    }

    pub(super) fn poll(&mut self, now: Time) -> Checked {
        self.call("poll");
        self.rail.poll(now, &mut self.events);
        self.events.breach.take().map_or(Ok(()), Err)
    }

    pub(super) fn drop_rail(&mut self) {
        self.call("drop");
        self.rail = Box::new(Gone);
    }

    pub(super) fn wait_fd(&self) -> Option<RawFd> {
        self.pulse.beat("wait_fd");
        self.rail.wait_fd().map(|fd| fd.as_raw_fd())
    }

    /// Arms the rail unless it is armed, and tells whether a sleeper would be awake by now.
    pub(super) fn is_awake(&mut self, now: Time) -> bool {
        let fd = self.wait_fd();
        let alarm = self.alarm.unwrap_or_else(|| {
            let limit = if fd.is_some() { Duration::MAX } else { TICK };
            now + self.call("arm").arm().min(limit)
        });
        self.alarm = Some(alarm);
        alarm <= now || self.rail.wait_fd().is_some_and(is_readable)
    }
}

fn is_readable(fd: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

/// Stands in for a rail that was dropped.
struct Gone;

impl Rail for Gone {
    fn info(&self) -> RailInfo {
        RailInfo::new("gone", "gone", Vec::new())
    }

    fn connect(&mut self, _: LaneId, _: &[u8]) -> Result<Option<Vec<u8>>, RailError> {
        Err(RailError::Closed)
    }

    fn send(&mut self, _: LaneId, _: &[u8], _: Payload<'_>) {}

    fn poll(&mut self, _: Time, _: &mut dyn Events) {}

    fn close(&mut self, _: LaneId) {}
}
