//! The provider's entry point, and the few functions that it needs of the libfabric that loaded it.
//!
//! They are found at run time, so one file serves every version, and building needs no libfabric.

use std::env::var_os;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::{fabric, info, or_else, text};
use crate::error::{Result, require};
use crate::offer::api;
use crate::sys::*;

pub(super) const NAME: &CStr = c"manyrail";

/// libfabric keeps state of its own in here.
static mut PROVIDER: fi_provider = fi_provider {
    version: 0,
    fi_version: 0,
    context: fi_context {
        internal: [std::ptr::null_mut(); 4],
    },
    name: NAME.as_ptr(),
    getinfo: Some(info::getinfo),
    fabric: Some(fabric::open_fabric),
    cleanup: Some(cleanup),
};

type Provider = *const fi_provider;
type Text = *const c_char;

pub(super) struct Library {
    pub(super) dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub(super) freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub(super) strerror: unsafe extern "C" fn(c_int) -> Text,
    version: unsafe extern "C" fn() -> u32,
    tostr_r: unsafe extern "C" fn(*mut c_char, usize, *const c_void, fi_type) -> Text,
    param_define: unsafe extern "C" fn(Provider, Text, fi_param_type, Text, ...) -> c_int,
    log_enabled: unsafe extern "C" fn(Provider, fi_log_level, fi_log_subsys) -> c_int,
    log: unsafe extern "C" fn(Provider, fi_log_level, fi_log_subsys, Text, c_int, Text, ...),
}

static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();

pub(super) fn library() -> Result<&'static Library> {
    let found = LIBRARY.get_or_init(|| Library::find().ok());
    found.as_ref().ok_or(FI_ENOSYS)
}

/// # Safety
/// `F` is the type of the function called `name`, and `handle` is one that `dlsym` takes.
unsafe fn function<F>(handle: *mut c_void, name: &CStr) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr());
        require(!address.is_null(), FI_ENOSYS)?;
        Ok(std::mem::transmute_copy(&address))
    }
}

impl Library {
    fn find() -> Result<Library> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: nothing is loaded, and the types are those in libfabric's headers. The handle is
        // kept for good. If it is null, for a libfabric linked into the program, that is searched.
        unsafe {
            let handle = libc::dlopen(c"libfabric.so.1".as_ptr(), flags);
            Ok(Library {
                dupinfo: function(handle, c"fi_dupinfo")?,
                freeinfo: function(handle, c"fi_freeinfo")?,
                strerror: function(handle, c"fi_strerror")?,
                version: function(handle, c"fi_version")?,
                tostr_r: function(handle, c"fi_tostr_r")?,
                param_define: function(handle, c"fi_param_define")?,
                log_enabled: function(handle, c"fi_log_enabled")?,
                log: function(handle, c"fi_log")?,
            })
        }
    }

    /// The names of the bits that are set, where `kind` is one of libfabric's 64-bit types.
    pub(super) fn name_bits(&self, bits: u64, kind: fi_type) -> String {
        let mut buffer = [0; 1024];
        let data = (&raw const bits).cast();
        // SAFETY: the call writes a C string of at most the given length.
        let names = unsafe {
            text((self.tostr_r)(
                buffer.as_mut_ptr(),
                buffer.len(),
                data,
                kind,
            ))
        };
        format!("{bits:#x} [{}]", names.unwrap_or_default())
    }
}

/// Writes a line to libfabric's log, where `FI_LOG_LEVEL=info` shows it.
pub(super) fn log(call: &CStr, message: &str) {
    let (Ok(library), Ok(message)) = (library(), CString::new(message)) else {
        return;
    };
    let (provider, level, part) = (&raw const PROVIDER, FI_LOG_INFO, FI_LOG_CORE);
    let (call, format) = (call.as_ptr(), c"%s\n".as_ptr());
    // SAFETY: the format takes one C string.
    unsafe {
        if (library.log_enabled)(provider, level, part) != 0 {
            (library.log)(provider, level, part, call, 0, format, message.as_ptr());
        }
    }
}

/// Lists our variables in `fi_info -e`, which can show them only as `FI_MANYRAIL_...`, and makes
/// that spelling work.
fn define_variables(library: &Library) {
    for (variable, help) in rail_manager::VARIABLES {
        let Some(name) = variable.strip_prefix("MANYRAIL_") else {
            continue;
        };
        if let (None, Some(value)) = (var_os(variable), var_os(format!("FI_{variable}"))) {
            // SAFETY: a race needs a C thread that reads the environment just now, in libfabric's
            // first call, where other providers set variables too. The usual spelling avoids it.
            unsafe { std::env::set_var(variable, value) };
        }
        let help = format!("{help}. Read when {variable} is unset");
        if let (Ok(name), Ok(help)) = (CString::new(name.to_lowercase()), CString::new(help)) {
            let (provider, format) = (&raw const PROVIDER, c"%s".as_ptr());
            let (name, help) = (name.as_ptr(), help.as_ptr());
            // SAFETY: the format takes one C string, and libfabric copies both strings.
            unsafe { (library.param_define)(provider, name, FI_PARAM_STRING, format, help) };
        }
    }
}

/// Called by libfabric, under its own lock, when it has loaded the file.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    or_else(std::ptr::null_mut(), || {
        let library = library()?;
        let part = |digits: &str| digits.parse().unwrap_or(0);
        let major = part(env!("CARGO_PKG_VERSION_MAJOR"));
        // SAFETY: libfabric does not use the provider before this call returns.
        unsafe {
            PROVIDER.version = api(major, part(env!("CARGO_PKG_VERSION_MINOR")));
            // libfabric passes over a provider that is older than the version that a program asks for.
            PROVIDER.fi_version = (library.version)();
        }
        define_variables(library);
        Ok(&raw mut PROVIDER)
    })
}

/// Runs at exit, in a forked child too, and perhaps beside threads that still use their endpoints.
extern "C" fn cleanup() {
    let _ = std::panic::catch_unwind(crate::driver::flush_before_exit);
}
