//! The shared receive queue and its buffers, which serve all of a rail's lanes.

use std::ptr;
use std::sync::Arc;

use super::bindings::*;
use super::{Access, Completion, Device, Owned, Pool, status};
use crate::Error;

/// A receive's id is this flag, then its turn, then its buffer's number in the low bits.
const RECEIVE: u64 = 1 << 63;
const BUFFER_BITS: u32 = 12;

/// Its owner destroys the queue pairs that use it first.
pub(crate) struct Inbox {
    pub(super) queue: Owned<ibv_srq>,
    pool: Pool,
    /// For each buffer, the id under which the adapter has it, or zero.
    posted: Vec<u64>,
    /// Buffers to post again.
    spent: Vec<usize>,
    turn: u64,
    newest_filled: u64,
    device: Arc<Device>,
}

impl Inbox {
    pub(crate) fn new(device: &Arc<Device>, count: usize, size: usize) -> Result<Inbox, Error> {
        let count = count.min(1 << BUFFER_BITS);
        let access = Access {
            fill: true,
            share: false,
        };
        let mut inbox = Inbox {
            pool: Pool::new(device, count, size, access)?,
            queue: create_queue(device, count)?,
            posted: vec![0; count],
            spent: (0..count).collect(),
            turn: 0,
            newest_filled: 0,
            device: device.clone(),
        };
        inbox.refill()?;
        Ok(inbox)
    }

    pub(crate) fn is_receive(completion: &Completion) -> bool {
        completion.id & RECEIVE != 0
    }

    /// What a receive has brought: nothing if it failed. Its buffer is free for the next refill.
    pub(crate) fn take(&mut self, completion: &Completion) -> &[u8] {
        let buffer = (completion.id % (1 << BUFFER_BITS)) as usize;
        if self.posted.get(buffer) != Some(&completion.id) {
            return &[];
        }
        self.posted[buffer] = 0;
        self.spent.push(buffer);
        self.newest_filled = self.newest_filled.max(completion.id);
        let bytes = self.pool.span(buffer).take(completion.len as usize);
        // SAFETY: the adapter has done with the buffer, and gets it back only after this borrow.
        unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) }
    }

    pub(crate) fn refill(&mut self) -> Result<(), Error> {
        while let Some(&buffer) = self.spent.last() {
            self.turn += 1;
            let mut local = self.pool.local(buffer).0;
            let mut request = ibv_recv_wr {
                wr_id: RECEIVE | self.turn << BUFFER_BITS | buffer as u64,
                next: ptr::null_mut(),
                sg_list: &mut local,
                num_sge: 1,
            };
            let post = self.device.calls.post_srq_recv;
            // SAFETY: the request is copied. Its buffer outlives the queue, and is not read until
            // its completion.
            let code = unsafe { post(self.queue.as_ptr(), &mut request, &mut ptr::null_mut()) };
            status("ibv_post_srq_recv", code)?;
            self.posted[buffer] = request.wr_id;
            self.spent.pop();
        }
        Ok(())
    }

    pub(crate) fn capacity(&self) -> usize {
        self.posted.len()
    }

    /// Buffers that later ones have overtaken: each is being filled, or went with a queue pair.
    pub(crate) fn overtaken(&self) -> usize {
        let older = 1..self.newest_filled;
        self.posted.iter().filter(|id| older.contains(id)).count()
    }

    /// Replaces the queue, which no queue pair may be using, and so gets every buffer back.
    pub(crate) fn renew(&mut self) -> Result<(), Error> {
        self.queue = create_queue(&self.device, self.capacity())?;
        self.posted.fill(0);
        self.spent = (0..self.capacity()).collect();
        self.refill()
    }
}

fn create_queue(device: &Device, count: usize) -> Result<Owned<ibv_srq>, Error> {
    let mut wanted = ibv_srq_init_attr::default();
    wanted.attr.max_wr = count as u32;
    wanted.attr.max_sge = 1;
    let api = device.api;
    // SAFETY: the domain is live.
    let queue = unsafe { api.ibv_create_srq(device.domain.as_ptr(), &mut wanted) };
    Owned::new("ibv_create_srq", queue, api.ibv_destroy_srq).map_err(Error::blaming_memlock)
}
