//! The counts and displacements of a buffer's blocks.

use crate::base::{BlockList, BlockLists};
use std::borrow::Cow;

/// The length of each rank's block in a buffer, and where the block starts, both in elements. A slice, an array
/// or a vector of counts converts into this, and the blocks then lie end to end.
///
/// ```
/// use allfold::Counts;
///
/// allfold::loopback(2, |comm| {
///     let mut all = [0; 5];
///     let input = vec![comm.rank() + 1; comm.rank() + 1];
///     comm.allgatherv(input, &mut all, Counts::with_displacements(&[1, 2], &[4, 0])).unwrap();
///     assert_eq!(all, [2, 2, 0, 0, 1]);
/// });
/// ```
#[derive(Clone, Debug, Default)]
pub struct Counts<'a> {
    counts: Cow<'a, [usize]>,
    displacements: Option<Cow<'a, [usize]>>,
}

impl<'a> Counts<'a> {
    /// Block `x` has `counts[x]` elements, and starts at element `displacements[x]`. The blocks may be in any
    /// order and have gaps. Those of an output must not overlap.
    pub fn with_displacements(
        counts: impl Into<Cow<'a, [usize]>>,
        displacements: impl Into<Cow<'a, [usize]>>,
    ) -> Self {
        Self { counts: counts.into(), displacements: Some(displacements.into()) }
    }

    /// The lists for an input's and an output's counts, in items of `item_bytes`.
    #[inline]
    pub(crate) fn lists(counts: &[Option<Self>; 2], item_bytes: usize) -> BlockLists<'_> {
        let [input, output] = counts.each_ref().map(|counts| {
            let Self { counts, displacements } = counts.as_ref()?;
            Some(BlockList { counts, displacements: displacements.as_deref(), item_bytes })
        });
        BlockLists { input, output }
    }
}

impl<'a, S: AsRef<[usize]> + ?Sized> From<&'a S> for Counts<'a> {
    fn from(counts: &'a S) -> Self {
        Self { counts: counts.as_ref().into(), displacements: None }
    }
}

impl From<Vec<usize>> for Counts<'_> {
    fn from(counts: Vec<usize>) -> Self {
        Self { counts: counts.into(), displacements: None }
    }
}

impl<const N: usize> From<[usize; N]> for Counts<'_> {
    fn from(counts: [usize; N]) -> Self {
        Vec::from(counts).into()
    }
}
