//! The step language, algorithms, verifier and cost model of allfold. No I/O and no `unsafe`.
//!
//! An algorithm is a pure function from a rank and a [`Shape`] to a [`Schedule`]. It tells a
//! builder which values are sent, received and combined. A later pass decides where each value is
//! stored, and which operations share a pass over memory.
//!
//! # Terms
//!
//! - A *piece* is the part of the vector that one run of a schedule handles. The executor repeats
//!   the schedule, piece by piece.
//! - A piece is cut into numbered *blocks*. Where the vector has a block for each rank, block `x` is
//!   rank `x`'s. In an alltoall, block `x` of the input goes to rank `x`, and block `x` of the output
//!   comes from rank `x`.
//! - All ranks go through the same *rounds*, and a message is received in the round in which it is
//!   sent. A rank's part in a round is a [`Step`]. No barrier separates rounds.
//! - A round has one or more *lanes*, which distinguish the messages of one writer.
//! - On two tiers, a [`pipeline`] may interleave the rounds of successive pieces.
//! - A *span* is a range of ranks, and its *total* is the reduction of their inputs.
//! - The *reduction order* of a result is the tree in which its operands are combined.
//! - A [`Placement`] says which ranks share a node, and which share a *domain*: a socket, a NUMA
//!   node or an L3 cache. A [`Method`] is an algorithm together with a placement and its other
//!   parameters.
//!
//! ```
//! use allfold_schedule::{Algorithm, Collective, Shape, brackets, schedule, verify};
//!
//! let (algorithm, shape) = (Algorithm::Hypercube, Shape::new(Collective::Allreduce, 6));
//! let schedules: Vec<_> = (0..6).map(|rank| schedule(algorithm, shape, rank)).collect();
//! verify(algorithm, shape, &schedules)?;
//! assert_eq!(brackets(algorithm, shape, 0, 0).to_string(), "(a+(b+e))+((c+f)+d)");
//! # Ok::<(), allfold_schedule::Flaw>(())
//! ```

#![forbid(unsafe_code)]

mod algorithm;
mod algorithms;
mod brackets;
mod builder;
pub mod cost;
mod groups;
mod lower;
mod method;
mod names;
pub mod pipeline;
mod placement;
#[doc(hidden)]
pub mod records;
mod refusal;
mod shape;
mod step;
mod topology;
mod totals;
mod verify;

pub use algorithm::{Algorithm, pack, unpack};
pub use algorithms::{brackets, brackets_vary_by_block, schedule, takes_arrival_order};
pub use brackets::Brackets;
pub use method::{Method, Variant};
pub use placement::Placement;
pub use refusal::{Refusal, check};
pub use shape::{Collective, Reach, Shape};
pub use step::{Blocks, Expr, Fold, Form, MAX_FAN, Place, Rank, Receive, Schedule, Send, Step};
pub use topology::{InvalidTopology, Location, Topology, locate};
pub use verify::{Flaw, verify};
