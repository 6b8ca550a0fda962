//! Times several algorithms on the same call, interleaved.
//!
//! The machine's speed drifts by more than the algorithms differ. Each repetition therefore runs
//! one short block of calls for each algorithm, in shuffled order. Only blocks of the same
//! repetition are compared.

use crate::statistics::Samples;
use crate::workload::Workload;
use crate::{Result, job};
use allfold::{Algorithm, Communicator};

/// The timed microseconds in a block, and the most calls in a block. Shorter blocks keep the
/// conditions alike within a repetition. Longer blocks are less affected by the change of
/// algorithm.
const BLOCK_US: f64 = 300.0;
const MOST_CALLS: usize = 200;

/// The limits on the number of repetitions.
#[derive(Clone, Copy)]
pub(crate) struct Length {
    pub(crate) most_repetitions: usize,
    /// The timed microseconds of one candidate in all repetitions. Slow calls get fewer
    /// repetitions.
    pub(crate) most_us: f64,
}

/// With fewer repetitions, one disturbance could decide a median.
const LEAST_REPETITIONS: usize = 11;

/// The measured times, which are the same on all ranks.
pub(crate) struct Interleaved {
    /// For each candidate and repetition, the median time of a call in microseconds.
    times: Vec<Vec<f64>>,
    /// The algorithm that each candidate got.
    pub(crate) algorithms: Vec<Algorithm>,
    pub(crate) calls_in_a_block: usize,
    pub(crate) wrong: u64,
}

impl Interleaved {
    /// A candidate of `None` is automatic selection.
    pub(crate) fn run(
        comm: &Communicator,
        workload: &mut Workload<'_>,
        candidates: &[Option<Algorithm>],
        length: Length,
    ) -> Result<Self> {
        let mut wrong = 0;
        // A block's first call is not counted: it brings the plan and the slots back into the
        // cache.
        let mut block = |candidate, calls: usize| {
            let mut times = Vec::with_capacity(calls + 1);
            for _ in 0..=calls {
                workload.rewrite();
                times.push(workload.time_with(candidate)?);
                wrong += workload.count_wrong();
            }
            let algorithm = comm.last_algorithm().expect("the call was a blocking one");
            Result::<_>::Ok((Samples::new(job::slowest_us(comm, &times[1..])?).median(), algorithm))
        };

        let trial =
            candidates.iter().map(|&candidate| block(candidate, 1)).collect::<Result<Vec<_>>>()?;
        let call_us = Samples::new(trial.iter().map(|&(time, _)| time)).median();
        let calls_in_a_block = ((BLOCK_US / call_us) as usize).clamp(1, MOST_CALLS);
        let affordable = (length.most_us / (call_us * calls_in_a_block as f64)) as usize;
        let mut times = vec![Vec::new(); candidates.len()];
        // Seeded, so that all ranks shuffle alike.
        let (mut order, mut random) =
            (Vec::from_iter(0..candidates.len()), fastrand::Rng::with_seed(0));
        for _ in 0..affordable.max(LEAST_REPETITIONS).min(length.most_repetitions) {
            random.shuffle(&mut order);
            for &index in &order {
                times[index].push(block(candidates[index], calls_in_a_block)?.0);
            }
        }
        let algorithms = trial.into_iter().map(|(_, algorithm)| algorithm).collect();
        Ok(Self { times, algorithms, calls_in_a_block, wrong: job::total_wrong(comm, wrong)? })
    }

    pub(crate) fn repetitions(&self) -> usize {
        self.times[0].len()
    }

    /// A candidate's median time for a call, in microseconds.
    pub(crate) fn time_us(&self, candidate: usize) -> f64 {
        Samples::new(self.times[candidate].iter().copied()).median()
    }

    /// The noise of a candidate's time, over the repetitions.
    pub(crate) fn noise_us(&self, candidate: usize) -> Option<f64> {
        Samples::new(self.times[candidate].iter().copied()).noise()
    }

    /// Candidate `a`'s time divided by `b`'s, as the median over the repetitions.
    pub(crate) fn ratio(&self, a: usize, b: usize) -> f64 {
        // A coarse clock can give a time of zero, and JSON has no infinity.
        let ratio = |(a, b): (&f64, &f64)| a.max(1e-3) / b.max(1e-3);
        Samples::new(self.times[a].iter().zip(&self.times[b]).map(ratio)).median()
    }
}
