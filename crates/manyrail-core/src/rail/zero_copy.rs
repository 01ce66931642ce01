//! The promise for which a rail is lent users' memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;

/// The word of the rail type `R` that it can be trusted with users' memory.
///
/// It names the type, so that a rail which wraps another cannot pass the other's word off as its
/// own, and then keep a `recall` from it.
#[derive(Debug)]
pub struct ZeroCopy<R>(PhantomData<fn(R) -> R>);

impl<R> ZeroCopy<R> {
    /// For [`Rail::zero_copy`](crate::Rail::zero_copy) to return.
    ///
    /// # Safety
    /// `R` uses a [`Span`](crate::Span) only for what it came for, and within its bounds. It touches
    /// it no more once the rail is dropped, or:
    ///
    /// - a frame's, once the frame has arrived, the span is recalled, or the lane is closed;
    /// - a read's, once the read is reported or the lane is closed;
    /// - registered memory, once no registration or pin covers it.
    ///
    /// If `R` wraps a rail, it passes all of those calls on.
    pub unsafe fn promise() -> ZeroCopy<R> {
        ZeroCopy(PhantomData)
    }
}
