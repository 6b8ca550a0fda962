//! How a call's elements are combined: by our kernels, by MPI, or not by us at all.

use crate::abi::{Handle, SUCCESS};
use crate::errors::{self, Stop, check};
use crate::library::{MPI, Mpi};
use crate::predefined::Family;
use crate::report::Reason;
use allfold::foreign::Fold;
use allfold::{DataType, MAX_ELEMENT_BYTES, Operator};
use std::ffi::c_int;

#[derive(Clone, Copy)]
pub(crate) enum Combination {
    Ours(DataType, Operator),
    /// A user's operator, or a type that we lack.
    Theirs {
        fold: ReduceLocal,
        extent: usize,
        commutative: bool,
    },
}

impl Combination {
    #[inline(always)]
    pub(crate) fn of(mpi: &Mpi, datatype: Handle, op: Handle) -> Result<Self, Stop> {
        let (named, fold) = (mpi.predefined.types.get(&datatype), ReduceLocal { datatype, op });
        let Some(&operator) = mpi.predefined.operators.get(&op) else {
            return Self::of_user(mpi, fold, named.map(|named| named.family));
        };
        let (named, operator) = (named.zip(operator))
            .filter(|&(named, operator)| named.family.takes(operator))
            .ok_or(Reason::NotStandard)?;
        let layout = match named.layout.get() {
            Some(layout) => layout,
            None => {
                let (_, extent) = bounds(mpi, datatype)?;
                named
                    .layout
                    .get_or_init(|| (extent as usize, named.family.of_extent(extent as usize)))
            }
        };
        match *layout {
            (_, Some(ours)) => Ok(Self::Ours(ours, operator)),
            (0, None) => Err(Reason::NotStandard.into()),
            (extent, None) => Ok(Self::Theirs { fold, extent, commutative: true }),
        }
    }

    #[inline(never)]
    fn of_user(mpi: &Mpi, fold: ReduceLocal, family: Option<Family>) -> Result<Self, Stop> {
        if family == Some(Family::Null) {
            return Err(Reason::BadArguments.into());
        }
        let (start, extent) = bounds(mpi, fold.datatype)?;
        let (mut size, mut true_start, mut true_extent, mut commutative) = (0, 0, 0, 0);
        // SAFETY: the handles are the program's, and the rest are places for numbers.
        unsafe {
            check((mpi.call.Type_size_x)(fold.datatype, &mut size))?;
            check((mpi.call.Type_get_true_extent)(
                fold.datatype,
                &mut true_start,
                &mut true_extent,
            ))?;
            check((mpi.call.Op_commutative)(fold.op, &mut commutative))?;
        }
        // A predefined pair's gap is padding. In any other type it may be the program's data.
        let is_contiguous = family.is_some()
            || [start, true_start] == [0; 2] && [size as isize, true_extent] == [extent; 2];
        match extent as usize {
            extent @ 1..=MAX_ELEMENT_BYTES if is_contiguous => {
                Ok(Self::Theirs { fold, extent, commutative: commutative != 0 })
            }
            _ => Err(Reason::Layout.into()),
        }
    }

    /// The bytes of an element.
    #[inline]
    pub(crate) fn extent(self) -> usize {
        match self {
            Self::Ours(data_type, _) => data_type.size(),
            Self::Theirs { extent, .. } => extent,
        }
    }
}

/// The lower bound and the extent.
#[cold]
fn bounds(mpi: &Mpi, datatype: Handle) -> Result<(isize, isize), Stop> {
    let (mut start, mut extent) = (0, 0);
    // SAFETY: the handle is the program's, and the rest are places for numbers.
    check(unsafe { (mpi.call.Type_get_extent)(datatype, &mut start, &mut extent) })?;
    Ok((start, extent))
}

/// MPI knows how to call an operator, in whichever language it is written.
#[derive(Clone, Copy)]
pub(crate) struct ReduceLocal {
    datatype: Handle,
    op: Handle,
}

impl Fold for ReduceLocal {
    unsafe fn fold(&self, left: *const u8, right: *mut u8, count: usize) {
        let count = c_int::try_from(count).expect("a piece is far shorter");
        // SAFETY: the type is contiguous, so these are `count` of it each.
        let code = unsafe { (MPI.call.Reduce_local)(left, right, count, self.datatype, self.op) };
        if code != SUCCESS {
            // That is how an operator fails. It prints nothing.
            std::panic::resume_unwind(Box::new(errors::describe(code)));
        }
    }
}
