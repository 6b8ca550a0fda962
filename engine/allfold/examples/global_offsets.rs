//! Each rank has found some of the primes below 1000. An exscan of their counts tells it where its
//! own go in the list of all, as a rank must know to write its part of a shared file.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/global_offsets
//! ```

use allfold::op::Sum;
use allfold::{Communicator, Result};

const LIMIT: usize = 1000;

fn is_prime(n: usize) -> bool {
    n >= 2 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))
}

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    let edge = |rank| LIMIT * rank / comm.size();
    let count = (edge(comm.rank())..edge(comm.rank() + 1)).filter(|&n| is_prime(n)).count();

    // Rank 0 has no ranks before it, and so no result.
    let offset = comm.exscan_scalar(count, Sum)?.unwrap_or(0);
    let total = comm.allreduce_scalar(count, Sum)?;
    println!("rank {} has primes {offset}..{} of {total}", comm.rank(), offset + count);
    comm.finish()
}
