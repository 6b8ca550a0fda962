//! The work that all ranks do at the same time, each by itself: integer sums with the rank's kernels.

use crate::workload::Buffers;
use crate::{Result, job};
use allfold::{Communicator, Config, LocalReducer, op::Sum};
use bytemuck::{cast_slice, cast_slice_mut};
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

/// How many rounds are spread over a sweep.
pub(crate) const ROUNDS: usize = 5;

/// The length of a round. A shorter round could fall between two pauses of a throttled rank, since
/// a cgroup's CPU quota has a period of 100 ms.
const ROUND_TIME: Duration = Duration::from_millis(100);

/// The bytes of one sum. Its two vectors fit any level 1 cache.
const CHUNK_BYTES: usize = 8 << 10;

/// Enough sums that the time to read the clock does not count.
const SUMS_PER_CLOCK_READING: usize = 64;

/// The shortest vector that measures memory. A shorter one would lie mostly in a cache, and ranks
/// would differ by how much of that cache they get.
const LEAST_MEMORY_BYTES: usize = 32 << 20;

/// One rank's figures in one round, indexed by [`Resource`](super::Resource). The figure for memory
/// is 0 if it was not measured.
pub(crate) type Round = [f64; 3];

pub(crate) struct Probe {
    reducer: LocalReducer,
    chunks: Buffers,
    /// For each round so far, the figures of all ranks.
    pub(crate) rounds: Vec<Vec<Round>>,
}

impl Probe {
    pub(crate) fn new(comm: &Communicator, config: &Config) -> Result<Self> {
        let chunks = job::first_failure(comm, Buffers::new(CHUNK_BYTES, false))?;
        Ok(Self { reducer: LocalReducer::new(config)?, chunks, rounds: Vec::new() })
    }

    /// Measures one more round. All ranks call this together. `vector` is the sweep's own buffer, so
    /// a buffer on the wrong NUMA node shows.
    pub(crate) fn measure(&mut self, comm: &Communicator, vector: &[u8]) -> Result<()> {
        let [input, sums] = self.chunks.both(CHUNK_BYTES);
        comm.barrier()?;
        let (began, cpu_before) = (Instant::now(), cpu_seconds());
        let mut speed = |source, until| sum_until(self.reducer, source, sums, began + until);
        let (cache, memory) = match vector.len() >= LEAST_MEMORY_BYTES {
            true => (speed(input, ROUND_TIME / 2)?, speed(vector, ROUND_TIME)?),
            false => (speed(input, ROUND_TIME)?, 0.0),
        };
        let cpu_share = (cpu_seconds() - cpu_before) / began.elapsed().as_secs_f64();
        let mut all = vec![Round::default(); comm.size()];
        comm.allgather([cpu_share.min(1.0), cache, memory], all.as_flattened_mut())?;
        self.rounds.push(all);
        Ok(())
    }
}

/// Adds the chunks of `source` to `sums`, over and over, and returns the speed in GB/s. The speed
/// counts only CPU time, so that waits for a CPU are not taken for a slow CPU or slow memory.
fn sum_until(reducer: LocalReducer, source: &[u8], sums: &mut [u8], end: Instant) -> Result<f64> {
    let sums: &mut [u64] = cast_slice_mut(sums);
    let mut chunks = source.chunks_exact(CHUNK_BYTES).map(cast_slice::<_, u64>).cycle();
    let (cpu_before, mut bytes) = (cpu_seconds(), 0);
    while bytes == 0 || Instant::now() < end {
        for chunk in chunks.by_ref().take(SUMS_PER_CLOCK_READING) {
            reducer.accumulate(chunk, sums, Sum)?;
        }
        bytes += SUMS_PER_CLOCK_READING * CHUNK_BYTES;
    }
    // A coarse clock can give a time of zero, and JSON has no infinity.
    Ok(bytes as f64 / (cpu_seconds() - cpu_before).max(1e-6) / 1e9)
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
