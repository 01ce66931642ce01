//! Reliable connected queue pairs, and the work requests that go on them.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::bindings::*;
use super::{CompletionQueue, Inbox, Local, Owned, status};
use crate::Error;

/// The adapter waits 4.096 µs times two to this power for an acknowledgement: 134 ms.
const ACK_TIMEOUT: u8 = 15;
/// Not 7, which Soft-RoCE takes to mean for ever.
const RETRIES: u8 = 6;
/// For ever, so that a receiver that is not polling does not end the connection.
const RETRIES_WHEN_NOT_READY: u8 = 7;
/// The code for a pause of 0.64 ms between those retries.
const NOT_READY_PAUSE: u8 = 12;
/// No call tells a device's inline limit, so these are tried in turn.
const INLINE_SIZES: [u32; 4] = [188, 96, 32, 0];

/// How a queue pair reaches its far end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) port: u8,
    pub(crate) pkey_index: u16,
    pub(crate) far_lid: u16,
    pub(crate) service_level: u8,
    pub(crate) global: Option<GlobalRoute>,
    /// As an `ibv_mtu`.
    pub(crate) mtu: u8,
    pub(crate) first_sent: u32,
    pub(crate) first_received: u32,
    pub(crate) reads_made: u8,
    pub(crate) reads_served: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GlobalRoute {
    pub(crate) gid_index: u8,
    pub(crate) far_gid: [u8; 16],
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

/// Dropping it is a fence: the adapter does nothing more on its behalf.
pub(crate) struct QueuePair {
    pair: Owned<ibv_qp>,
    max_inline: usize,
    completions: Arc<CompletionQueue>,
}

impl QueuePair {
    /// How long the adapter waits before it sends a packet again.
    pub(crate) const RESEND_AFTER: Duration = Duration::from_nanos(4096 << ACK_TIMEOUT);

    /// A pair that can hold `depth` requests. Without an inbox it receives nothing.
    pub(crate) fn new(
        completions: &Arc<CompletionQueue>,
        inbox: Option<&Inbox>,
        depth: usize,
    ) -> Result<QueuePair, Error> {
        let create = |inline| {
            let (device, queue) = (&completions.device, completions.queue.as_ptr());
            let own_receives = inbox.is_none().into();
            let mut wanted = ibv_qp_init_attr {
                qp_type: IBV_QPT_RC,
                send_cq: queue,
                recv_cq: queue,
                srq: inbox.map_or(ptr::null_mut(), |inbox| inbox.queue.as_ptr()),
                cap: ibv_qp_cap {
                    max_send_wr: depth as u32,
                    max_send_sge: 1,
                    max_recv_wr: own_receives,
                    max_recv_sge: own_receives,
                    max_inline_data: inline,
                },
                ..Default::default()
            };
            let api = device.api;
            // SAFETY: the domain and the queues are live, and of one context.
            let pair = unsafe { api.ibv_create_qp(device.domain.as_ptr(), &mut wanted) };
            Ok(QueuePair {
                pair: Owned::new("ibv_create_qp", pair, api.ibv_destroy_qp)?,
                max_inline: wanted.cap.max_inline_data as usize,
                completions: completions.clone(),
            })
        };
        let [first, smaller @ ..] = INLINE_SIZES;
        let tried = |pair: Result<_, Error>, inline| pair.or_else(|_| create(inline));
        let pair = smaller.into_iter().fold(create(first), tried);
        pair.map_err(Error::blaming_memlock)
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: the pair is live.
        unsafe { (*self.pair.as_ptr()).qp_num }
    }

    pub(crate) fn completions(&self) -> &Arc<CompletionQueue> {
        &self.completions
    }

    pub(crate) fn max_inline(&self) -> usize {
        self.max_inline
    }

    /// Takes the pair through its states until it can send to the pair numbered `far`. On RoCE the
    /// kernel looks for the far port's Ethernet address meanwhile, for up to a second.
    pub(crate) fn connect(&self, route: &Route, far: u32) -> Result<(), Error> {
        let mut attributes = ibv_qp_attr {
            port_num: route.port,
            pkey_index: route.pkey_index,
            qp_access_flags: IBV_ACCESS_REMOTE_READ,
            ah_attr: route.address(),
            path_mtu: route.mtu.into(),
            dest_qp_num: far,
            rq_psn: route.first_received,
            max_dest_rd_atomic: route.reads_served,
            min_rnr_timer: NOT_READY_PAUSE,
            sq_psn: route.first_sent,
            max_rd_atomic: route.reads_made,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES_WHEN_NOT_READY,
            ..Default::default()
        };
        let init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        let receive = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        let send = IBV_QP_SQ_PSN
            | IBV_QP_MAX_QP_RD_ATOMIC
            | IBV_QP_RETRY_CNT
            | IBV_QP_RNR_RETRY
            | IBV_QP_TIMEOUT;
        self.enter(IBV_QPS_INIT, &mut attributes, init)?;
        self.enter(IBV_QPS_RTR, &mut attributes, receive)?;
        self.enter(IBV_QPS_RTS, &mut attributes, send)
    }

    /// Puts the pair in the error state, in which it takes no more buffers and flushes its requests.
    pub(crate) fn halt(&self) {
        if self.pair.is_ours() {
            // It fails only if the device is gone.
            let _ = self.enter(IBV_QPS_ERR, &mut ibv_qp_attr::default(), 0);
        }
    }

    fn enter(&self, state: ibv_qp_state, with: &mut ibv_qp_attr, mask: u32) -> Result<(), Error> {
        with.qp_state = state;
        let api = self.completions.device.api;
        // SAFETY: the pair is live, and the attributes hold no pointers.
        let code =
            unsafe { api.ibv_modify_qp(self.pair.as_ptr(), with, (IBV_QP_STATE | mask) as _) };
        status("ibv_modify_qp", code)
    }

    /// Posts the requests with one ring of the doorbell. After an error the pair is of no use.
    pub(crate) fn post(&self, chain: &mut Chain<'_>) -> Result<(), Error> {
        let mut first = ptr::null_mut();
        for (request, local) in chain.requests[..chain.len].iter_mut().rev() {
            request.sg_list = local;
            request.next = first;
            first = request;
        }
        let post = self.completions.device.calls.post_send;
        // SAFETY: the requests and their inline bytes are copied during the call. Other memory is
        // reached only through a region's key, and so only while it is registered.
        let code = unsafe { post(self.pair.as_ptr(), first, &mut ptr::null_mut()) };
        status("ibv_post_send", code)
    }
}

impl Route {
    fn address(&self) -> ibv_ah_attr {
        let global = self.global.map(|global| ibv_global_route {
            dgid: ibv_gid {
                raw: global.far_gid,
            },
            flow_label: 0,
            sgid_index: global.gid_index,
            hop_limit: global.hop_limit,
            traffic_class: global.traffic_class,
        });
        ibv_ah_attr {
            is_global: global.is_some().into(),
            grh: global.unwrap_or_default(),
            dlid: self.far_lid,
            sl: self.service_level,
            src_path_bits: 0,
            static_rate: 0,
            port_num: self.port,
        }
    }
}

/// Work requests to be posted together. Inline bytes are borrowed until then.
#[derive(Default)]
pub(crate) struct Chain<'a> {
    requests: [(ibv_send_wr, ibv_sge); Chain::CAPACITY],
    len: usize,
    inline: PhantomData<&'a [u8]>,
}

impl<'a> Chain<'a> {
    pub(crate) const CAPACITY: usize = 8;

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn send_inline(&mut self, id: u64, bytes: &'a [u8]) {
        let local = ibv_sge {
            addr: bytes.as_ptr() as u64,
            length: bytes.len() as u32,
            lkey: 0,
        };
        self.push(id, IBV_WR_SEND, Some(Local(local))).send_flags = IBV_SEND_INLINE;
    }

    pub(crate) fn send(&mut self, id: u64, from: Local) {
        self.push(id, IBV_WR_SEND, Some(from));
    }

    /// A read, which is always signalled. One of no bytes needs no valid key.
    pub(crate) fn read(&mut self, id: u64, from: Remote, into: Option<Local>) {
        let request = self.push(id, IBV_WR_RDMA_READ, into);
        request.send_flags = IBV_SEND_SIGNALED;
        request.wr.rdma.remote_addr = from.address;
        request.wr.rdma.rkey = from.key;
    }

    /// Asks for a completion of the last request, which stands for all before it.
    pub(crate) fn signal(&mut self) {
        if let Some((request, _)) = self.requests[..self.len].last_mut() {
            request.send_flags |= IBV_SEND_SIGNALED;
        }
    }

    fn push(&mut self, id: u64, opcode: ibv_wr_opcode, local: Option<Local>) -> &mut ibv_send_wr {
        let (request, entry) = &mut self.requests[self.len];
        self.len += 1;
        request.wr_id = id;
        request.opcode = opcode;
        if let Some(Local(local)) = local {
            *entry = local;
            request.num_sge = 1;
        }
        request
    }
}
