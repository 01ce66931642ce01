//! Owning wrappers of libibverbs' objects. Every call into it is here.
//!
//! Each object holds those that it was made from, and declares its own handle first, so that they
//! are destroyed in the order that libibverbs demands.
#![allow(unsafe_code)]

#[allow(
    warnings,
    unreachable_pub,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod bindings;
mod completions;
mod device;
mod inbox;
#[cfg(test)]
mod layout;
mod memory;
mod queue_pair;

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::ptr::NonNull;
use std::sync::OnceLock;

pub(crate) use completions::{Completion, CompletionQueue};
pub(crate) use device::{Device, DeviceEvent, GidEntry};
pub(crate) use inbox::Inbox;
pub(crate) use memory::{Access, Local, Pool, Region};
pub(crate) use queue_pair::{Chain, GlobalRoute, QueuePair, Remote, Route};

use crate::Error;
use bindings::{IBV_FORK_DISABLED, Library};

/// libibverbs, which stays loaded from the first call on.
fn library() -> Result<&'static Library, Error> {
    static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
    let loaded = LIBRARY.get_or_init(|| {
        // SAFETY: the soname fixes the interface that the bindings were made from.
        let api = unsafe { Library::new("libibverbs.so.1") }.map_err(|error| error.to_string())?;
        // Where the kernel does not copy locked pages on fork, they must be kept from the child, or
        // the parent's next write would move them from under the adapter. The call fails only if
        // another library has registered memory already, and then nothing can be done.
        // SAFETY: neither call takes an argument.
        unsafe {
            if api.ibv_is_fork_initialized() == IBV_FORK_DISABLED {
                api.ibv_fork_init();
            }
        }
        Ok(api)
    });
    loaded.as_ref().map_err(|text| Error::Library(text.clone()))
}

/// An object of libibverbs, and the function that destroys it.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    process: u32,
}

// SAFETY: libibverbs' objects may be used from any thread, and lock themselves.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` has just returned: an object, or null with errno set.
    fn new(
        call: &'static str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Owned<T>, Error> {
        let object =
            NonNull::new(object).ok_or_else(|| Error::call(call, io::Error::last_os_error()))?;
        Ok(Owned {
            object,
            destroy,
            process: std::process::id(),
        })
    }

    fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// A forked child shares its parent's objects in the kernel, and must leave them alone.
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: the object is live, and whatever depended on it has been destroyed. So the
            // call fails only if the device is gone, and the object with it.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}

/// Reads the result of a call that returns zero or an errno, which some providers negate.
fn status(call: &'static str, code: c_int) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        code => Err(Error::call(
            call,
            io::Error::from_raw_os_error(code.saturating_abs()),
        )),
    }
}

/// Copies a string of libibverbs.
///
/// # Safety
/// `text` points to a terminated string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: by the caller's word.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}
