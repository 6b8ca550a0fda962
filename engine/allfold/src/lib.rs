//! Fast, reproducible reductions across processes: allreduce, reduce, scan, exscan and
//! reduce-scatter, with the collectives that only move data, and send and receive, beside them.
//!
//! By default a result's bits do not depend on the transport, the placement of ranks, the CPU or timing. A rank that
//! dies, is late or makes another call becomes an [`Error`] that names it.
//!
//! ```
//! use allfold::{Communicator, InPlace, op::{Max, Sum}};
//!
//! // One of the ranks of `allfold run -n 4 -- PROGRAM`; alone, rank 0 of 1.
//! let comm = Communicator::from_env()?;
//! let mut values = vec![comm.rank() as f64; 1000];
//! let mut sums = vec![0.0; 1000];
//! comm.allreduce(&values, &mut sums, Sum)?;
//! comm.allreduce(InPlace, &mut values, Max)?;
//! let ranks = comm.allreduce_scalar(1, Sum)?;
//! assert_eq!(ranks, comm.size());
//! comm.finish()?;
//! # Ok::<(), allfold::Error>(())
//! ```
//!
//! # Where things are
//!
//! - [`Communicator`] has a method for each collective. [`op`] has the operators.
//! - A [`Call`] is a call as a value. Give it options and [`run`](Communicator::run) it, or
//!   [`start`](Communicator::start) it and go on working. [`scope`] lets a started call borrow.
//!   [`prepare`](Communicator::prepare) plans one that is started often.
//! - A [`Request`] is a future too. [`wait_any`] waits for several, a [`Starter`] starts calls from any
//!   thread, and [`Progress`] has a thread advance them.
//! - An [`Accumulator`] and [`exact_sum`](Communicator::exact_sum) give sums that do not depend on the number of ranks.
//! - A [`SharedBuffer`] is a vector that calls need not copy.
//! - After a failure the survivors can [`agree`](Communicator::agree), [`shrink`](Communicator::shrink) and go on.
//! - [`statistics`](Communicator::statistics) says where the time has gone.
//! - [`loopback`] runs ranks as threads, for unit tests.
//! - [`Builder`] connects ranks over a runtime's own start-up exchange.

mod api;
mod base;
mod bootstrap;
mod exec;
mod fault;
mod plan;
mod progress;
mod record;

pub use allfold_kernels::{
    Accumulator, Complex, DataType, Element, Operator, Pair, Simd, Summand, UnknownName, bf16, f16,
    op,
};
pub use allfold_schedule::{Algorithm, Collective, InvalidTopology, Topology};
/// The traits that a transport from outside implements; see [`Builder::connect_over`].
pub use allfold_transport as transport;
/// The crate whose [`AnyBitPattern`](bytemuck::AnyBitPattern) marks the types that can be broadcast,
/// gathered, or combined by a closure.
///
/// ```
/// use allfold::bytemuck::AnyBitPattern;
///
/// #[derive(Clone, Copy, AnyBitPattern)]
/// #[bytemuck(crate = "allfold::bytemuck")]
/// struct Step {
///     number: u32,
///     time: f64,
/// }
///
/// allfold::loopback(2, |comm| {
///     let mut step = [Step { number: 3 + comm.rank() as u32, time: 0.5 }];
///     comm.broadcast(&mut step, 0).unwrap();
///     assert_eq!((step[0].number, step[0].time), (3, 0.5));
/// });
/// ```
#[doc(no_inline)]
pub use bytemuck;

#[doc(hidden)]
pub use api::foreign;
pub use api::{
    Builder, Call, Communicator, Counts, InPlace, Input, LocalReducer, Outcome, Persistent,
    Request, Scope, SharedBuffer, Starter, Waitable, loopback, scope, wait_any,
};
pub use base::{
    AbortHandle, Config, Culprit, Error, ErrorKind, MAX_CALLS_IN_FLIGHT, MAX_COMMUNICATORS,
    MAX_ELEMENT_BYTES, MAX_RANKS, Order, Progress, Report, Result, TransportKind, Tuning,
};
pub use bootstrap::Fabric;
pub use record::{CallStatistics, Statistics};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/progress.md")]
struct Overlap;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/recovery.md")]
struct Recovery;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/exact-sums.md")]
struct ExactSums;
