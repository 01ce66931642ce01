//! The rail as the engine sees it, and its answers to the device's events.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use manyrail_core::{
    Events, LaneId, Payload, Purpose, Rail, RailError, RailInfo, Reach, Read, Registration,
    RemoteReads, Span, Time, ZeroCopy,
};

use crate::ffi::{Device, DeviceEvent};
use crate::handshake::{self, End, PortAddress};
use crate::lane::Lane;
use crate::lanes::Lanes;
use crate::neighbour::Searchers;
use crate::port::{Port, Side};
use crate::queues::{Queues, Supply};
use crate::registry::Registry;
use crate::{Error, VerbsConfig, frames};

/// Asking for the device's events is a system call, so a busy poller does it only this often.
const EVENT_INTERVAL: Duration = Duration::from_millis(1);

/// One opened InfiniBand or RoCE port.
pub struct VerbsRail {
    // Declared first, so that no read is under way when the registrations go.
    lanes: Lanes,
    registry: Registry,
    searchers: Searchers,
    device: Arc<Device>,
    config: VerbsConfig,
    /// The port as it was last seen up.
    port: Arc<Port>,
    port_is_stale: bool,
    next_event_check: Time,
    /// Why the device is of no more use.
    fatal: Option<String>,
    warnings: Vec<String>,
    warned_of_registration: bool,
}

impl VerbsRail {
    /// Opens a port, which must be active, and posts its receive buffers.
    pub fn open(config: VerbsConfig) -> Result<VerbsRail, Error> {
        let device = Arc::new(Device::open(&config.device)?);
        Ok(VerbsRail {
            port: Arc::new(Port::query(&device, &config)?),
            lanes: Lanes::new(Queues::new(&device)?),
            registry: Registry::new(device.clone()),
            searchers: Searchers::default(),
            device,
            config,
            port_is_stale: false,
            next_event_check: Time::ZERO,
            fatal: None,
            warnings: Vec::new(),
            warned_of_registration: false,
        })
    }

    fn current_port(&mut self) -> Result<Arc<Port>, Error> {
        if self.port_is_stale {
            self.port = Arc::new(Port::query(&self.device, &self.config)?);
            self.port_is_stale = false;
        }
        Ok(self.port.clone())
    }

    /// Makes our end of a lane, and returns what the other end needs to know of it.
    fn make_lane(&mut self, id: LaneId) -> Result<Vec<u8>, RailError> {
        self.handle_device_events();
        if let Some(cause) = &self.fatal {
            return Err(RailError::broken(cause));
        }
        let lane = Lane::new(self.current_port()?, &self.lanes.queues)?;
        let end = handshake::encode(&lane.near);
        self.lanes.insert(id, lane);
        Ok(end)
    }

    fn join(&mut self, id: LaneId, far: &[u8], side: Side) -> Result<(), RailError> {
        let join = |lane: &mut Lane, _: &mut Supply| {
            lane.join(&End::decode(far)?, side, &mut self.searchers)
        };
        let joined = self.lanes.change(id, join);
        let joined = joined.unwrap_or_else(|| Err(RailError::broken("the lane has ended")));
        joined.inspect_err(|_| self.lanes.close(id))
    }

    /// Queues work on a lane, which fails if the work is unfit.
    fn queue(
        &mut self,
        id: LaneId,
        add: impl FnOnce(&mut Lane, &mut Supply) -> Result<(), RailError>,
    ) {
        if let Some(Err(cause)) = self.lanes.change(id, add) {
            self.lanes.fail(id, cause);
        }
    }

    fn handle_device_events(&mut self) {
        while let Some(event) = self.device.next_event() {
            match event {
                DeviceEvent::PortDown(port) if port == self.config.port => {
                    self.port_is_stale = true;
                    self.lanes.fail_where("the port went down", |_| true);
                }
                DeviceEvent::PortChanged(port) if port == self.config.port => {
                    self.port_is_stale = true;
                    match self.current_port() {
                        Ok(port) => {
                            let cause = "the port's address changed";
                            self.lanes.fail_where(cause, |lane| !lane.fits(&port));
                        }
                        Err(error) => self.lanes.fail_where(&error.to_string(), |_| true),
                    }
                }
                DeviceEvent::QueuePairBroken(pair, cause) => self.lanes.fail_pair(pair, cause),
                DeviceEvent::InboxBroken => self.renew_inbox(),
                DeviceEvent::Fatal(cause) => self.give_up(&cause),
                _ => {}
            }
        }
    }

    fn renew_inbox(&mut self) {
        if let Err(error) = self.lanes.renew_inbox() {
            self.give_up(&error.to_string());
        }
    }

    fn give_up(&mut self, cause: &str) {
        if self.fatal.is_none() {
            let cause = format!("the device is out of use: {cause}");
            self.lanes.fail_where(&cause, |_| true);
            self.lanes.queues.completions.silence();
            self.warnings.push(cause.clone());
            self.fatal = Some(cause);
        }
    }
}

impl Rail for VerbsRail {
    fn info(&self) -> RailInfo {
        let name = format!("{}:{}", self.config.device, self.config.port);
        let mut info = RailInfo::new(name, "verbs", handshake::encode(&self.port.address));
        info.nominal_rate = self.config.nominal_rate;
        info.max_payload = frames::MAX_PAYLOAD;
        info
    }

    fn reach(&self, advert: &[u8]) -> Reach {
        PortAddress::decode(advert).map_or(Reach::Never, |far| self.port.address.reach(&far))
    }

    /// An advert may be old, so the lane goes by the addresses in the offer and the answer.
    fn connect(&mut self, lane: LaneId, advert: &[u8]) -> Result<Option<Vec<u8>>, RailError> {
        PortAddress::decode(advert)?;
        self.make_lane(lane).map(Some)
    }

    fn accept(&mut self, lane: LaneId, offer: &[u8]) -> Result<Vec<u8>, RailError> {
        let answer = self.make_lane(lane)?;
        self.join(lane, offer, Side::Answering)?;
        Ok(answer)
    }

    fn confirm(&mut self, lane: LaneId, answer: &[u8]) -> Result<(), RailError> {
        self.join(lane, answer, Side::Offering)
    }

    fn send(&mut self, lane: LaneId, header: &[u8], payload: Payload<'_>) {
        self.queue(lane, |lane, supply| {
            lane.outbox.queue_frame(header, &payload, &mut supply.spare)
        });
    }

    fn flush(&mut self) {
        self.lanes.advance(&self.registry);
    }

    fn poll(&mut self, now: Time, events: &mut dyn Events) {
        self.lanes.handle_completions(events);
        if now >= self.next_event_check {
            self.next_event_check = now + EVENT_INTERVAL;
            self.handle_device_events();
        }
        self.flush();
        if self.fatal.is_none() {
            if self.lanes.queues.completions.has_failed() {
                // An overrun also raises an event, which says more.
                self.handle_device_events();
                self.give_up("ibv_poll_cq failed");
            } else if let Err(error) = self.lanes.queues.inbox.refill() {
                self.give_up(&error.to_string());
            } else if self.lanes.inbox_is_depleted() {
                self.renew_inbox();
            }
        }
        // A change of MTU raises no event, and shows only as a failure.
        self.port_is_stale |= self.lanes.report_failures(events);
        for warning in self.warnings.drain(..) {
            events.warn(&warning);
        }
    }

    #[allow(unsafe_code)]
    fn zero_copy(&self) -> Option<ZeroCopy<Self>> {
        // SAFETY: frames are copied. The adapter reaches other memory only through a queue pair, which
        // `close` destroys, and a region, which goes with its last registration or pin.
        Some(unsafe { ZeroCopy::promise() })
    }

    fn close(&mut self, lane: LaneId) {
        self.lanes.close(lane);
    }

    fn check(&mut self, lane: LaneId, patience: Duration) -> Result<(), RailError> {
        if self.lanes.has_news_of(lane) {
            return Ok(());
        }
        let checked = self
            .lanes
            .change(lane, |lane, supply| lane.check(patience, supply));
        checked.unwrap_or(Ok(()))
    }

    fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.lanes.queues.completions.wait_fd())
    }

    fn arm(&mut self) -> Duration {
        // Whatever ends the sleep, the next poll looks at the device's events.
        self.next_event_check = Time::ZERO;
        // A closed lane may have left buffers, to post again or for others to send from.
        self.flush();
        let queues = &mut self.lanes.queues;
        if let Err(error) = queues
            .inbox
            .refill()
            .and_then(|()| queues.completions.arm())
        {
            self.give_up(&error.to_string());
        }
        if self.lanes.has_news()
            || !self.warnings.is_empty()
            || (self.fatal.is_none() && self.lanes.queues_need_care())
        {
            Duration::ZERO
        } else if self.lanes.any_joining() {
            EVENT_INTERVAL
        } else {
            Duration::MAX
        }
    }

    fn remote_reads(&mut self) -> Option<&mut dyn RemoteReads> {
        Some(self)
    }
}

impl RemoteReads for VerbsRail {
    fn max_read(&self) -> usize {
        self.port.address.max_message as usize
    }

    fn register(&mut self, memory: Span, purpose: Purpose) -> Result<Registration, RailError> {
        self.registry.register(memory, purpose).map_err(|error| {
            if !std::mem::replace(&mut self.warned_of_registration, true) {
                let len = memory.len();
                let text = format!("copying a message of {len} bytes, which is slower: {error}");
                self.warnings.push(text);
            }
            error.into()
        })
    }

    fn deregister(&mut self, handle: u64) {
        self.registry.deregister(handle);
    }

    fn pin(&mut self, memory: Span) -> Result<(), RailError> {
        Ok(self.registry.pin(memory)?)
    }

    fn unpin(&mut self, memory: Span) {
        self.registry.unpin(memory);
    }

    fn read(&mut self, lane: LaneId, read: Read<'_>) {
        self.queue(lane, |lane, _| lane.queue_read(&read));
    }
}
