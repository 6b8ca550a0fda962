//! How a reduction's elements are combined: by allfold's kernels, or by `MPI_Reduce_local`.

use crate::abi::{Combiner, Handle};
use crate::datatype;
use crate::errors::{self, Stop, check};
use crate::layout::Direction::{Pack, Unpack};
use crate::layout::{Layout, Room};
use crate::library::{MPI, Mpi};
use crate::predefined::{Family, Type};
use crate::report::Reason;
use crate::unit::Unit;
use allfold::foreign::{Fold, Function};
use allfold::{DataType, Operator};
use std::ffi::c_int;

/// The bytes of the program's layout that are unpacked for one call of its operator, unless one element has more.
const UNPACKED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Combination {
    BuiltIn(DataType, Operator),
    /// A predefined operator on a type that allfold lacks.
    ByMpi,
    User,
}

impl Combination {
    #[inline(always)]
    pub(crate) fn of(
        mpi: &Mpi,
        datatype: Handle,
        op: Handle,
        comm: Handle,
    ) -> Result<(Self, Layout), Stop> {
        if mpi.is_a_users(op) {
            return Ok((Self::User, Layout::of(mpi, datatype, comm, |_| true)?));
        }
        let operator = mpi.predefined.operators.get(op).copied().flatten();
        let operator = operator.ok_or(Reason::NotStandard)?;
        let predefined = match mpi.predefined_type(datatype)? {
            Some(predefined) => predefined,
            None => &Type::new(match datatype::combiner(datatype)? {
                Combiner::F90Real => Family::Float,
                Combiner::F90Complex => Family::Complex,
                Combiner::F90Integer => Family::Integer,
                _ => return Err(Reason::NotStandard.into()),
            }),
        };
        if !predefined.family.takes(operator) {
            return Err(Reason::NotStandard.into());
        }
        let (layout, built_in) = predefined.describe(datatype)?;
        Ok((built_in.map_or(Self::ByMpi, |it| Self::BuiltIn(it, operator)), layout.with_gaps()))
    }
}

/// Folds with `MPI_Reduce_local`, which can call an operator written in any language.
#[derive(Clone, Copy)]
pub(crate) struct ReduceLocal {
    pub(crate) layout: Layout,
    pub(crate) op: Handle,
    unit: Unit,
    elements_in_unit: usize,
}

impl ReduceLocal {
    #[inline(always)]
    pub(crate) fn new(layout: Layout, op: Handle, unit: Unit) -> Self {
        Self { layout, op, unit, elements_in_unit: unit.bytes / layout.size.max(1) }
    }

    /// The operator, as the engine takes it.
    #[inline(always)]
    pub(crate) fn function(&self) -> Function<'_> {
        Function::new(self, self.unit.bytes, self.unit.is_commutative != 0)
            .expect("the unit has been checked")
    }

    /// # Safety
    ///
    /// Each buffer has `count` elements in the program's layout.
    unsafe fn apply(&self, left: *const u8, right: *mut u8, count: usize) -> Result<(), Stop> {
        let count = c_int::try_from(count).expect("neither a piece nor a unit is so long");
        // SAFETY: passed on from our caller.
        check(unsafe { (MPI.call.Reduce_local)(left, right, count, self.layout.datatype, self.op) })
    }

    /// # Safety
    ///
    /// Each vector has the packed data of `count` elements.
    #[inline(never)]
    unsafe fn apply_unpacked(
        &self,
        left: *mut u8,
        right: *mut u8,
        count: usize,
    ) -> Result<(), Stop> {
        let layout @ Layout { datatype, size, extent, .. } = self.layout;
        let step = (UNPACKED_BYTES / extent.unsigned_abs().max(size)).clamp(1, count);
        // The elements may run backwards, and an operator may touch all between the bounds around an element's data.
        // With `MPI_BOTTOM` the bounds may instead lie at address 0.
        let (bounds, mut data) = (datatype::bounds(datatype)?, datatype::true_bounds(datatype)?);
        let (low, high) = (bounds.start.min(bounds.end), bounds.start.max(bounds.end));
        if low <= data.end && data.start <= high {
            data = data.start.min(low)..data.end.max(high);
        }
        let last = (step - 1) as isize * extent;
        let start = (data.start + last.min(0)) & -(align_of::<u128>() as isize);
        let end = data.end + last.max(0);
        let [mut a, mut b] = <[Room; 2]>::default();
        let [a, b] = [a.make(end.abs_diff(start))?, b.make(end.abs_diff(start))?]
            .map(|room| room.wrapping_offset(-start));
        for done in (0..count).step_by(step) {
            // SAFETY: each room holds `step` elements, and the rest is passed on from our caller.
            unsafe {
                let (count, left, right) =
                    (step.min(count - done), left.add(done * size), right.add(done * size));
                layout.copy(Unpack, a, count, left)?;
                layout.copy(Unpack, b, count, right)?;
                self.apply(a, b, count)?;
                layout.copy(Pack, b, count, right)?;
            }
        }
        Ok(())
    }
}

impl Fold for ReduceLocal {
    unsafe fn fold(&self, left: *const u8, right: *mut u8, units: usize) {
        // SAFETY: passed on from our caller.
        let outcome = unsafe {
            match self.layout.suits_operators() {
                true => self.apply(left, right, units * self.elements_in_unit),
                false => self.apply_unpacked(left.cast_mut(), right, units * self.elements_in_unit),
            }
        };
        if let Err(stop) = outcome {
            // An operator fails by unwinding. Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(errors::message(stop).into_string()));
        }
    }
}
