//! Where the engine may cut the vector of a reduction with a user's operator.
//!
//! The ranks may pass different types of one signature, such as two `MPI_INT` against one pair. The engine cuts a
//! vector only between *units*, which are whole elements on every rank.

use crate::abi::Handle;
use crate::errors::{Stop, check, reject};
use crate::library::MPI;
use crate::report::Reason;
use allfold::foreign::Routine;
use allfold::{Communicator, MAX_ELEMENT_BYTES, op};

/// A vector may be one unit, which spares the ranks an agreement, if all ranks' vectors together have at most the
/// first number of bytes, or each has at most the second. Ranks fold longer vectors faster in slices.
const MAX_WHOLE_BYTES: (usize, usize) = (16 << 10, 2 << 10);

/// A length becomes one unit once it has been seen this often. The plan for a new unit costs about as much as
/// that many agreements.
const FREQUENT: u16 = 16;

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
fn is_forced() -> bool {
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

    /// This unit, unless it is too long for the engine.
    pub(crate) fn checked(self) -> Result<Self, Stop> {
        (self.bytes <= MAX_ELEMENT_BYTES).then_some(self).ok_or(Reason::LongElement.into())
    }

    /// The least unit that is a multiple of every rank's `element` bytes. It must divide `longest`.
    fn agree(
        comm: &Communicator,
        routine: Routine<'_>,
        op: Handle,
        [element, longest]: [usize; 2],
    ) -> Result<Self, Stop> {
        let common = |a: &Self, b: &Self| Self {
            bytes: (a.bytes / greatest_common_divisor(a.bytes, b.bytes)).saturating_mul(b.bytes),
            is_commutative: a.is_commutative & b.is_commutative,
        };
        let own = Self::of_user(op, element).map_err(|stop| reject(comm, routine, stop))?;
        let unit = comm.allreduce_scalar(own, op::from_fn(common).commutative())?;
        if !longest.is_multiple_of(unit.bytes) {
            let problem =
                format!("{longest} bytes are no whole number of the other ranks' elements");
            return Err(reject(comm, routine, Stop::Failed(problem.into())));
        }
        unit.checked()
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
    /// The fastest unit for a blocking call. `element` is the bytes of this rank's element, and `longest` the most
    /// bytes that divide the vector, or in a reduce-scatter every block. All ranks call this together.
    #[inline(always)]
    pub(crate) fn fastest_unit(
        &mut self,
        comm: &Communicator,
        routine: Routine<'_>,
        op: Handle,
        [element, longest]: [usize; 2],
    ) -> Result<Unit, Stop> {
        let is_short = longest <= MAX_WHOLE_BYTES.1
            || longest.saturating_mul(comm.size()) <= MAX_WHOLE_BYTES.0;
        if longest == 0 {
            Unit::of_user(op, 0)
        } else if is_short && !routine.scatters() && !is_forced() && self.is_frequent(longest) {
            Ok(Unit { bytes: longest, is_commutative: 0 })
        } else {
            Unit::agree(comm, routine, op, [element, longest])
        }
    }

    /// Counts a call with a vector of `bytes`.
    #[inline(always)]
    fn is_frequent(&mut self, bytes: usize) -> bool {
        let (length, calls) = &mut self.0[bytes % self.0.len()];
        *calls = if *length == bytes as u32 { FREQUENT.min(*calls + 1) } else { 1 };
        *length = bytes as u32;
        *calls == FREQUENT
    }
}
