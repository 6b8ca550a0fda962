//! How a call's elements are combined: by allfold's kernels, or by `MPI_Reduce_local`.

use crate::abi::{Handle, SUCCESS};
use crate::copy::Element;
use crate::errors::{self, Stop, check};
use crate::library::{MPI, Mpi};
use crate::predefined::{Family, Type};
use crate::report::Reason;
use allfold::foreign::Fold;
use allfold::{DataType, MAX_ELEMENT_BYTES, Operator};
use std::ffi::c_int;

#[derive(Clone, Copy)]
pub(crate) enum Combination {
    BuiltIn(DataType, Operator),
    /// A user's operator, or a type that allfold lacks.
    ByMpi {
        fold: ReduceLocal,
        commutative: bool,
    },
}

impl Combination {
    pub(crate) fn of(mpi: &Mpi, datatype: Handle, op: Handle) -> Result<(Self, Element), Stop> {
        let (named, fold) = (mpi.predefined.types.get(&datatype), ReduceLocal { datatype, op });
        let Some(&operator) = mpi.predefined.operators.get(&op) else {
            return Self::of_user(mpi, fold, named);
        };
        let (named, operator) = (named.zip(operator))
            .filter(|&(named, operator)| named.family.takes(operator))
            .ok_or(Reason::NotStandard)?;
        let (element, built_in) = layout_of(mpi, datatype, named)?;
        let by_mpi = Self::ByMpi { fold, commutative: true };
        Ok((built_in.map_or(by_mpi, |built_in| Self::BuiltIn(built_in, operator)), element))
    }

    fn of_user(
        mpi: &Mpi,
        fold: ReduceLocal,
        named: Option<&Type>,
    ) -> Result<(Self, Element), Stop> {
        let element = match named {
            Some(Type { family: Family::Null, .. }) => return Err(Reason::BadArguments.into()),
            Some(named) => layout_of(mpi, fold.datatype, named)?.0,
            None => element_of(mpi, fold.datatype, false)?,
        };
        let mut commutative = 0;
        // SAFETY: the handle is the program's.
        check(unsafe { (mpi.call.Op_commutative)(fold.op, &mut commutative) })?;
        Ok((Self::ByMpi { fold, commutative: commutative != 0 }, element))
    }
}

/// The layout of a predefined type, for which MPI is asked only once.
fn layout_of(
    mpi: &Mpi,
    datatype: Handle,
    named: &Type,
) -> Result<(Element, Option<DataType>), Stop> {
    if let Some(&layout) = named.layout.get() {
        return Ok(layout);
    }
    let element = element_of(mpi, datatype, true)?;
    Ok(*named.layout.get_or_init(|| (element, named.family.of_extent(element.extent))))
}

/// The layout of a predefined or contiguous type. Calls with other types are forwarded.
fn element_of(mpi: &Mpi, datatype: Handle, is_predefined: bool) -> Result<Element, Stop> {
    let (mut size, [mut start, mut extent, mut true_start, mut true_extent]) = (0, [0; 4]);
    // SAFETY: the handle is the program's.
    unsafe {
        check((mpi.call.Type_size_x)(datatype, &mut size))?;
        check((mpi.call.Type_get_extent)(datatype, &mut start, &mut extent))?;
        check((mpi.call.Type_get_true_extent)(datatype, &mut true_start, &mut true_extent))?;
    }
    let is_contiguous =
        [start, true_start] == [0; 2] && [size as isize, true_extent] == [extent; 2];
    match (size as usize, extent as usize) {
        (size @ 1..=MAX_ELEMENT_BYTES, extent) if is_predefined || is_contiguous => {
            Ok(Element { extent, size })
        }
        _ => Err(Reason::Layout.into()),
    }
}

/// Folds with `MPI_Reduce_local`, which can call an operator written in any language.
#[derive(Clone, Copy)]
pub(crate) struct ReduceLocal {
    datatype: Handle,
    op: Handle,
}

impl Fold for ReduceLocal {
    unsafe fn fold(&self, left: *const u8, right: *mut u8, count: usize) {
        let count = c_int::try_from(count).expect("a piece is far shorter");
        // SAFETY: the type starts at its lower bound, so each buffer has `count` elements of it.
        let code = unsafe { (MPI.call.Reduce_local)(left, right, count, self.datatype, self.op) };
        if code != SUCCESS {
            // An operator fails by unwinding. Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(errors::describe(code)));
        }
    }
}
