//! The simulated rails' accesses to memory that engines have lent them.
#![allow(unsafe_code)]

use manyrail_core::Span;

/// Only for a span that has been neither recalled nor deregistered, on a lane that is open.
pub(super) fn bytes(span: &Span) -> &[u8] {
    // SAFETY: for just that long the engine keeps the memory valid.
    unsafe { std::slice::from_raw_parts(span.as_ptr(), span.len()) }
}

/// As for `bytes`.
pub(super) fn fill(span: Span, from: &[u8]) {
    assert_eq!(
        span.len(),
        from.len(),
        "a place must be as long as its payload"
    );
    // SAFETY: as in `bytes`, and the lengths are equal.
    unsafe { std::ptr::copy(from.as_ptr(), span.as_ptr(), from.len()) };
}
