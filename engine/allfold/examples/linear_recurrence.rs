//! An operator that is not commutative: composing maps `x -> a x + b`.
//!
//! Rank `r` holds one step of a recurrence, here "append the digit `r + 1`". A scan composes the
//! steps in rank order, so each rank gets the state after its own without waiting for a chain.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/linear_recurrence
//! ```

use allfold::{Communicator, Result, op};
use bytemuck::AnyBitPattern;

#[derive(Clone, Copy, AnyBitPattern)]
#[repr(C)]
struct Affine {
    a: u64,
    b: u64,
}

/// `first`, and then `second`.
fn compose(first: &Affine, second: &Affine) -> Affine {
    Affine {
        a: first.a.wrapping_mul(second.a),
        b: first.b.wrapping_mul(second.a).wrapping_add(second.b),
    }
}

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    let step = Affine { a: 10, b: (comm.rank() as u64 + 1) % 10 };
    let so_far = comm.scan_scalar(step, op::from_fn(compose))?;
    println!("rank {} reaches {}", comm.rank(), so_far.b);
    comm.finish()
}
