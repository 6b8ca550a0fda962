//! Opening libfabric, and the functions that it exports.

use crate::{fi_fabric_attr, fi_info, fid_fabric};
use nix::libc;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

/// The version of the interface that allfold asks for, and the oldest library that it takes.
pub const API_VERSION: u32 = 1 << 16 | 17;

/// libfabric's functions of the same names. It is never closed.
#[derive(Debug)]
#[allow(missing_docs, reason = "libfabric's manual has them")]
pub struct Library {
    pub fi_getinfo: unsafe extern "C" fn(
        version: u32,
        node: *const c_char,
        service: *const c_char,
        flags: u64,
        hints: *const fi_info,
        info: *mut *mut fi_info,
    ) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    fi_strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    /// Its major and minor version.
    pub version: (u32, u32),
}

impl Library {
    /// Opens the library at the first call. The error says what to do.
    pub fn open() -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        let explain = |problem| {
            format!(
                "{problem}; install libfabric 1.17 or later (Debian: libfabric1, Red Hat: \
                 libfabric), or add its folder to LD_LIBRARY_PATH"
            )
        };
        LIBRARY.get_or_init(Self::load).as_ref().map_err(explain)
    }

    fn load() -> Result<Self, String> {
        // SAFETY: the name is a C string, and the library's constructors ask nothing of us.
        let handle = unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            return Err(loader_error());
        }
        // SAFETY: each symbol is pinned to the version that has the field's type. Without that, a
        // later library would give functions for its own, longer structures.
        unsafe {
            let fi_version: unsafe extern "C" fn() -> u32 =
                function(handle, c"fi_version", c"FABRIC_1.0")?;
            let version = (fi_version() >> 16, fi_version() & 0xffff);
            if fi_version() < API_VERSION {
                return Err(format!("libfabric {}.{} is too old", version.0, version.1));
            }
            Ok(Self {
                fi_getinfo: function(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                fi_dupinfo: function(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                fi_freeinfo: function(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fi_fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
                fi_strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
                version,
            })
        }
    }

    /// What an error number means, whichever its sign.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: it gives a C string for any number.
        let text = unsafe { CStr::from_ptr((self.fi_strerror)(code.saturating_abs())) };
        text.to_string_lossy().into_owned()
    }
}

/// # Safety
///
/// `handle` is an open library, and `F` is the type of a pointer to that function.
unsafe fn function<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F, String> {
    // SAFETY: passed on from our caller.
    unsafe {
        match libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) {
            address if address.is_null() => Err(loader_error()),
            address => Ok(std::mem::transmute_copy(&address)),
        }
    }
}

fn loader_error() -> String {
    // SAFETY: it follows a failed call on this thread, so there is a text.
    unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned()
}
