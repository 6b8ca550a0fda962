//! Finding the MPI library of this process, and its functions.

use crate::abi::{self, Abi, Constant, Handle, Numbers, Status};
use crate::predefined::{Predefined, Type};
use crate::report::Reason;
use allfold::{Config, TransportKind};
use libloading::os::unix::{Library, RTLD_LAZY};
use nix::libc;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

/// A symbol that only an MPI library defines, and whose address no program takes.
const MARKER_SYMBOL: &CStr = c"PMPI_Reduce_local";

pub(crate) type CopyCallback =
    unsafe extern "C" fn(Handle, c_int, *mut c_void, *mut c_void, *mut c_void, *mut c_int) -> c_int;
pub(crate) type DeleteCallback =
    unsafe extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;

/// `MPI_Irecv` or `MPI_Recv_init`.
pub(crate) type Receive =
    unsafe extern "C-unwind" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, &mut Handle) -> c_int;

macro_rules! functions {
    (
        required { $($name:ident($($argument:ty),*);)* }
        optional { $($newer:ident = $symbol:literal($($newer_argument:ty),*);)* }
    ) => {
        /// The `PMPI_` functions that we call. An error handler may throw through any of them.
        #[expect(non_snake_case, reason = "they are MPI's names")]
        pub(crate) struct Functions {
            $(pub(crate) $name: unsafe extern "C-unwind" fn($($argument),*) -> c_int,)*
            $(pub(crate) $newer: Option<unsafe extern "C-unwind" fn($($newer_argument),*) -> c_int>,)*
        }

        impl Functions {
            fn of(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the standard's signatures, and the library is never unloaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(concat!("PMPI_", stringify!($name)).as_bytes())?,)*
                        $($newer: library.get($symbol.as_bytes()).ok().map(|function| *function),)*
                    })
                }
            }
        }
    };
}

functions! {
    required {
        Add_error_class(&mut c_int);
        Add_error_code(c_int, &mut c_int);
        Add_error_string(c_int, *const c_char);
        Allgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle);
        Cancel(&mut Handle);
        Comm_call_errhandler(Handle, c_int);
        Comm_create_errhandler(extern "C" fn(), &mut Handle);
        Comm_create_keyval(CopyCallback, DeleteCallback, &mut c_int, *mut c_void);
        Comm_delete_attr(Handle, c_int);
        Comm_disconnect(*mut Handle);
        Comm_dup(Handle, *mut Handle);
        Comm_dup_with_info(Handle, Handle, *mut Handle);
        Comm_free(*mut Handle);
        Comm_get_attr(Handle, c_int, &mut *mut c_void, &mut c_int);
        Comm_get_errhandler(Handle, &mut Handle);
        Comm_get_name(Handle, *mut u8, &mut c_int);
        Comm_group(Handle, &mut Handle);
        Comm_idup(Handle, *mut Handle, *mut Handle);
        Comm_rank(Handle, &mut c_int);
        Comm_remote_size(Handle, &mut c_int);
        Comm_set_attr(Handle, c_int, *mut c_void);
        Comm_set_errhandler(Handle, Handle);
        Comm_set_name(Handle, *const u8);
        Comm_size(Handle, &mut c_int);
        Comm_test_inter(Handle, &mut c_int);
        Errhandler_free(&mut Handle);
        Error_string(c_int, *mut u8, &mut c_int);
        Gather(*const u8, c_int, Handle, *mut u8, c_int, Handle, c_int, Handle);
        Group_compare(Handle, Handle, &mut c_int);
        Group_free(&mut Handle);
        Group_translate_ranks(Handle, c_int, *const c_int, Handle, *mut c_int);
        Iallgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, &mut Handle);
        Init(*mut c_int, *mut c_void);
        Init_thread(*mut c_int, *mut c_void, c_int, &mut c_int);
        Iprobe(c_int, c_int, Handle, &mut c_int, &mut Status);
        Irecv(*mut u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
        Isend(*const u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
        Issend(*const u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
        Op_commutative(Handle, &mut c_int);
        Op_free(*mut Handle);
        Pack(*const u8, c_int, Handle, *mut u8, c_int, &mut c_int, Handle);
        Query_thread(*mut c_int);
        Recv_init(*mut u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
        Reduce_local(*const u8, *mut u8, c_int, Handle, Handle);
        Request_free(*mut Handle);
        Request_get_status(Handle, *mut c_int, usize);
        Start(*mut Handle);
        Startall(c_int, *mut Handle);
        Test(*mut Handle, *mut c_int, usize);
        Testall(c_int, *mut Handle, *mut c_int, usize);
        Testany(c_int, *mut Handle, *mut c_int, *mut c_int, usize);
        Testsome(c_int, *mut Handle, *mut c_int, *mut c_int, usize);
        Type_commit(&mut Handle);
        Type_contiguous(c_int, Handle, &mut Handle);
        Type_create_struct(c_int, *const c_int, *const isize, *const Handle, &mut Handle);
        Type_free(*mut Handle);
        Type_get_contents(Handle, c_int, c_int, c_int, *mut c_int, *mut isize, *mut Handle);
        Type_get_envelope(Handle, &mut c_int, &mut c_int, &mut c_int, &mut c_int);
        Type_get_extent(Handle, &mut isize, &mut isize);
        Type_get_true_extent(Handle, &mut isize, &mut isize);
        Type_size_x(Handle, &mut i64);
        Unpack(*const u8, c_int, &mut c_int, *mut u8, c_int, Handle, Handle);
        Wait(*mut Handle, usize);
        Waitall(c_int, *mut Handle, usize);
        Waitany(c_int, *mut Handle, *mut c_int, usize);
        Waitsome(c_int, *mut Handle, *mut c_int, *mut c_int, usize);
    }
    optional {
        Comm_test_threadcomm = "PMPIX_Comm_test_threadcomm"(Handle, &mut c_int);
        Request_get_status_all = "PMPI_Request_get_status_all"(c_int, *mut Handle, *mut c_int, usize);
        Request_get_status_any = "PMPI_Request_get_status_any"(c_int, *mut Handle, *mut c_int, *mut c_int, usize);
        Request_get_status_some = "PMPI_Request_get_status_some"(c_int, *mut Handle, *mut c_int, *mut c_int, usize);
        Type_get_contents_c =
            "PMPI_Type_get_contents_c"(Handle, i64, i64, i64, i64, *mut c_int, *mut isize, *mut i64, *mut Handle);
        Type_get_envelope_c = "PMPI_Type_get_envelope_c"(Handle, &mut i64, &mut i64, &mut i64, &mut i64, &mut c_int);
    }
}

/// The MPI library, and everything that is determined at the first call.
pub(crate) struct Mpi {
    pub(crate) call: Functions,
    pub(crate) abi: Abi,
    pub(crate) numbers: Numbers,
    pub(crate) predefined: Predefined,
    pub(crate) comm_world: Handle,
    pub(crate) comm_self: Handle,
    pub(crate) comm_null: Handle,
    pub(crate) byte: Handle,
    pub(crate) datatype_null: Handle,
    pub(crate) op_null: Handle,
    pub(crate) request_null: Handle,
    pub(crate) errors_are_fatal: Handle,
    /// Open MPI's `opal_progress`, which a probe does not call on every network.
    pub(crate) progress: Option<unsafe extern "C" fn()>,
    pub(crate) config: allfold::Result<Config>,
    pub(crate) is_reporting: bool,
    library: Library,
}

/// Without MPI there is no way to report an error, nor to forward the call.
pub(crate) static MPI: LazyLock<Mpi> = LazyLock::new(|| {
    Mpi::find().unwrap_or_else(|problem| {
        eprintln!("allfold: {problem}; run this program without liballfold_mpi.so");
        std::process::abort()
    })
});

impl Mpi {
    fn find() -> Result<Self, String> {
        let library = (loaded_objects().iter().find_map(|object| defining(&open(object)?)))
            .ok_or("MPI was called, but no MPI library is loaded")?;
        let call =
            Functions::of(&library).map_err(|error| format!("this is not MPI 3: {error}"))?;
        let abi = abi_of(&library);
        let resolve = |Constant(mpich, object, standard)| match abi {
            Abi::Mpich => Some(Handle(mpich as usize)),
            Abi::Standard => Some(Handle(standard.into())),
            // A program may hold the object itself, by a copy relocation.
            Abi::OpenMpi => (address(&Library::this(), object)
                .or_else(|| address(&library, object)))
            .map(|object| Handle(object.addr())),
        };
        let needed =
            |constant: Constant| resolve(constant).ok_or(format!("MPI lacks {:?}", constant.1));
        let config = settings();
        Ok(Self {
            comm_world: needed(abi::COMM_WORLD)?,
            comm_self: needed(abi::COMM_SELF)?,
            comm_null: needed(abi::COMM_NULL)?,
            byte: needed(abi::BYTE)?,
            datatype_null: needed(abi::DATATYPE_NULL)?,
            op_null: needed(abi::OP_NULL)?,
            request_null: needed(abi::REQUEST_NULL)?,
            errors_are_fatal: needed(abi::ERRORS_ARE_FATAL)?,
            // SAFETY: it takes no arguments, and the library is never unloaded.
            progress: unsafe { library.get(b"opal_progress") }.ok().map(|function| *function),
            predefined: Predefined::new(resolve),
            numbers: abi.numbers(),
            is_reporting: config.as_ref().is_ok_and(|config| config.mpi_report),
            config,
            abi,
            call,
            library,
        })
    }

    /// The handle that a caller has passed.
    #[inline]
    pub(crate) fn handle(&self, argument: usize) -> Handle {
        Handle(argument & self.numbers.handle_mask)
    }

    /// `None` for a derived type, and an error for a null handle.
    #[inline(always)]
    pub(crate) fn predefined_type(&self, datatype: Handle) -> Result<Option<&Type>, Reason> {
        match self.predefined.types.get(datatype) {
            None if datatype == self.datatype_null || datatype.0 == 0 => Err(Reason::BadArguments),
            predefined => Ok(predefined),
        }
    }

    /// Whether the program has made the operator `op`.
    #[inline(always)]
    pub(crate) fn is_a_users(&self, op: Handle) -> bool {
        self.abi.may_be_a_users(op) && self.predefined.operators.get(op).is_none()
    }

    /// The place of handle number `index` in an array of the library's, whose handles may be narrower than ours.
    #[inline]
    pub(crate) fn place(&self, handles: *mut Handle, index: usize) -> *mut Handle {
        handles.wrapping_byte_add(index * (self.numbers.handle_mask.count_ones() / 8) as usize)
    }

    /// # Safety
    ///
    /// `place` holds a handle of the library's own width.
    #[inline]
    pub(crate) unsafe fn read(&self, place: *mut Handle) -> Handle {
        // SAFETY: passed on from our caller.
        unsafe {
            match self.abi {
                Abi::Mpich => Handle(place.cast::<u32>().read() as usize),
                _ => place.read(),
            }
        }
    }

    /// # Safety
    ///
    /// As for `read`.
    #[inline]
    pub(crate) unsafe fn write(&self, place: *mut Handle, handle: Handle) {
        // SAFETY: passed on from our caller.
        unsafe {
            match self.abi {
                Abi::Mpich => place.cast::<u32>().write(handle.0 as u32),
                _ => place.write(handle),
            }
        }
    }

    /// Whether a program may pass buffers that lie on a GPU. A library that accepts such buffers has loaded
    /// the GPU's driver by the end of `MPI_Init`, since it needs the driver to tell where a buffer lies.
    pub(crate) fn may_use_gpus() -> bool {
        const DRIVERS: [&str; 4] =
            ["libcuda.so", "libhsa-runtime64.so", "libamdhip64.so", "libze_loader.so"];
        let is_driver = |path: &CString| {
            let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            DRIVERS.iter().any(|driver| name.starts_with(driver.as_bytes()))
        };
        loaded_objects().iter().any(is_driver)
    }

    /// The library's own function of this name, which the drop-in's export hides.
    ///
    /// # Safety
    ///
    /// `F` is its type.
    pub(crate) unsafe fn original<F: Clone>(&self, name: &str) -> Option<F> {
        // SAFETY: passed on from our caller; and the library is never unloaded.
        unsafe { self.library.get::<F>(name.as_bytes()) }.ok().map(|function| F::clone(&function))
    }
}

/// MPI has no time-out, and its messages may take any time. By default the drop-in sets no limit either.
fn settings() -> allfold::Result<Config> {
    let mut config = Config::from_env()?;
    let is_set = |name| std::env::var(name).is_ok_and(|seconds| !seconds.trim().is_empty());
    let is_on_fabric = matches!(config.transport, TransportKind::Ofi | TransportKind::Tcp);
    config.timeout = config.timeout.filter(|_| is_set("ALLFOLD_TIMEOUT"));
    config.silence = config.silence.filter(|_| is_on_fabric || is_set("ALLFOLD_SILENCE"));
    Ok(config)
}

fn abi_of(library: &Library) -> Abi {
    type Version = unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this is the standard's signature, and it allows the call at any time.
    unsafe {
        library.get::<Version>(b"PMPI_Abi_get_version").map(|ask| ask(&mut major, &mut minor))
    }
    .ok();
    match address(library, abi::COMM_WORLD.1) {
        _ if major > 0 => Abi::Standard,
        Some(_) => Abi::OpenMpi,
        None => Abi::Mpich,
    }
}

/// The names of all loaded objects. An interpreter opens MPI with `RTLD_LOCAL`, so a global look-up would
/// miss it.
fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn push_name(
        object: *mut libc::dl_phdr_info,
        _: usize,
        all: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives a valid name, and `all` is the list below.
        unsafe { (*all.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut all = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(push_name), (&raw mut all).cast()) };
    all
}

/// Opens an object that is already loaded. The program itself has an empty name.
fn open(object: &CStr) -> Option<Library> {
    let path = Some(OsStr::from_bytes(object.to_bytes())).filter(|path| !path.is_empty());
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no initialiser runs.
    unsafe { Library::open(path, RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

/// The MPI library, if `object` is that library or depends on it. A look-up that starts at the library cannot
/// find the drop-in's exports.
fn defining(object: &Library) -> Option<Library> {
    let (marker, mut info) = (address(object, MARKER_SYMBOL)?, MaybeUninit::uninit());
    // SAFETY: on success `dladdr` has filled in the name of a loaded object.
    unsafe {
        (libc::dladdr(marker, info.as_mut_ptr()) != 0)
            .then(|| open(CStr::from_ptr(info.assume_init().dli_fname)))?
    }
}

fn address(library: &Library, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: any symbol is an address.
    unsafe { library.get::<*mut c_void>(name.to_bytes_with_nul()) }.ok().map(|symbol| *symbol)
}
