//! How often something is repeated.

use crate::Result;
use allfold::{Communicator, op::Max};
use std::time::{Duration, Instant};

/// How long a phase goes on when no number of repeats is given. The time includes the untimed work.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) time: Duration,
    pub(crate) least_repeats: usize,
}

impl Budget {
    /// Makes `repeats` repeats, or as many as fit, and returns how many. `batch` is told how many to
    /// make in a row, which is the same on all ranks.
    pub(crate) fn spend(
        self,
        comm: &Communicator,
        repeats: Option<usize>,
        mut batch: impl FnMut(usize) -> Result<()>,
    ) -> Result<usize> {
        let began = Instant::now();
        let (mut made, mut next) = (0, repeats.unwrap_or(self.least_repeats));
        while next > 0 {
            batch(next)?;
            made += next;
            if repeats.is_some() {
                break;
            }
            let spent = comm.allreduce_scalar(began.elapsed().as_secs_f64(), Max)?;
            let affordable = (self.time.as_secs_f64() / spent - 1.0) * made as f64;
            // No more than doubling, in case the first repeats were unusually fast.
            next = (affordable as usize).min(made);
        }
        Ok(made)
    }
}
