//! What all ranks must agree on about a call.

use super::kind::{PURPOSE_OR_ROOT_BITS, Purpose, pack_kind};
use super::task::Task;
use allfold_kernels::KernelId;
use allfold_schedule::{Algorithm, Collective, Method, Variant, unpack};
use std::fmt;

/// A signature is kept packed, since a rank publishes one whenever a call differs from the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    /// A digest of all other fields. It comes first, so that comparing two different signatures ends at once.
    digest: u64,
    /// A packed [`Kind`].
    kind: u64,
    kernel: KernelId,
    count: u64,
    /// A digest of the cuts; 0 if there are none.
    cuts: u64,
    /// A digest of `kind` and `kernel`.
    kind_digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Kind {
    algorithm: Algorithm,
    variant: Variant,
    collective: Collective,
    purpose: Purpose,
    root: usize,
}

impl Kind {
    fn pack(self) -> u64 {
        pack_kind(self.collective, self.purpose, self.root, Some(self.algorithm))
            | (self.variant.index() as u64) << 21
    }

    fn unpack(word: u64) -> Option<Self> {
        let field = |start: u32, bits: u32| (word >> start) as usize % (1 << bits);
        let (purpose, root) = Purpose::unpack(field(4, PURPOSE_OR_ROOT_BITS))?;
        Some(Self {
            collective: *Collective::ALL.iter().find(|&&known| known as usize == field(0, 4))?,
            algorithm: unpack(word >> 24)?,
            variant: Variant::from_index(field(21, 3))?,
            purpose,
            root,
        })
    }
}

/// Adds `value` to a digest. The function is one to one in each argument, if the other is fixed.
#[inline]
pub(crate) fn mix(digest: u64, value: u64) -> u64 {
    // Odd, with its bits well spread: 2^64 divided by the golden ratio.
    const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
    let stirred = (digest ^ value).wrapping_add(SPREAD).wrapping_mul(SPREAD);
    let stirred = (stirred ^ (stirred >> 32)).wrapping_mul(SPREAD);
    stirred ^ (stirred >> 29)
}

impl Signature {
    pub(crate) const WORDS: usize = 4;

    pub(crate) fn new(task: &Task<'_>, &Method { algorithm, variant, .. }: &Method) -> Self {
        let Task { collective, purpose, root, .. } = *task;
        let kind = Kind { algorithm, variant, collective, purpose, root };
        let mut signature = Self::of(kind, task.key.kernel);
        signature.resize(task);
        signature
    }

    /// A signature that has no size yet.
    fn of(kind: Kind, kernel: KernelId) -> Self {
        let kind = kind.pack();
        let kind_digest = mix(mix(0, kind), kernel.to_bits());
        Self { kind, kernel, count: 0, cuts: 0, kind_digest, digest: 0 }
    }

    /// Takes the count and the cuts from `task`.
    #[inline]
    pub(crate) fn resize(&mut self, task: &Task<'_>) {
        // The ranks of an allgatherv compare only bytes.
        let digest = |cuts: &[usize]| {
            let unit = task.lists.and_then(|lists| lists.output).map_or(1, |list| list.item_bytes);
            cuts.iter().fold(0, |digest, &cut| mix(digest, (cut * unit) as u64))
        };
        self.set_size(task.count as u64, task.cuts.map_or(0, digest));
    }

    #[inline]
    fn set_size(&mut self, count: u64, cuts: u64) {
        (self.count, self.cuts, self.digest) = (count, cuts, mix(self.kind_digest ^ cuts, count));
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count as usize
    }

    #[inline]
    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    fn kind(&self) -> Kind {
        Kind::unpack(self.kind).expect("the word has been packed from a kind")
    }

    pub(crate) fn algorithm(&self) -> Algorithm {
        self.kind().algorithm
    }

    #[inline]
    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        [self.kind, self.count, self.kernel.to_bits(), self.cuts]
    }

    pub(crate) fn from_words(words: &[u64]) -> Option<Self> {
        let &[kind, count, kernel, cuts] = words else { return None };
        let mut signature = Self::of(Kind::unpack(kind)?, KernelId::from_bits(kernel));
        signature.set_size(count, cuts);
        Some(signature)
    }

    /// Like `to_string`, but adds the algorithm if the call differs from `other` in nothing else.
    pub(crate) fn describe_against(&self, other: &Self) -> String {
        let (Kind { algorithm, variant, .. }, theirs) = (self.kind(), other.kind());
        match self.to_string() {
            call if call != other.to_string() => call,
            call if algorithm == theirs.algorithm && variant != theirs.variant => {
                format!("{call} with {algorithm} ({variant})")
            }
            call => format!("{call} with {algorithm}"),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { count, kernel, .. }, Kind { collective, purpose, root, .. }) =
            (*self, self.kind());
        match (purpose, collective) {
            (Purpose::Split, _) => return f.write_str("split or duplicate"),
            (Purpose::Allocate, _) => return f.write_str("the allocation of a shared buffer"),
            (Purpose::Finish, _) => return f.write_str("finish"),
            (_, Collective::Barrier) => return f.write_str("barrier"),
            (_, Collective::Alltoallv) => return f.write_str("alltoallv"),
            (_, Collective::Gatherv | Collective::Scatterv) => {
                return write!(f, "{collective}(root {root})");
            }
            _ if !collective.is_a_reduction() => write!(f, "{collective}({count} bytes")?,
            (purpose, _) => {
                let kind = match purpose {
                    Purpose::Segmented => "segmented ",
                    Purpose::Subcube(_) => "sub-cube ",
                    _ => "",
                };
                let (operator, element) = (kernel.operator_name(), kernel.type_name());
                write!(f, "{kind}{collective}({operator}, {count} x {element}")?;
            }
        }
        if let Purpose::Subcube(dimension) = purpose {
            write!(f, ", dimension {dimension}")?;
        }
        if collective.has_root() {
            write!(f, ", root {root}")?;
        }
        if self.cuts != 0 {
            let cuts = if purpose == Purpose::Segmented { "offsets" } else { "block counts" };
            write!(f, ", {cuts} #{:08x}", self.cuts >> 32)?;
        }
        f.write_str(")")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::buffers::Buffers;
    use crate::base::limits::MAX_RANKS;
    use crate::base::task::Spec;
    use allfold_kernels::Kernel;

    #[test]
    fn every_root_and_purpose_of_the_largest_job_has_its_own_signature() {
        let mut vector = [0_u8; 8];
        let buffers = Buffers::new(None, &mut vector);
        let task = Task::new(Spec::of(Collective::Broadcast), buffers, Kernel::bytes(), (0, 1));
        let plain = Signature::new(&task.unwrap(), &Algorithm::Multiring(-1).into()).kind();
        let subcubes = (0..=MAX_RANKS.ilog2() as u8).map(Purpose::Subcube);
        let purposes = [Purpose::Split, Purpose::Finish, Purpose::Segmented, Purpose::Allocate];
        let purposes = subcubes.chain(purposes).map(|purpose| Kind { purpose, ..plain });
        for kind in (0..MAX_RANKS).map(|root| Kind { root, ..plain }).chain(purposes) {
            assert_eq!(Kind::unpack(kind.pack()), Some(kind));
            let mut signature = Signature::of(kind, Kernel::bytes().id());
            signature.set_size(8, 0);
            assert_eq!(Signature::from_words(&signature.to_words()), Some(signature));
        }
    }

    /// Ranks that agree on their settings pick the same variant, so no job can test this.
    #[test]
    fn the_forms_of_an_algorithm_are_told_apart() {
        let mut vector = [0_u8; 8];
        let spec = Spec { root: MAX_RANKS - 1, ..Spec::of(Collective::Broadcast) };
        let buffers = Buffers::new(None, &mut vector);
        let task = Task::new(spec, buffers, Kernel::bytes(), (0, MAX_RANKS)).unwrap();
        let of =
            |variant| Signature::new(&task, &Method { variant, ..Algorithm::Hierarchical.into() });
        let all = Vec::from_iter(Variant::all().map(of));
        for (index, one) in all.iter().enumerate() {
            assert_eq!(Signature::from_words(&one.to_words()), Some(*one));
            assert!(all[..index].iter().all(|other| other.digest() != one.digest()));
        }
        assert!(all[0].describe_against(&all[1]).ends_with("hierarchical (short form, fan 2)"));
    }
}
