//! The bytes of every message, which differ by message and by offset.
//!
//! Each block of a message is a hash of the message's serial number and the block's place, followed
//! by a stretch of noise that the hash picks. So filling and checking run as fast as memory is
//! copied, and a block that is stale, moved or from another message does not pass.

use std::sync::LazyLock;

const BLOCK: usize = 4096;
const STAMP: usize = 8;
const STRETCHES: usize = 1 << 15;
/// Filled or checked between two pauses: some tens of microseconds of work.
const SLICE: usize = 64 * BLOCK;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let words = (STRETCHES + BLOCK) as u64 / 8;
    (0..words).flat_map(|n| mix(n).to_le_bytes()).collect()
});

/// SplitMix64's output function, which is one to one.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

/// Writes the block of message `serial` that begins at `offset`.
fn write_block(serial: u64, offset: usize, block: &mut [u8]) {
    let hash = mix(mix(serial) ^ offset as u64);
    let (stamp, rest) = block.split_at_mut(STAMP.min(block.len()));
    stamp.copy_from_slice(&hash.to_le_bytes()[..stamp.len()]);
    rest.copy_from_slice(&NOISE[hash as usize % STRETCHES..][..rest.len()]);
}

/// Makes `buffer` message `serial`, calling `pause` now and then so that transfers go on.
pub(super) fn fill(serial: u64, buffer: &mut [u8], pause: impl Fn()) {
    for (offset, block) in (0..).step_by(BLOCK).zip(buffer.chunks_mut(BLOCK)) {
        if offset % SLICE == SLICE - BLOCK {
            pause();
        }
        write_block(serial, offset, block);
    }
}

/// The offset of the first byte by which `buffer` differs from message `serial`.
pub(super) fn first_fault(serial: u64, buffer: &[u8], pause: impl Fn()) -> Option<usize> {
    let mut scratch = [0; BLOCK];
    for (offset, block) in (0..).step_by(BLOCK).zip(buffer.chunks(BLOCK)) {
        if offset % SLICE == SLICE - BLOCK {
            pause();
        }
        let expected = &mut scratch[..block.len()];
        write_block(serial, offset, expected);
        if block != expected {
            let same = block.iter().zip(&*expected).take_while(|(a, b)| a == b);
            return Some(offset + same.count());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn message(serial: u64, len: usize) -> Vec<u8> {
        let mut buffer = vec![0; len];
        fill(serial, &mut buffer, || {});
        buffer
    }

    #[test]
    fn any_one_flipped_bit_is_found_where_it_is() {
        for len in [0, 1, 7, 8, 9, BLOCK, 2 * BLOCK + 3] {
            let mut buffer = message(5, len);
            assert_eq!(first_fault(5, &buffer, || {}), None);
            for at in 0..len {
                buffer[at] ^= 1 << (at % 8);
                assert_eq!(first_fault(5, &buffer, || {}), Some(at));
                buffer[at] ^= 1 << (at % 8);
            }
        }
    }

    #[test]
    fn a_piece_from_another_message_or_place_is_found() {
        let (right, other) = (message(1, 64 * BLOCK), message(2, 64 * BLOCK));
        for at in (0..63 * BLOCK).step_by(1000) {
            for piece in [&other[at..], &right[at + BLOCK..], &right[at + 1..]] {
                let mut buffer = right.clone();
                buffer[at..at + 16].copy_from_slice(&piece[..16]);
                let fault = first_fault(1, &buffer, || {}).expect("a fault");
                assert!((at..at + 16).contains(&fault));
            }
        }
    }

    #[test]
    fn long_work_pauses_after_each_slice() {
        let pauses = Cell::new(0);
        let mut buffer = vec![0; 8 * SLICE];
        fill(0, &mut buffer, || pauses.set(pauses.get() + 1));
        first_fault(0, &buffer, || pauses.set(pauses.get() + 1));
        assert_eq!(pauses.get(), 16);
    }
}
