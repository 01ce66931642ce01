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
    /// it no more once its frame or read is reported, it is recalled or deregistered, its lane is
    /// closed, or the rail is dropped. If `R` wraps a rail, it passes all of those on.
    pub unsafe fn promise() -> ZeroCopy<R> {
        ZeroCopy(PhantomData)
    }
}
