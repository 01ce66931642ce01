//! Reuses the buffers that small messages are copied into.

const SMALLEST: usize = 64;
/// The most memory kept for reuse.
const KEPT: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Pool {
    /// Spare vectors, by the logarithm of their capacity.
    classes: [Vec<Vec<u8>>; 21],
    kept: usize,
}

impl Pool {
    /// An empty vector with room for `len` bytes.
    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Vec<u8> {
        if len == 0 {
            return Vec::new();
        }
        let capacity = len.max(SMALLEST).next_power_of_two();
        match self
            .classes
            .get_mut(capacity.ilog2() as usize)
            .and_then(Vec::pop)
        {
            Some(spare) => {
                self.kept -= spare.capacity();
                spare
            }
            None => Vec::with_capacity(capacity),
        }
    }

    #[inline]
    pub(super) fn copy(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut copy = self.take(bytes.len());
        copy.extend_from_slice(bytes);
        copy
    }

    #[inline]
    pub(super) fn give(&mut self, mut spare: Vec<u8>) {
        let capacity = spare.capacity();
        if capacity >= SMALLEST
            && self.kept + capacity <= KEPT
            && let Some(class) = self.classes.get_mut(capacity.ilog2() as usize)
        {
            spare.clear();
            self.kept += capacity;
            class.push(spare);
        }
    }
}
