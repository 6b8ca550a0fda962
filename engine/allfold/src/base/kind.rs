//! A call's *kind*: its collective, purpose, root and algorithm, packed into one word.

use super::limits::MAX_RANKS;
use allfold_schedule::{Algorithm, Collective, pack};

/// What a call is for. Calls with different purposes must not match, even if they run one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    User,
    Split,
    Finish,
    Allocate,
    /// A segmented allreduce. The call's cuts are its offsets.
    Segmented,
    /// An allreduce in sub-cubes of this dimension, which is at most that of the whole communicator.
    Subcube(u8),
    /// The exchange of counts with which a user's call of this collective starts. It is packed as that call.
    Counts(Collective),
}

/// One field holds a user's root, or else the purpose: calls with another purpose have no root.
pub(super) const PURPOSE_OR_ROOT_BITS: u32 = 17;

impl Purpose {
    /// `root` itself, or a number beyond all ranks.
    #[inline]
    fn pack(self, root: usize) -> usize {
        match self {
            Self::User | Self::Counts(_) => root,
            Self::Split => MAX_RANKS,
            Self::Finish => MAX_RANKS + 1,
            Self::Segmented => MAX_RANKS + 2,
            Self::Allocate => MAX_RANKS + 3,
            Self::Subcube(dimension) => MAX_RANKS + 4 + usize::from(dimension),
        }
    }

    /// The purpose and the root.
    pub(super) fn unpack(field: usize) -> Option<(Self, usize)> {
        let Some(index) = field.checked_sub(MAX_RANKS) else { return Some((Self::User, field)) };
        let plain = [Self::Split, Self::Finish, Self::Segmented, Self::Allocate];
        let subcube = || (index - plain.len()).try_into().ok().map(Self::Subcube);
        Some((plain.get(index).copied().or_else(subcube)?, 0))
    }
}

/// Bits 0 to 3 hold the collective, 4 to 20 the purpose or root, and 24 to 63 the algorithm. The caller
/// may use bits 21 to 23.
#[inline]
pub(crate) fn pack_kind(
    collective: Collective,
    purpose: Purpose,
    root: usize,
    algorithm: Option<Algorithm>,
) -> u64 {
    const { assert!(MAX_RANKS + 4 + 256 <= 1 << PURPOSE_OR_ROOT_BITS) };
    const { assert!(Collective::ALL.len() <= 1 << 4) };
    debug_assert!(purpose.pack(root) == root || root == 0);
    let collective = if let Purpose::Counts(named) = purpose { named } else { collective };
    collective as u64 | (purpose.pack(root) as u64) << 4 | algorithm.map_or(0, pack) << 24
}
