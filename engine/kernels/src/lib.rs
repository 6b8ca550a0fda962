//! Element types, operators and vector loops of allfold.
//!
//! An [operator](op) and an [element type](Element) select a [`Kernel`] from the [`Kernels`] of
//! one instruction set. From there on the types are gone: a kernel folds up to four vectors of
//! bytes in one [`Pass`].
//!
//! ```
//! use allfold_kernels::op::{Avg, Op};
//! use allfold_kernels::{Kernels, Pass};
//!
//! let (a, b, c) = ([1.0, 10.0], [2.0, 20.0], [6.0, 60.0]);
//! let mut mean = [0.0_f64; 2];
//!
//! let kernel = Op::<f64>::kernel(&Avg, Kernels::best())?;
//! let pass = Pass {
//!     inputs: [&a, &b, &c, &c].map(|input: &[f64; 2]| input.as_ptr().cast()),
//!     output: mean.as_mut_ptr().cast(),
//!     count: 2,
//!     first: 0,
//!     arity: 3,
//!     partials: 0,
//!     stream: false,
//!     finish: 3,
//! };
//! // SAFETY: each vector holds two f64, and the output overlaps no input.
//! unsafe { kernel.run(&pass) };
//! assert_eq!(mean, [3.0, 30.0]);
//! # Ok::<(), allfold_kernels::Unfit>(())
//! ```
//!
//! # Terms
//!
//! - A *raw* element is one as the user supplied it.
//! - A *partial* is the fold of some of the operands. It looks like a raw element, except that
//!   sums and products of `f16` and `bf16` are kept as `f32`, and averages are not yet divided.
//! - To *finish* a partial is to turn it into a result.
//! - A *lane* is what a loop computes on: usually an element, but the sum of complex numbers,
//!   for one, is a sum of twice as many real lanes.

// `usize` travels as `u64`, and the pair loops count on 8-byte numbers being aligned to 8.
#[cfg(not(target_pointer_width = "64"))]
compile_error!("allfold needs a 64-bit target");

mod data_type;
mod element;
mod exact;
mod float_mode;
mod id;
mod isa;
mod kernel;
mod loops;
mod names;
pub mod op;
mod operator;
mod simd;
mod table;
mod unaligned;
mod unfit;

pub use half::{bf16, f16};
pub use num_complex::Complex;

pub use data_type::DataType;
pub use element::{Element, Pair};
pub use exact::{Accumulator, Summand, Summary};
pub use id::KernelId;
pub use kernel::{Kernel, Pass};
pub use names::UnknownName;
pub use op::exact::MergeSummaries;
pub use operator::Operator;
pub use simd::Simd;
pub use table::Kernels;
pub use unfit::Unfit;

/// Keeps the size of an element within 32 bits, with room to multiply it.
pub const MAX_ELEMENT_SIZE: usize = 1 << 30;
