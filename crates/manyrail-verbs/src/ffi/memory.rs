//! Registered memory: a user's, and our own pools of buffers.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use manyrail_core::Span;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

use super::bindings::*;
use super::{Device, Owned};
use crate::Error;

/// What the adapter may do to a region, besides reading it for us.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Access {
    /// Fill it, for our own reads and receives. Read-only memory cannot be given this.
    pub(crate) fill: bool,
    /// Let peers read it.
    pub(crate) share: bool,
}

/// A piece of a [`Region`], as a work request names it.
#[derive(Clone, Copy)]
pub(crate) struct Local(pub(super) ibv_sge);

/// Registered memory. Once it is dropped, the adapter no longer touches the memory through it.
pub(crate) struct Region {
    region: Owned<ibv_mr>,
    span: Span,
    access: Access,
    _device: Arc<Device>,
}

impl Region {
    pub(crate) fn new(device: &Arc<Device>, span: Span, access: Access) -> Result<Region, Error> {
        let flags = (u32::from(access.fill) * IBV_ACCESS_LOCAL_WRITE)
            | (u32::from(access.share) * IBV_ACCESS_REMOTE_READ);
        let (api, domain) = (device.api, device.domain.as_ptr());
        // SAFETY: a span is valid for as long as the registration that it came with.
        let region =
            unsafe { api.ibv_reg_mr(domain, span.as_ptr().cast(), span.len(), flags as _) };
        let region = Owned::new("ibv_reg_mr", region, api.ibv_dereg_mr);
        Ok(Region {
            region: region.map_err(Error::blaming_memlock)?,
            span,
            access,
            _device: device.clone(),
        })
    }

    pub(crate) fn covers(&self, span: Span, access: Access) -> bool {
        self.span.contains(span)
            && self.access.fill >= access.fill
            && self.access.share >= access.share
    }

    pub(crate) fn remote_key(&self) -> u32 {
        // SAFETY: the region is live.
        unsafe { (*self.region.as_ptr()).rkey }
    }

    /// Names a part of the region that is no longer than a message. The adapter checks the bounds.
    pub(crate) fn local(&self, part: Span) -> Local {
        Local(ibv_sge {
            addr: part.as_ptr() as u64,
            length: part.len() as u32,
            // SAFETY: the region is live.
            lkey: unsafe { (*self.region.as_ptr()).lkey },
        })
    }
}

/// Registered buffers of one size, known by their numbers.
pub(crate) struct Pool {
    region: Region,
    _pages: Pages,
    size: usize,
}

impl Pool {
    pub(crate) fn new(
        device: &Arc<Device>,
        count: usize,
        size: usize,
        access: Access,
    ) -> Result<Pool, Error> {
        let pages = Pages::map(count * size).map_err(|cause| Error::call("mmap", cause))?;
        // SAFETY: the pages outlive the region.
        let span = unsafe { Span::new(pages.start.as_ptr().cast(), pages.len) };
        Ok(Pool {
            region: Region::new(device, span, access)?,
            _pages: pages,
            size,
        })
    }

    /// The buffer's bytes: none if there is no such buffer.
    pub(super) fn span(&self, buffer: usize) -> Span {
        self.region.span.skip(buffer * self.size).take(self.size)
    }

    pub(super) fn local(&self, buffer: usize) -> Local {
        self.region.local(self.span(buffer))
    }

    /// Copies as much of `bytes` as fits into a buffer, to be sent from there.
    pub(crate) fn stage(&mut self, buffer: usize, bytes: &[u8]) -> Local {
        let span = self.span(buffer).take(bytes.len());
        // SAFETY: the span lies in our pages, to which no reference exists, and `bytes` is as long.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), span.as_ptr(), span.len()) };
        self.region.local(span)
    }
}

/// Pages of our own, which a forked child does not get: the kernel would copy each at the fork.
struct Pages {
    start: NonNull<c_void>,
    len: usize,
    process: u32,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Pages {}

impl Pages {
    fn map(len: usize) -> nix::Result<Pages> {
        let length = NonZeroUsize::new(len).ok_or(nix::Error::EINVAL)?;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, and the advice concerns only the new mapping.
        unsafe {
            let start = mmap_anonymous(None, length, protection, MapFlags::MAP_PRIVATE)?;
            let process = std::process::id();
            let pages = Pages {
                start,
                len,
                process,
            };
            madvise(start, len, MmapAdvise::MADV_DONTFORK)?;
            Ok(pages)
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // In a child, something else may have been mapped there.
        if self.process == std::process::id() {
            // SAFETY: the mapping is ours, and its region is gone.
            let _ = unsafe { munmap(self.start, self.len) };
        }
    }
}
