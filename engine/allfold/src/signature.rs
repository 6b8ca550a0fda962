//! What all ranks must agree on about a call.

use crate::task::Task;
use allfold_kernels::KernelId;
use allfold_schedule::{Algorithm, Collective};
use std::fmt;

/// Keeps the library's own calls from matching a user's of the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    User,
    Split,
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) algorithm: Algorithm,
    collective: Collective,
    purpose: Purpose,
    root: u32,
    count: u64,
    kernel: KernelId,
    /// A digest of the block counts; 0 if they are equal.
    counts: u64,
}

/// Adds `value` to a digest. For a fixed digest it is one to one, and so is it for a fixed value.
pub(crate) fn mix(digest: u64, value: u64) -> u64 {
    // Odd, with its bits well spread: 2^64 divided by the golden ratio.
    const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
    let stirred = (digest ^ value).wrapping_add(SPREAD).wrapping_mul(SPREAD);
    let stirred = (stirred ^ (stirred >> 32)).wrapping_mul(SPREAD);
    stirred ^ (stirred >> 29)
}

impl Signature {
    pub(crate) const WORDS: usize = 4;

    pub(crate) fn new(task: &Task<'_>, algorithm: Algorithm) -> Self {
        let counts = task.uneven_counts.unwrap_or_default().iter();
        Self {
            algorithm,
            collective: task.collective,
            purpose: task.purpose,
            root: task.root as u32,
            count: task.count as u64,
            kernel: task.kernel.id(),
            counts: counts.fold(0, |digest, &count| mix(digest, count as u64)),
        }
    }

    pub(crate) fn digest(&self) -> u64 {
        self.to_words().into_iter().fold(0, mix)
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let kinds = [self.collective as u8, self.algorithm as u8, self.purpose as u8, 0];
        let first = u64::from(u32::from_le_bytes(kinds)) | u64::from(self.root) << 32;
        [first, self.count, self.kernel.to_bits(), self.counts]
    }

    pub(crate) fn from_words(words: &[u64]) -> Option<Self> {
        let &[first, count, kernel, counts] = words else { return None };
        let [collective, algorithm, purpose, ..] = first.to_le_bytes();
        let purposes = [Purpose::User, Purpose::Split, Purpose::Finish];
        Some(Self {
            collective: *Collective::ALL.iter().find(|&&known| known as u8 == collective)?,
            algorithm: *Algorithm::ALL.iter().find(|&&known| known as u8 == algorithm)?,
            purpose: purposes.into_iter().find(|&known| known as u8 == purpose)?,
            root: (first >> 32) as u32,
            kernel: KernelId::from_bits(kernel),
            count,
            counts,
        })
    }

    /// Like `to_string`, but with the algorithm if nothing else tells it from `other`.
    pub(crate) fn describe_against(&self, other: &Self) -> String {
        match self.to_string() {
            call if call == other.to_string() => format!("{call} with {}", self.algorithm),
            call => call,
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective, count, kernel, .. } = *self;
        match (self.purpose, collective) {
            (Purpose::Split, _) => return f.write_str("split or duplicate"),
            (Purpose::Finish, _) => return f.write_str("finish"),
            (_, Collective::Barrier) => return f.write_str("barrier"),
            (_, Collective::Broadcast | Collective::Allgather) => {
                write!(f, "{collective}({count} bytes")?;
            }
            _ => write!(
                f,
                "{collective}({}, {count} x {}",
                kernel.operator_name(),
                kernel.type_name()
            )?,
        }
        if collective.has_root() {
            write!(f, ", root {}", self.root)?;
        }
        if self.counts != 0 {
            write!(f, ", block counts #{:08x}", self.counts >> 32)?;
        }
        f.write_str(")")
    }
}
