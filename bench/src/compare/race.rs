//! Several algorithms on one call, taking turns.
//!
//! The machine's speed drifts by more than the algorithms differ. So each gets a short block in every
//! lap, the order is shuffled, and only blocks of the same lap are compared.

use crate::statistics::Samples;
use crate::workload::Workload;
use crate::{Result, job};
use allfold::{Algorithm, Communicator};

/// The timed microseconds in a block, and the most calls in one. Shorter blocks keep a lap in like
/// conditions; longer ones are less affected by the change of algorithm.
const BLOCK_US: f64 = 300.0;
const MOST_CALLS: usize = 200;

/// How long a race goes on.
#[derive(Clone, Copy)]
pub(crate) struct Length {
    pub(crate) most_laps: usize,
    /// An entrant's timed microseconds in all laps, which cuts slow races short.
    pub(crate) most_us: f64,
}

/// Fewer would let one disturbance decide a median.
const LEAST_LAPS: usize = 11;

/// The outcome, which is the same on all ranks.
pub(crate) struct Race {
    /// For each entrant and lap, the median time of a call in microseconds.
    times: Vec<Vec<f64>>,
    /// The algorithm that each entrant got.
    pub(crate) algorithms: Vec<Algorithm>,
    pub(crate) calls_in_a_block: usize,
    pub(crate) wrong: u64,
}

impl Race {
    /// An entrant of `None` is the engine's own choice.
    pub(crate) fn run(
        comm: &Communicator,
        workload: &mut Workload<'_>,
        entrants: &[Option<Algorithm>],
        length: Length,
    ) -> Result<Self> {
        let mut wrong = 0;
        // The first call of a block brings the algorithm's plan and slots back into the cache.
        let mut block = |entrant, calls: usize| {
            let mut times = Vec::with_capacity(calls + 1);
            for _ in 0..=calls {
                workload.rewrite();
                times.push(workload.time_with(entrant)?);
                wrong += workload.count_wrong();
            }
            let algorithm = comm.last_algorithm().expect("the call was a blocking one");
            Result::<_>::Ok((Samples::new(job::slowest_us(comm, &times[1..])?).median(), algorithm))
        };

        let trial =
            entrants.iter().map(|&entrant| block(entrant, 1)).collect::<Result<Vec<_>>>()?;
        let call_us = Samples::new(trial.iter().map(|&(time, _)| time)).median();
        let calls_in_a_block = ((BLOCK_US / call_us) as usize).clamp(1, MOST_CALLS);
        let affordable = (length.most_us / (call_us * calls_in_a_block as f64)) as usize;
        let mut times = vec![Vec::new(); entrants.len()];
        // Seeded, so that all ranks shuffle alike.
        let (mut order, mut random) =
            (Vec::from_iter(0..entrants.len()), fastrand::Rng::with_seed(0));
        for _ in 0..affordable.max(LEAST_LAPS).min(length.most_laps) {
            random.shuffle(&mut order);
            for &place in &order {
                times[place].push(block(entrants[place], calls_in_a_block)?.0);
            }
        }
        let algorithms = trial.into_iter().map(|(_, algorithm)| algorithm).collect();
        Ok(Self { times, algorithms, calls_in_a_block, wrong: job::total_wrong(comm, wrong)? })
    }

    pub(crate) fn laps(&self) -> usize {
        self.times[0].len()
    }

    /// An entrant's median time for a call, in microseconds.
    pub(crate) fn time_us(&self, entrant: usize) -> f64 {
        Samples::new(self.times[entrant].iter().copied()).median()
    }

    /// The median over the laps of `a`'s time over `b`'s.
    pub(crate) fn ratio(&self, a: usize, b: usize) -> f64 {
        // A coarse clock can miss a call, and JSON has no infinity.
        let ratio = |(a, b): (&f64, &f64)| a.max(1e-3) / b.max(1e-3);
        Samples::new(self.times[a].iter().zip(&self.times[b]).map(ratio)).median()
    }
}
