//! What schedules cost: a model that is cheap enough to choose by, and a simulator to plan with.
//!
//! Times are whole picoseconds. Floats would follow each rank's rounding mode, and ranks that
//! rounded a near tie differently would choose different algorithms.

mod load;
mod model;
mod profile;
mod sample;
mod simulate;

pub use load::Traffic;
pub use model::{Estimate, Model};
pub use simulate::{Cluster, Simulator, TooLarge};

use allfold_kernels::Kernel;

/// A time in picoseconds. Sums saturate, at about 200 days.
pub type Picos = u64;

/// What it takes to get data from one rank to another, and to join it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// From the end of a write to the start of its read.
    pub latency: Picos,
    /// A rank's own time for each message that it sends or receives, whatever the length.
    pub message: Picos,
    /// For each byte of a message. With shared slots, writer and reader spend half of it each.
    pub transfer: Picos,
    /// For each byte that comes out of a join, with a plain built-in operator.
    pub operator: Picos,
}

impl Costs {
    /// Shared memory between cores of their own: a server's, rounded.
    pub const SHARED: Self = Self { latency: 150_000, message: 20_000, transfer: 80, operator: 15 };

    /// Shared memory where ranks outnumber the CPUs, so that a peer must first get its turn.
    pub const CROWDED: Self = Self { latency: 7_000_000, ..Self::SHARED };

    /// A fabric of 100 Gb/s, from its nominal figures.
    pub const FABRIC: Self =
        Self { latency: 1_500_000, message: 200_000, transfer: 80, ..Self::SHARED };

    /// TCP, where each message takes system calls and each byte two copies by the kernel.
    pub const SOCKETS: Self =
        Self { latency: 5_000_000, message: 3_500_000, transfer: 250, ..Self::SHARED };

    /// Those of a job that has no tuning file.
    pub fn built_in(shared_slots: bool, is_crowded: bool) -> Self {
        match (shared_slots, is_crowded) {
            (true, false) => Self::SHARED,
            (true, true) => Self::CROWDED,
            (false, _) => Self::FABRIC,
        }
    }

    /// Those inside a node and between nodes, for a job with two tiers. What it has `tuned` are the
    /// latter. A rank that waits for a CPU keeps distant peers waiting as long as its neighbours.
    pub fn of_two_tiers(tuned: Option<Self>, is_crowded: bool) -> [Self; 2] {
        let inside = Self::built_in(true, is_crowded);
        let latency = Self::FABRIC.latency + (inside.latency - Self::SHARED.latency);
        [inside, tuned.unwrap_or(Self { latency, ..Self::FABRIC })]
    }
}

/// What connects the ranks. Where that has two tiers, its costs are those between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Its costs.
    pub costs: Costs,
    /// Whether a message is written once for all its readers. If not, each gets its own, and a rank
    /// sends and receives at the same time.
    pub shared_slots: bool,
    /// The most bytes in a piece.
    pub piece_bytes: usize,
}

/// A call's data and operator, as far as all ranks are sure to agree on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector {
    /// Its elements: of all blocks, if it has blocks.
    pub count: usize,
    element_bytes: usize,
    partial_bytes: usize,
    /// How many times [`Costs::operator`] its operator takes.
    effort: u64,
    finishes: bool,
    commutative: bool,
    exact: bool,
}

/// The effort of 16-bit floats, which are widened and narrowed, and of the closures and lists of
/// which nothing is known. More makes the algorithms that share out the joins win at shorter vectors.
const WIDENING_EFFORT: u64 = 4;
const OPAQUE_EFFORT: u64 = 10;

impl Vector {
    /// `count` elements that `kernel` joins.
    pub fn new(count: usize, kernel: Kernel<'_>) -> Self {
        let (element_bytes, partial_bytes) = (kernel.element_size(), kernel.partial_size());
        let effort = match kernel.max_inputs() == 2 || kernel.list_len().is_some() {
            true => OPAQUE_EFFORT,
            false if partial_bytes > element_bytes => WIDENING_EFFORT,
            false => 1,
        };
        Self {
            count,
            element_bytes,
            partial_bytes,
            effort,
            finishes: kernel.finishes(),
            commutative: kernel.is_commutative(),
            exact: kernel.is_exact(),
        }
    }

    /// Its length in bytes.
    pub fn bytes(&self) -> usize {
        self.count.saturating_mul(self.element_bytes)
    }

    /// Whether an algorithm with brackets of its own may be chosen for it: that would change no
    /// bit, or the user allows any order.
    pub fn may_reorder(&self, any_order: bool) -> bool {
        self.commutative && (self.exact || any_order)
    }

    /// The pieces that it is cut into, if one has at most `piece_bytes`.
    pub fn pieces(&self, piece_bytes: usize) -> usize {
        self.count.div_ceil((piece_bytes / self.partial_bytes).max(1)).max(1)
    }
}
