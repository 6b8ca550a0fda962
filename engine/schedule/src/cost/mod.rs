//! Predicts the time of a schedule: a cheap model for choosing algorithms, and a detailed
//! simulator.
//!
//! Times are whole picoseconds. Floats would follow each rank's rounding mode, and ranks that
//! rounded a near tie differently would choose different algorithms.

mod load;
mod model;
mod platform;
mod profile;
mod sample;
mod select;
mod simulate;
mod switch_points;

pub use load::Traffic;
pub use model::{Estimate, Model};
pub use platform::{ByTier, Platform, Tiering};
pub use select::Selection;
pub use simulate::{Cluster, Simulator, TooLarge};

use allfold_kernels::Kernel;

/// A time in picoseconds. Sums saturate, at about 200 days.
pub type Picos = u64;

/// The costs of moving data from one rank to another, and of combining it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// From the end of a write to the start of its read.
    pub latency: Picos,
    /// A rank's own time for each message that it sends or receives, whatever the length.
    pub message: Picos,
    /// For each byte of a message. With shared slots, writer and reader spend half of it each.
    pub transfer: Picos,
    /// For each byte that a plain built-in operator produces.
    pub operator: Picos,
}

impl Costs {
    /// Shared memory with a core for each rank: rounded figures for a server.
    pub const SHARED: Self = Self { latency: 150_000, message: 20_000, transfer: 80, operator: 15 };

    /// Shared memory where ranks outnumber the CPUs, so that a peer must first be scheduled. With
    /// these costs on one tier, the model prices the sum of all ranks' work.
    #[doc(alias = "oversubscribed")]
    pub const CROWDED: Self = Self { latency: 7_000_000, ..Self::SHARED };

    /// A fabric of 100 Gb/s, from its nominal figures.
    pub const FABRIC: Self =
        Self { latency: 1_500_000, message: 200_000, transfer: 80, ..Self::SHARED };

    /// TCP, where each message takes system calls and each byte two copies by the kernel.
    pub const SOCKETS: Self =
        Self { latency: 5_000_000, message: 3_500_000, transfer: 250, ..Self::SHARED };

    /// The costs between two L3 caches of a host that has these costs inside each cache. A line takes
    /// about 100 ns longer, and a message takes two such transfers.
    fn between_caches(self) -> Self {
        Self { latency: self.latency.saturating_add(200_000), ..self }
    }
}

/// What connects the ranks. With two tiers, the link's costs are those between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Its costs.
    pub costs: Costs,
    /// Whether a message is written once for all its readers. If not, each reader gets a copy, and
    /// a rank sends and receives at the same time.
    pub shared_slots: bool,
    /// Whether a round between nodes can be under way during rounds inside the nodes, as a
    /// [pipeline](crate::pipeline) needs.
    pub overlaps_tiers: bool,
    /// The most bytes in a piece.
    pub piece_bytes: usize,
}

/// The properties of a call's data and operator that all ranks agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector {
    /// The number of elements in the whole vector.
    pub count: usize,
    element_bytes: usize,
    partial_bytes: usize,
    /// The operator's cost, as a multiple of [`Costs::operator`].
    cost_factor: u64,
    finishes: bool,
    commutative: bool,
    exact: bool,
}

/// The cost factors of 16-bit floats, which are widened and narrowed, and of closures and lists,
/// whose cost is unknown. Higher factors make the algorithms that divide the operator's work among
/// the ranks win at shorter vectors.
const WIDENING_COST_FACTOR: u64 = 4;
const OPAQUE_COST_FACTOR: u64 = 5;

/// A vector of this many bytes and its result do not fit in a rank's share of the last cache.
pub const UNCACHED_BYTES: usize = 6 << 20;

impl Vector {
    /// `count` elements that `kernel` combines.
    pub fn new(count: usize, kernel: Kernel<'_>) -> Self {
        let (element_bytes, partial_bytes) = (kernel.element_size(), kernel.partial_size());
        let cost_factor = match kernel.max_inputs() == 2 || kernel.list_len().is_some() {
            true => OPAQUE_COST_FACTOR,
            false if partial_bytes > element_bytes => WIDENING_COST_FACTOR,
            false => 1,
        };
        Self {
            count,
            element_bytes,
            partial_bytes,
            cost_factor,
            finishes: kernel.finishes(),
            commutative: kernel.is_commutative(),
            exact: kernel.is_exact(),
        }
    }

    /// Its length in bytes.
    pub fn bytes(&self) -> usize {
        self.count.saturating_mul(self.element_bytes)
    }

    /// Whether an algorithm with its own reduction order may be chosen. The operator must be
    /// commutative, and either it is exact or the user allows any order.
    pub fn may_reorder(&self, any_order: bool) -> bool {
        self.commutative && (self.exact || any_order)
    }

    /// The number of pieces, if a piece has at most `piece_bytes`.
    pub fn pieces(&self, piece_bytes: usize) -> usize {
        self.count.div_ceil((piece_bytes / self.partial_bytes).max(1)).max(1)
    }
}
