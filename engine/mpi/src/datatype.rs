//! What MPI can tell about a type.

use crate::abi::{Combiner, Handle};
use crate::errors::{Stop, check};
use crate::library::MPI;
use smallvec::{SmallVec, smallvec};
use std::ffi::c_int;
use std::ops::Range;

/// The bytes of data in an element.
pub(crate) fn size(datatype: Handle) -> Result<usize, Stop> {
    let mut size = 0;
    // SAFETY: the handle is valid.
    check(unsafe { (MPI.call.Type_size_x)(datatype, &mut size) }).map(|()| size as usize)
}

/// From an element's lower bound to its upper bound, which may lie below it.
pub(crate) fn bounds(datatype: Handle) -> Result<Range<isize>, Stop> {
    let (mut start, mut extent) = (0, 0);
    // SAFETY: the handle is valid.
    check(unsafe { (MPI.call.Type_get_extent)(datatype, &mut start, &mut extent) })
        .map(|()| start..start + extent)
}

/// From an element's first byte of data to its last.
pub(crate) fn true_bounds(datatype: Handle) -> Result<Range<isize>, Stop> {
    let (mut start, mut extent) = (0, 0);
    // SAFETY: the handle is valid.
    check(unsafe { (MPI.call.Type_get_true_extent)(datatype, &mut start, &mut extent) })
        .map(|()| start..start + extent)
}

/// Has MPI raise its own error on `comm` if the type is invalid or has not been committed.
pub(crate) fn check_committed(datatype: Handle, comm: Handle) -> Result<(), Stop> {
    let [mut from, mut to] = [0; 2];
    // SAFETY: nothing is packed.
    check(unsafe { (MPI.call.Pack)(&raw mut from, 0, datatype, &mut to, 0, &mut 0, comm) })
}

/// How a type was made, and the numbers of integers, addresses, large counts and types that it was made from.
fn envelope(datatype: Handle) -> Result<(Combiner, [usize; 4]), Stop> {
    let (mut combiner, mut lens, mut short_lens) = (0, [0; 4], [0; 4]);
    let ([integers, addresses, counts, types], [a, b, _, d]) = (&mut lens, &mut short_lens);
    // SAFETY: the handle is valid. Only the newer function takes types that were made with large counts.
    check(unsafe {
        match MPI.call.Type_get_envelope_c {
            Some(ask) => ask(datatype, integers, addresses, counts, types, &mut combiner),
            None => (MPI.call.Type_get_envelope)(datatype, a, b, d, &mut combiner),
        }
    })?;
    Ok((
        MPI.abi.combiner(combiner),
        std::array::from_fn(|at| lens[at] as usize + short_lens[at] as usize),
    ))
}

pub(crate) fn combiner(datatype: Handle) -> Result<Combiner, Stop> {
    Ok(envelope(datatype)?.0)
}

/// The arguments of the call that made a derived type.
struct Contents {
    integers: SmallVec<[c_int; 8]>,
    addresses: SmallVec<[isize; 4]>,
    types: SmallVec<[Handle; 4]>,
}

impl Contents {
    fn of(datatype: Handle, [a, b, c, d]: [usize; 4]) -> Result<Self, Stop> {
        let (mut integers, mut addresses): (SmallVec<_>, SmallVec<_>) =
            (smallvec![0; a], smallvec![0; b]);
        let mut counts: SmallVec<[i64; 4]> = smallvec![0; c];
        let mut types: SmallVec<[Handle; 4]> = smallvec![Handle(0); d];
        let (i, j, k, l) = (
            integers.as_mut_ptr(),
            addresses.as_mut_ptr(),
            counts.as_mut_ptr(),
            types.as_mut_ptr(),
        );
        // SAFETY: the arrays have the lengths that the envelope gives.
        unsafe {
            check(match MPI.call.Type_get_contents_c {
                Some(ask) => ask(datatype, a as i64, b as i64, c as i64, d as i64, i, j, k, l),
                None => (MPI.call.Type_get_contents)(
                    datatype, a as c_int, b as c_int, d as c_int, i, j, l,
                ),
            })?;
            Ok(Self {
                integers,
                addresses,
                types: (0..d).map(|at| MPI.read(MPI.place(l, at))).collect(),
            })
        }
    }
}

/// The derived types among the contents are ours to free.
impl Drop for Contents {
    fn drop(&mut self) {
        for datatype in &mut self.types {
            if MPI.predefined.types.get(*datatype).is_none()
                && let Ok(Combiner::Regular | Combiner::Struct | Combiner::Other) =
                    combiner(*datatype)
            {
                // SAFETY: `MPI_Type_get_contents` has made the handle.
                unsafe { (MPI.call.Type_free)(datatype) };
            }
        }
    }
}

/// The bytes of an element's data, if they have no gap and are in the order in which MPI sends them. Types that
/// would take long to examine give `None` too, which is always safe.
pub(crate) fn run_of(datatype: Handle) -> Result<Option<Range<isize>>, Stop> {
    if let Some(layout) = MPI.predefined.dense(datatype) {
        return Ok(Some(0..layout.size as isize));
    }
    let run = true_bounds(datatype)?;
    if run.len() != size(datatype)? {
        return Ok(None);
    }
    let is_in_order = match envelope(datatype)? {
        (Combiner::Other, _) => false,
        (Combiner::Regular, lens) => {
            let contents = Contents::of(datatype, lens)?;
            // Copies that abut and fill `run` are in order. With a negative stride, `run` starts before the first.
            match run_of(contents.types[0])? {
                Some(copy) => {
                    copy == run || copy.start <= run.start && abut(contents.types[0], &copy)?
                }
                None => false,
            }
        }
        (Combiner::Struct, lens @ [_, _, 0, _]) => {
            fields_are_in_order(&Contents::of(datatype, lens)?, run.start)?
        }
        (Combiner::Struct, _) => false,
        _ => true,
    };
    Ok(is_in_order.then_some(run))
}

/// Whether the elements of a type, whose data is `run`, follow each other without a gap.
fn abut(datatype: Handle, run: &Range<isize>) -> Result<bool, Stop> {
    Ok(MPI.predefined.dense(datatype).is_some() || bounds(datatype)?.len() == run.len())
}

/// Whether each field of a struct starts where the last one has ended, and the first at `end`.
fn fields_are_in_order(contents: &Contents, mut end: isize) -> Result<bool, Stop> {
    for ((&count, start), &inner) in
        contents.integers[1..].iter().zip(&contents.addresses).zip(&contents.types)
    {
        match run_of(inner)? {
            _ if count == 0 => {}
            Some(run) if start + run.start == end && (count == 1 || abut(inner, &run)?) => {
                end += count as isize * run.len() as isize;
            }
            _ => return Ok(false),
        }
    }
    Ok(true)
}
