//! The `manyrail` provider for libfabric, built as `libmanyrail_fi.so`.
//!
//! The provider only translates: matching, ordering, striping and remote access are the engine's.
//! The modules here are libfabric's objects in safe Rust, and `ffi` is their face to C.
//!
//! Locks are taken in one order: an object's list of endpoints, then an endpoint's driver, then an
//! address vector's table. A transfer takes only the driver's.

mod address_table;
mod address_vector;
mod bell;
mod completion_queue;
mod counter;
mod domain;
mod driver;
mod endpoint;
mod entry;
mod error;
mod event_queue;
mod ffi;
mod ledger;
mod memory;
mod name;
mod offer;
mod peers;
mod region;
mod sets;
mod shared_names;
mod sys;
mod transfer;
mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock, even one that a caught panic left poisoned: the caller must still be able to close.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
