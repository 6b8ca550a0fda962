//! Opening libfabric, and the functions that it exports.

use crate::imports::Import;
use crate::signals::forbidding_handlers;
use crate::{fi_fabric_attr, fi_info, fid_fabric};
use nix::libc;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

/// The oldest library that allfold takes.
const OLDEST: (u32, u32) = (1, 17);

/// The newest interface that allfold asks for. Before 1.18, efa leaves the RDMA of some adapters unused,
/// and aborts on others that have none. From 1.20, libfabric writes past our `fi_cq_err_entry`.
const NEWEST_API: (u32, u32) = (1, 18);

/// The functions that libfabric exports, under their own names. The library is never closed.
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
    /// The library's major and minor version.
    pub version: (u32, u32),
    pub(crate) getenv_imports: Vec<Import>,
}

/// Why libfabric could not be opened.
#[derive(Debug)]
pub enum OpenError {
    /// `dlopen` failed with this message.
    Loading(String),
    /// The library was loaded, but is too old or lacks a function.
    Unsuitable(String),
}

impl Library {
    /// Opens the library, unless an earlier call has. Loading it installs no signal handler.
    pub fn open() -> Result<&'static Self, OpenError> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        if let Some(library) = LIBRARY.get() {
            return Ok(library);
        }
        let library = forbidding_handlers(|| {
            // SAFETY: the name is a C string, and the library's constructors have no preconditions.
            match unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW) } {
                handle if handle.is_null() => Err(OpenError::Loading(loader_error())),
                // SAFETY: the handle is libfabric's, and is never closed.
                handle => unsafe { Self::resolve(handle) }.map_err(OpenError::Unsuitable),
            }
        })?;
        Ok(LIBRARY.get_or_init(|| library))
    }

    /// # Safety
    ///
    /// `handle` is libfabric's, and is never closed.
    unsafe fn resolve(handle: *mut c_void) -> Result<Self, String> {
        // SAFETY: each symbol is pinned to the version that has the field's type. Otherwise a
        // later library would return functions that expect its own, longer structures.
        unsafe {
            let fi_version: unsafe extern "C" fn() -> u32 =
                function(handle, c"fi_version", c"FABRIC_1.0")?;
            let version = (fi_version() >> 16, fi_version() & 0xffff);
            if version < OLDEST {
                return Err(format!("libfabric {}.{} is too old", version.0, version.1));
            }
            Ok(Self {
                fi_getinfo: function(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                fi_dupinfo: function(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                fi_freeinfo: function(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fi_fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
                fi_strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
                version,
                getenv_imports: Import::find(fi_version as usize, c"getenv"),
            })
        }
    }

    /// The version to give to `fi_getinfo`.
    pub fn api_version(&self) -> u32 {
        let (major, minor) = self.version.min(NEWEST_API);
        major << 16 | minor
    }

    /// What an error number means, whichever its sign.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: `fi_strerror` returns a C string for any number.
        let text = unsafe { CStr::from_ptr((self.fi_strerror)(code.saturating_abs())) };
        text.to_string_lossy().into_owned()
    }
}

/// Whether this process has already loaded the shared library with this soname.
pub fn is_loaded(name: &CStr) -> bool {
    // SAFETY: the name is a C string, and nothing is loaded. Closing only undoes this call's reference.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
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
    // SAFETY: a call of the loader has just failed on this thread, so there is a message.
    unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned()
}
