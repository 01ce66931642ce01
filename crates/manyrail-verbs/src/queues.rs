//! The queues and buffers that a rail's lanes share, sized by the device and by `ulimit -l`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Error;
use crate::error::memlock_limit;
use crate::ffi::{Access, CompletionQueue, Device, Inbox, Pool};
use crate::frames::MAX_MESSAGE;

/// A rail has twice as many receive buffers as send buffers, and of those this many.
const MOST_SEND_BUFFERS: usize = 256;
const FEWEST_SEND_BUFFERS: usize = 2;
/// Work requests that all lanes may have posted, for each send buffer.
const REQUESTS_PER_BUFFER: usize = 16;
/// Work requests that one lane may have posted.
const LANE_DEPTH: usize = 64;
/// A rail's buffers take this fraction of the memory that may be locked. The rest is for other
/// rails, and for transfers.
const MEMLOCK_SHARE: u64 = 8;
/// How long after a refusal no more memory is asked for: every poll would ask.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Queues {
    pub(crate) inbox: Inbox,
    pub(crate) completions: Arc<CompletionQueue>,
    pub(crate) supply: Supply,
}

/// What lanes draw on to post their work.
pub(crate) struct Supply {
    pub(crate) pool: Pool,
    pub(crate) free_buffers: Vec<usize>,
    /// Room in the completion queue. Every request takes some: even an unsignalled one gets a
    /// completion if its lane fails, and an overrun would end all lanes.
    pub(crate) free_entries: usize,
    pub(crate) entries: usize,
    pub(crate) lane_depth: usize,
    /// An emptied message, kept to spare the next an allocation.
    pub(crate) spare: Vec<u8>,
    device: Arc<Device>,
    refused: Option<Instant>,
}

impl Supply {
    /// One more send buffer, if its memory can be locked.
    pub(crate) fn extra_buffer(&mut self) -> Option<Pool> {
        if self.refused.is_some_and(|at| at.elapsed() < REFUSAL_PAUSE) {
            return None;
        }
        let pool = Pool::new(&self.device, 1, MAX_MESSAGE, Access::default()).ok();
        self.refused = pool.is_none().then(Instant::now);
        pool
    }
}

impl Queues {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Queues, Error> {
        let share = memlock_limit().unwrap_or(u64::MAX) / MEMLOCK_SHARE;
        let affordable = (share / (3 * MAX_MESSAGE as u64)).min(MOST_SEND_BUFFERS as u64);
        let mut buffers = (affordable as usize).max(FEWEST_SEND_BUFFERS);
        loop {
            match Queues::with_buffers(device, buffers) {
                Err(Error::LockedMemory { .. }) if buffers > FEWEST_SEND_BUFFERS => {
                    buffers = (buffers / 2).max(FEWEST_SEND_BUFFERS);
                }
                outcome => return outcome,
            }
        }
    }

    fn with_buffers(device: &Arc<Device>, buffers: usize) -> Result<Queues, Error> {
        let limits = &device.limits;
        let receives = (2 * buffers)
            .min(limits.receive_queue)
            .min(limits.completion_queue / 2);
        let entries = (REQUESTS_PER_BUFFER * buffers).min(limits.completion_queue - receives);
        Ok(Queues {
            completions: Arc::new(CompletionQueue::new(device, entries + receives)?),
            inbox: Inbox::new(device, receives, MAX_MESSAGE)?,
            supply: Supply {
                pool: Pool::new(device, buffers, MAX_MESSAGE, Access::default())?,
                free_buffers: (0..buffers).collect(),
                free_entries: entries,
                entries,
                lane_depth: LANE_DEPTH.min(limits.send_queue).min(entries),
                spare: Vec::new(),
                device: device.clone(),
                refused: None,
            },
        })
    }
}
