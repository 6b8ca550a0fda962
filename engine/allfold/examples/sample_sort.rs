//! Sorts keys across the ranks, by regular sampling.
//!
//! The ranks agree on splitters, which give each rank a range of keys. An alltoall tells each rank how many keys to
//! expect, and an alltoallv moves the keys.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/sample_sort
//! ```

use allfold::op::{Max, Sum};
use allfold::{Communicator, Result};

const KEYS_PER_RANK: usize = 100_000;
/// More samples balance the ranks better, and lengthen the allgather.
const SAMPLES_PER_RANK: usize = 64;

/// Returns this rank's part of the sorted keys. Every rank must bring at least one key.
fn sort(comm: &Communicator, mut keys: Vec<u32>) -> Result<Vec<u32>> {
    keys.sort_unstable();
    let mine: [u32; SAMPLES_PER_RANK] =
        std::array::from_fn(|i| keys[i * keys.len() / SAMPLES_PER_RANK]);
    let mut samples = vec![0; SAMPLES_PER_RANK * comm.size()];
    comm.allgather(mine, &mut samples)?;
    samples.sort_unstable();

    // Rank x gets the keys from splitter x up to the next splitter.
    let splitters = samples.iter().step_by(SAMPLES_PER_RANK);
    let starts = splitters.map(|splitter| keys.partition_point(|key| key < splitter));
    let bounds = Vec::from_iter(starts.chain([keys.len()]));
    let send_counts = Vec::from_iter(bounds.windows(2).map(|pair| pair[1] - pair[0]));
    let mut receive_counts = vec![0; comm.size()];
    comm.alltoall(&send_counts, &mut receive_counts)?;

    let mut part = vec![0; receive_counts.iter().sum()];
    comm.alltoallv(&keys, &send_counts, &mut part, &receive_counts)?;
    // The stable sort finds the sorted runs, and merges them.
    part.sort();
    Ok(part)
}

/// The number of all ranks' keys and their sum, which sorting must not change.
fn totals(comm: &Communicator, keys: &[u32]) -> Result<[u64; 2]> {
    let mut totals = [0; 2];
    let mine = [keys.len() as u64, keys.iter().copied().map(u64::from).sum()];
    comm.allreduce(mine, &mut totals, Sum)?;
    Ok(totals)
}

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    let mut random = fastrand::Rng::with_seed(comm.rank() as u64);
    // Squares crowd near zero, so ranges of equal width would not balance the ranks.
    let keys = Vec::from_iter((0..KEYS_PER_RANK).map(|_| random.u32(..1 << 16).pow(2)));
    let before = totals(&comm, &keys)?;

    let part = sort(&comm, keys)?;

    let largest_below = comm.exscan_scalar(part.last().copied().unwrap_or(0), Max)?;
    assert!(largest_below.iter().chain(&part).is_sorted(), "the keys are out of order");
    assert_eq!(totals(&comm, &part)?, before, "the keys have changed");
    if let Some(most) = comm.reduce_scalar(part.len(), Max, 0)? {
        println!("{} keys are in order on {} ranks, at most {most} on one", before[0], comm.size());
    }
    comm.finish()
}
