//! Frames to send, and which rule is broken when others arrive.

use std::sync::LazyLock;

use manyrail_core::MAX_PAYLOAD;

use super::rule::{Breach, Checked, Rule};

/// The most bytes that [`noise`] gives.
pub(super) const BULK: usize = 4 * MAX_PAYLOAD;
/// How many seeds give different noise.
const SEEDS: usize = 1 << 17;

/// Bytes that differ from seed to seed. They are cut from one pool, so they cost nothing to make.
pub(super) fn noise(seed: usize, len: usize) -> &'static [u8] {
    static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut pool = Vec::with_capacity(BULK + SEEDS);
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        while pool.len() < BULK + SEEDS {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            pool.extend_from_slice(&state.to_le_bytes());
        }
        pool
    });
    &POOL[seed % SEEDS..][..len]
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) header: &'static [u8],
    pub(super) payload: &'static [u8],
}

impl Frame {
    pub(super) fn new(seed: usize, header_len: usize, payload_len: usize) -> Frame {
        Frame {
            header: noise(seed, header_len),
            payload: noise(seed + SEEDS / 2, payload_len),
        }
    }

    /// A frame for each payload length, with seeds counted from `seed`.
    pub(super) fn series(seed: usize, lens: impl IntoIterator<Item = usize>) -> Vec<Frame> {
        let numbered = lens.into_iter().zip(seed..);
        numbered
            .map(|(len, seed)| Frame::new(seed, 24, len))
            .collect()
    }

    /// Frames of the longest payload, that hold about `bytes` together.
    pub(super) fn bulk(seed: usize, bytes: usize, max_payload: usize) -> Vec<Frame> {
        Frame::series(seed, vec![max_payload; bytes.div_ceil(max_payload)])
    }
}

/// A frame as it arrived.
pub(super) struct Arrival {
    pub(super) header: Vec<u8>,
    pub(super) len: usize,
    /// `None` if the rail was told to drop it.
    pub(super) payload: Option<Vec<u8>>,
}

impl Arrival {
    pub(super) fn is(&self, frame: &Frame) -> bool {
        self.header == frame.header
            && self.len == frame.payload.len()
            && self.payload.as_ref().is_none_or(|got| got == frame.payload)
    }
}

/// Requires that `arrived` is the start of `sent`.
pub(super) fn compare(sent: &[Frame], arrived: &[Arrival]) -> Checked {
    let is_wrong = |&n: &usize| !sent.get(n).is_some_and(|frame| arrived[n].is(frame));
    match (0..arrived.len()).find(is_wrong) {
        Some(n) => Err(diagnose(sent, arrived, n)),
        None => Ok(()),
    }
}

/// Explains arrival `n`, the first that is not what was sent.
fn diagnose(sent: &[Frame], arrived: &[Arrival], n: usize) -> Breach {
    let got = &arrived[n];
    let is_late = |due: &Frame| arrived[n..].iter().any(|later| later.is(due));
    match (sent.iter().position(|frame| got.is(frame)), sent.get(n)) {
        (Some(k), _) if k < n => Rule::NoDuplicates.broken(format!("frame {k} arrived again")),
        (Some(k), Some(due)) if is_late(due) => {
            Rule::Order.broken(format!("frame {k} arrived before frame {n}"))
        }
        (Some(k), _) => Rule::NoLoss.broken(format!("frame {k} arrived, but frame {n} never did")),
        (None, None) => Rule::NoDuplicates.broken("more frames arrived than were sent"),
        (None, Some(due)) => {
            let (header, payload) = (due.header.len(), due.payload.len());
            let change = if (got.header.len(), got.len) != (header, payload) {
                format!("{} and {}", got.header.len(), got.len)
            } else if got.header != due.header {
                "other bytes in its header".into()
            } else {
                "other bytes in its payload".into()
            };
            Rule::Unchanged.broken(format!(
                "frame {n}, sent with {header} bytes of header and {payload} of payload, arrived with {change}"
            ))
        }
    }
}
