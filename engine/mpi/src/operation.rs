//! How a reduction's elements are combined: by allfold's kernels, or by `MPI_Reduce_local`.
//!
//! With a user's operator the ranks may pass different types of one signature, such as two `MPI_INT` against one
//! pair. The engine cuts a vector only between *units*, which are whole elements on every rank.

use crate::abi::{Combiner, Handle};
use crate::datatype;
use crate::errors::{self, Stop, check};
use crate::layout::{Layout, Room};
use crate::library::{MPI, Mpi};
use crate::predefined::Family;
use crate::report::Reason;
use allfold::foreign::Fold;
use allfold::{Communicator, DataType, Operator, op};
use std::ffi::c_int;

/// A vector may be one unit, which spares the ranks an agreement, if all ranks' vectors together have at most the
/// first number of bytes, or each has at most the second. Ranks fold longer vectors faster in slices.
const MAX_WHOLE_BYTES: (usize, usize) = (16 << 10, 2 << 10);

/// A length becomes one unit once it has been seen this often. The plan for a new unit costs about as much as
/// that many agreements.
const FREQUENT: u16 = 16;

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
        let operator = match mpi.predefined.operators.get(&op) {
            None if mpi.abi.may_be_a_users(op) => {
                return Ok((Self::User, Layout::of(mpi, datatype, comm, |_| true)?));
            }
            operator => operator.copied().flatten().ok_or(Reason::NotStandard)?,
        };
        let family = match mpi.predefined.types.get(&datatype) {
            Some(named) => named.family,
            None if datatype == mpi.datatype_null || datatype.0 == 0 => {
                return Err(Reason::BadArguments.into());
            }
            None => match datatype::combiner(datatype)? {
                Combiner::F90Real => Family::Float,
                Combiner::F90Complex => Family::Complex,
                Combiner::F90Integer => Family::Integer,
                _ => return Err(Reason::NotStandard.into()),
            },
        };
        if !family.takes(operator) {
            return Err(Reason::NotStandard.into());
        }
        let layout = Layout::of(mpi, datatype, comm, |_| true)?.with_gaps();
        Ok((
            family
                .of_extent(layout.size)
                .map_or(Self::ByMpi, |built_in| Self::BuiltIn(built_in, operator)),
            layout,
        ))
    }
}

/// The bytes that the engine takes as one element, and whether it may swap operands.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Unit {
    pub(crate) bytes: usize,
    /// 0 or 1.
    pub(crate) is_commutative: usize,
}

pub(crate) fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Whether the settings force an algorithm, which may need a commutative operator, and may have an order that
/// depends on the unit.
#[inline]
pub(crate) fn is_forced() -> bool {
    MPI.config.as_ref().is_ok_and(|config| !config.algorithms.is_empty())
}

impl Unit {
    /// A unit of `bytes` for the user's operator `op`. Ranks may differ on whether it is commutative, and the default
    /// algorithms do not ask.
    #[inline]
    pub(crate) fn of_user(op: Handle, bytes: usize) -> Result<Self, Stop> {
        let mut is_commutative = 0;
        if is_forced() {
            // SAFETY: the handle is the program's.
            check(unsafe { (MPI.call.Op_commutative)(op, &mut is_commutative) })?;
        }
        Ok(Self { bytes: bytes.max(1), is_commutative: (is_commutative != 0).into() })
    }

    /// The least unit that is a multiple of every rank's. All ranks call this together.
    pub(crate) fn agree(self, comm: &Communicator) -> Result<Self, Stop> {
        let common = |a: &Self, b: &Self| Self {
            bytes: (a.bytes / greatest_common_divisor(a.bytes, b.bytes)).saturating_mul(b.bytes),
            is_commutative: a.is_commutative & b.is_commutative,
        };
        Ok(comm.allreduce_scalar(self, op::from_fn(common).commutative())?)
    }
}

/// How often an engine has seen some lengths of vector with users' operators. All ranks have the same counts.
pub(crate) struct Lengths([(u32, u16); 127]);

impl Default for Lengths {
    fn default() -> Self {
        Self([(0, 0); _])
    }
}

impl Lengths {
    /// Counts a call with a vector of `bytes`, and says whether the vector is one unit.
    #[inline]
    pub(crate) fn is_whole(&mut self, bytes: usize, ranks: usize) -> bool {
        if bytes.saturating_mul(ranks) > MAX_WHOLE_BYTES.0 && bytes > MAX_WHOLE_BYTES.1
            || is_forced()
        {
            return false;
        }
        let (length, calls) = &mut self.0[bytes % self.0.len()];
        *calls = if *length == bytes as u32 { FREQUENT.min(*calls + 1) } else { 1 };
        *length = bytes as u32;
        *calls == FREQUENT
    }
}

/// Folds with `MPI_Reduce_local`, which can call an operator written in any language.
#[derive(Clone, Copy)]
pub(crate) struct ReduceLocal {
    pub(crate) layout: Layout,
    pub(crate) op: Handle,
    pub(crate) elements_in_unit: usize,
}

impl ReduceLocal {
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
        // An operator may touch all between an element's bounds, and the elements may run backwards.
        let (bounds, data, last) = (
            datatype::bounds(datatype)?,
            datatype::true_bounds(datatype)?,
            (step - 1) as isize * extent,
        );
        let start = (data.start.min(bounds.start).min(bounds.end) + last.min(0))
            & -(align_of::<u128>() as isize);
        let end = data.end.max(bounds.end).max(bounds.start) + last.max(0);
        let [mut a, mut b] = <[Room; 2]>::default();
        let [a, b] = [a.make(end.abs_diff(start))?, b.make(end.abs_diff(start))?]
            .map(|room| room.wrapping_offset(-start));
        for done in (0..count).step_by(step) {
            // SAFETY: each room holds `step` elements, and the rest is passed on from our caller.
            unsafe {
                let (count, left, right) =
                    (step.min(count - done), left.add(done * size), right.add(done * size));
                layout.unpack(a, count, left)?;
                layout.unpack(b, count, right)?;
                self.apply(a, b, count)?;
                layout.pack(b, count, right)?;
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
