//! What differs between the binary interfaces of MPI libraries.

use std::ffi::{CStr, c_int};

// MPICH writes an `int` into the start of a handle.
const _: () = assert!(cfg!(target_endian = "little"));

/// A communicator, type, operator or request: a pointer, or an `int` with zeros above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

impl Handle {
    /// An index into a table of 2 to the power of `bits` entries.
    #[inline(always)]
    pub(crate) fn hash(self, bits: u32) -> usize {
        ((self.0 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - bits)) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abi {
    /// Intel MPI, MVAPICH and Cray MPI have this ABI too.
    Mpich,
    OpenMpi,
    /// The ABI of the MPI 5.0 standard.
    Standard,
}

/// A predefined handle: its value in MPICH, the object that it points to in Open MPI, and its value in
/// the standard ABI.
#[derive(Clone, Copy)]
pub(crate) struct Constant(pub(crate) u32, pub(crate) &'static CStr, pub(crate) u16);

pub(crate) const COMM_WORLD: Constant = Constant(0x4400_0000, c"ompi_mpi_comm_world", 0x101);
pub(crate) const COMM_SELF: Constant = Constant(0x4400_0001, c"ompi_mpi_comm_self", 0x102);
pub(crate) const COMM_NULL: Constant = Constant(0x0400_0000, c"ompi_mpi_comm_null", 0x100);
pub(crate) const BYTE: Constant = Constant(0x4c00_010d, c"ompi_mpi_byte", 0x247);
pub(crate) const DATATYPE_NULL: Constant = Constant(0x0c00_0000, c"ompi_mpi_datatype_null", 0x200);
pub(crate) const OP_NULL: Constant = Constant(0x1800_0000, c"ompi_mpi_op_null", 0x20);
pub(crate) const REQUEST_NULL: Constant = Constant(0x2c00_0000, c"ompi_request_null", 0x180);
pub(crate) const ERRORS_ARE_FATAL: Constant =
    Constant(0x5400_0000, c"ompi_mpi_errors_are_fatal", 0x141);

pub(crate) const SUCCESS: c_int = 0;
pub(crate) const ERR_BUFFER: c_int = 1;
pub(crate) const ERR_COUNT: c_int = 2;
pub(crate) const OPEN_MPI_ERR_ARG: c_int = 13;
pub(crate) const THREAD_SINGLE: c_int = 0;
pub(crate) const UNDEFINED: c_int = -32_766;

/// The greatest `MPI_MAX_OBJECT_NAME` of the three ABIs, with its final zero.
pub(crate) const MAX_OBJECT_NAME: usize = 128;

/// The least `MPI_MAX_ERROR_STRING` of the three ABIs, with its final zero.
pub(crate) const MAX_ERROR_STRING: usize = 256;

/// Room for the longest `MPI_Status` of the three ABIs, with the strictest alignment.
#[derive(Default)]
#[repr(C, align(8))]
pub(crate) struct Status(pub(crate) [c_int; 8]);

/// How a type was made, as far as the drop-in tells the ways apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combiner {
    Named,
    /// Copies of one type at a fixed stride, or a part of an array of such copies.
    Regular,
    Struct,
    F90Real,
    F90Complex,
    F90Integer,
    Other,
}

/// The constants that are not handles.
pub(crate) struct Numbers {
    /// The bits of an argument that belong to a handle. A caller may leave anything in the other bits.
    pub(crate) handle_mask: usize,
    pub(crate) in_place: usize,
    pub(crate) status_ignore: usize,
    pub(crate) status_bytes: usize,
    pub(crate) source_in_status: usize,
    pub(crate) proc_null: c_int,
    pub(crate) root: c_int,
    pub(crate) thread_multiple: c_int,
    pub(crate) err_unsupported_operation: c_int,
    pub(crate) any_source: c_int,
    pub(crate) ident: c_int,
    pub(crate) err_other: c_int,
}

impl Abi {
    pub(crate) fn numbers(self) -> Numbers {
        let open_mpi = Numbers {
            handle_mask: usize::MAX,
            in_place: 1,
            status_ignore: 0,
            status_bytes: 24,
            source_in_status: 0,
            proc_null: -2,
            root: -4,
            thread_multiple: 3,
            err_unsupported_operation: 52,
            any_source: -1,
            ident: 0,
            err_other: 16,
        };
        match self {
            Self::OpenMpi => open_mpi,
            Self::Mpich => Numbers {
                handle_mask: u32::MAX as usize,
                in_place: usize::MAX,
                status_ignore: 1,
                status_bytes: 20,
                source_in_status: 2,
                proc_null: -1,
                root: -3,
                err_unsupported_operation: 44,
                any_source: -2,
                err_other: 15,
                ..open_mpi
            },
            Self::Standard => Numbers {
                status_bytes: 32,
                proc_null: -3,
                thread_multiple: 4096,
                err_unsupported_operation: 55,
                ident: 201,
                ..open_mpi
            },
        }
    }

    pub(crate) fn combiner(self, number: c_int) -> Combiner {
        // Open MPI has MPICH's order, but counts from 0.
        let in_mpich = match (self, number) {
            (Self::Mpich, _) => number,
            (Self::OpenMpi, _) => number + 1,
            (Self::Standard, ..=104) => number - 100,
            (Self::Standard, 105) => 6,
            (Self::Standard, 110..=116) => number - 98,
            (Self::Standard, _) => 0,
        };
        match in_mpich {
            1 => Combiner::Named,
            // dup, contiguous, vector, hvector, subarray and resized.
            2..=4 | 6 | 13 | 18 => Combiner::Regular,
            12 => Combiner::Struct,
            15 => Combiner::F90Real,
            16 => Combiner::F90Complex,
            17 => Combiner::F90Integer,
            _ => Combiner::Other,
        }
    }

    /// Whether a program can have made `handle`. If not, the handle is invalid, or it is predefined and perhaps
    /// an extension, such as `MPIX_EQUAL`. Open MPI's predefined handles look like any other.
    pub(crate) fn may_be_a_users(self, handle: Handle) -> bool {
        match self {
            Self::Mpich => handle.0 >> 30 >= 2,
            Self::OpenMpi | Self::Standard => handle.0 >= 4096,
        }
    }
}
