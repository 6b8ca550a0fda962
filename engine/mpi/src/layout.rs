//! Where the data of a program's elements lies, and how it is copied to and from the vector that the engine sees.
//! Ranks may lay one type signature out in different ways, so that vector is the *packed* data.

use crate::abi::Handle;
use crate::datatype;
use crate::errors::{Stop, check};
use crate::library::{MPI, Mpi};
use Direction::{Pack, Unpack};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most bytes that one call of `MPI_Pack` takes.
const MAX_PACKED_BYTES: usize = c_int::MAX as usize;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) datatype: Handle,
    /// The bytes of an element in the engine's vector.
    pub(crate) size: usize,
    /// The bytes from one element to the next in the program's buffer.
    pub(crate) extent: isize,
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Each element's data is in order and without a gap, from this offset on.
    Run(isize),
    /// A predefined pair whose value has this many bytes, and that has a gap. The engine's vector has the gaps too.
    /// The engine would overwrite them, but a program may keep a field of its own there.
    Padded(usize),
    /// Only MPI knows.
    Scattered,
}

/// The bytes of a pair's index, which is an aligned `int` after the value.
const INDEX_BYTES: usize = size_of::<c_int>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Pack,
    Unpack,
}

impl Layout {
    /// The layout of no elements, whose type may be invalid.
    pub(crate) const EMPTY: Self =
        Self { datatype: Handle(0), size: 0, extent: 0, shape: Shape::Run(0) };

    /// The layout of a type that the program has passed to a call on `comm`. A derived type is examined only if
    /// `is_worth_it` for an element's size, and otherwise counts as scattered.
    #[inline(always)]
    pub(crate) fn of(
        mpi: &Mpi,
        datatype: Handle,
        comm: Handle,
        is_worth_it: impl FnOnce(usize) -> bool,
    ) -> Result<Self, Stop> {
        match mpi.predefined_type(datatype)? {
            Some(predefined) => Ok(predefined.describe(datatype)?.0),
            None => datatype::check_committed(datatype, comm)
                .and_then(|()| Self::ask(datatype, is_worth_it)),
        }
    }

    pub(crate) fn ask(
        datatype: Handle,
        is_worth_it: impl FnOnce(usize) -> bool,
    ) -> Result<Self, Stop> {
        let (size, bounds) = (datatype::size(datatype)?, datatype::bounds(datatype)?);
        let run = if is_worth_it(size) { datatype::run_of(datatype)? } else { None };
        let shape = run.map_or(Shape::Scattered, |run| Shape::Run(run.start));
        Ok(Self { datatype, size, extent: bounds.end - bounds.start, shape })
    }

    /// This layout of a predefined type, for a predefined operator, which takes pairs with their gaps.
    pub(crate) fn with_gaps(self) -> Self {
        match self.is_dense() {
            true => self,
            false => Self {
                size: self.extent as usize,
                shape: Shape::Padded(self.size - INDEX_BYTES),
                ..self
            },
        }
    }

    /// Whether a buffer is its own packed data.
    #[inline(always)]
    pub(crate) fn is_dense(self) -> bool {
        self.shape == Shape::Run(0) && self.extent == self.size as isize
    }

    /// Whether the engine's vector is laid out as the type says, so that an operator can be given parts of it.
    pub(crate) fn suits_operators(self) -> bool {
        self.is_dense() || matches!(self.shape, Shape::Padded(_))
    }

    /// The packed data of `count` elements, if `buffer` holds it as it is.
    #[inline]
    pub(crate) fn packed(self, buffer: *mut u8, count: usize) -> Option<*mut u8> {
        match self.shape {
            _ if count == 0 || self.size == 0 => Some(buffer),
            Shape::Run(start) if count == 1 || self.extent == self.size as isize => {
                Some(buffer.wrapping_offset(start))
            }
            _ => None,
        }
    }

    /// Whether `buffer` is a null pointer, though `count` elements from index `first` on must lie in it. `MPI_BOTTOM` is
    /// null too, but its type or its displacements lead beyond the first page.
    #[inline(always)]
    pub(crate) fn is_null(self, buffer: *mut u8, first: isize, count: usize) -> bool {
        const PAGE_BYTES: isize = 4096;
        let is_in_first_page = |data: Range<isize>| {
            first.wrapping_mul(self.extent).wrapping_add(data.start) < PAGE_BYTES
        };
        buffer.is_null()
            && count > 0
            && self.size > 0
            && datatype::true_bounds(self.datatype).is_ok_and(is_in_first_page)
    }

    /// Where the element with this index starts.
    pub(crate) fn element(self, buffer: *mut u8, index: isize) -> *mut u8 {
        buffer.wrapping_offset(index.wrapping_mul(self.extent))
    }

    /// Copies between the program's `buffer` and the `packed` data.
    ///
    /// # Safety
    ///
    /// `buffer` has `count` elements, and `packed` has room for their data.
    pub(crate) unsafe fn copy(
        self,
        direction: Direction,
        buffer: *mut u8,
        count: usize,
        packed: *mut u8,
    ) -> Result<(), Stop> {
        // SAFETY: each use stays within what our caller has vouched for.
        let copy_bytes = |buffer: *mut u8, offset, len| unsafe {
            match direction {
                Pack => buffer.add(offset).copy_to(packed.add(offset), len),
                Unpack => buffer.add(offset).copy_from(packed.add(offset), len),
            }
        };
        if count == 0 || self.size == 0 {
        } else if let Some(data) = self.packed(buffer, count) {
            copy_bytes(data, 0, count * self.size);
        } else if let Shape::Padded(value) = self.shape {
            for start in (0..count).map(|element| element * self.size) {
                if direction == Pack {
                    // SAFETY: the element is in `packed`. Its gap is sent too, and must be initialised.
                    unsafe { packed.add(start).write_bytes(0, self.size) };
                }
                copy_bytes(buffer, start, value);
                copy_bytes(buffer, start + value.next_multiple_of(INDEX_BYTES), INDEX_BYTES);
            }
        } else {
            let step = (MAX_PACKED_BYTES / self.size).max(1);
            for done in (0..count).step_by(step) {
                let (buffer, packed) =
                    (self.element(buffer, done as isize), packed.wrapping_add(done * self.size));
                // SAFETY: passed on from our caller.
                unsafe {
                    self.copy_by_mpi(direction, buffer, step.min(count - done) as c_int, packed)
                }?;
            }
        }
        Ok(())
    }

    /// Copies one element, or several whose bytes an `int` can count.
    unsafe fn copy_by_mpi(
        self,
        direction: Direction,
        buffer: *mut u8,
        count: c_int,
        packed: *mut u8,
    ) -> Result<(), Stop> {
        let (Self { datatype, size, .. }, call, comm) = (self, &MPI.call, MPI.comm_self);
        let (bytes, ints) = (count as usize * size, c_int::try_from(count as usize * size));
        // SAFETY: passed on from our caller.
        unsafe {
            // An allgather on one rank copies too. It is slower, but takes any length, and in MPICH `MPI_BOTTOM`.
            let by_allgather = |len, byte| match direction {
                Pack => (call.Allgather)(buffer, count, datatype, packed, len, byte, comm),
                Unpack => (call.Allgather)(packed, len, byte, buffer, count, datatype, comm),
            };
            check(match (ints, direction) {
                (Ok(len), _) if buffer.is_null() => by_allgather(len, MPI.byte),
                (Ok(len), Pack) => (call.Pack)(buffer, count, datatype, packed, len, &mut 0, comm),
                (Ok(len), Unpack) => {
                    (call.Unpack)(packed, len, &mut 0, buffer, count, datatype, comm)
                }
                (Err(_), _) => {
                    let mut all = type_of_bytes(bytes)?;
                    (by_allgather(1, all), (call.Type_free)(&mut all)).0
                }
            })
        }
    }
}

/// A committed type of `size` bytes, however many those are.
fn type_of_bytes(size: usize) -> Result<Handle, Stop> {
    const CHUNK: usize = 1 << 30;
    let (mut chunk, mut whole, mut types) = (Handle(0), Handle(0), [Handle(0); 2]);
    let (counts, starts) = (
        [size / CHUNK, size % CHUNK].map(|count| count as c_int),
        [0, (size - size % CHUNK) as isize],
    );
    // SAFETY: the arrays have two entries, and the types are ours.
    unsafe {
        check((MPI.call.Type_contiguous)(CHUNK as c_int, MPI.byte, &mut chunk))?;
        MPI.write(MPI.place(types.as_mut_ptr(), 0), chunk);
        MPI.write(MPI.place(types.as_mut_ptr(), 1), MPI.byte);
        check((MPI.call.Type_create_struct)(
            2,
            counts.as_ptr(),
            starts.as_ptr(),
            types.as_ptr(),
            &mut whole,
        ))?;
        check((MPI.call.Type_free)(&mut chunk))?;
        check((MPI.call.Type_commit)(&mut whole))?;
    }
    Ok(whole)
}

/// Uninitialised memory that is aligned for any element.
#[derive(Default)]
pub(crate) struct Room(Vec<MaybeUninit<u128>>);

impl Room {
    /// Replaces the memory with `bytes` of new memory, which stays in place when the room is moved.
    pub(crate) fn make(&mut self, bytes: usize) -> Result<*mut u8, Stop> {
        match self.0.try_reserve_exact(bytes.div_ceil(size_of::<u128>())) {
            Ok(()) => Ok(self.0.as_mut_ptr().cast()),
            Err(_) => {
                Err(Stop::Failed(format!("there is no memory for a copy of {bytes} bytes").into()))
            }
        }
    }
}

/// Whether two runs of bytes have any in common.
#[inline(always)]
pub(crate) fn overlap((a, a_len): (*const u8, usize), (b, b_len): (*const u8, usize)) -> bool {
    a.addr().max(b.addr()) < a.addr().saturating_add(a_len).min(b.addr().saturating_add(b_len))
}

/// Whether the engine can take these runs of bytes as a call's input and output. An in-place call has no input.
#[inline(always)]
pub(crate) fn are_usable(
    (input, read): (Option<*const u8>, usize),
    output: (*const u8, usize),
) -> bool {
    let exists = |(start, len): (*const u8, usize)| !start.is_null() || len == 0;
    exists(output)
        && input.map_or(exists((output.0, read)), |input| {
            exists((input, read)) && !overlap((input, read), output)
        })
}
