//! `allfold compare`: two stored runs side by side.

mod differences;
mod read;
mod table;

pub use read::Run;

use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};

/// A difference below this share of the shorter time is never reported. Calls that follow each
/// other can agree far better than two runs do, which get other pages of memory.
const LEAST_DIFFERENCE: f64 = 0.05;

/// What a time is the time of. Rows of two runs match if their keys are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The bytes of the vector or the message.
    pub size_bytes: usize,
    /// The type and the operator, or the link. It is empty if the size says all.
    pub case: String,
}

/// One row of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Time {
    /// The median, in microseconds.
    pub median_us: f64,
    /// How far the measurements lie from the median, if the run tells.
    pub noise_us: Option<f64>,
    algorithm: Option<String>,
}

/// How run B's time relates to run A's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Faster,
    Slower,
    WithinNoise,
    NoiseUnknown,
}

impl Verdict {
    fn of(a: &Time, b: &Time) -> Self {
        let difference = b.median_us - a.median_us;
        let known_noise = a.noise_us.unwrap_or(0.0) + b.noise_us.unwrap_or(0.0);
        if difference.abs() <= known_noise.max(LEAST_DIFFERENCE * a.median_us.min(b.median_us)) {
            Self::WithinNoise
        } else if a.noise_us.is_none() || b.noise_us.is_none() {
            Self::NoiseUnknown
        } else if difference < 0.0 {
            Self::Faster
        } else {
            Self::Slower
        }
    }
}

/// Two runs with their rows matched. It prints as the whole output of `allfold compare`.
pub struct Comparison {
    /// Run A and run B.
    pub runs: [Run; 2],
    /// Every key of either run, with the time that each run has for it.
    pub rows: Vec<(Key, [Option<Time>; 2])>,
}

impl Comparison {
    /// Refuses runs that measure different things or have no row in common.
    pub fn new(runs: [Run; 2]) -> Result<Self> {
        let [a, b] = &runs;
        if a.family != b.family {
            return Err(Error::Refused(format!(
                "{} measures {} and {} measures {}, whose times cannot be compared",
                a.name, a.report.benchmark, b.name, b.report.benchmark
            )));
        }
        // If each run has one type and operator, the size alone matches. So f32 compares with f64.
        let cases = |run: &Run| BTreeSet::from_iter(run.times.iter().map(|x| &x.0.case)).len();
        let by_size_alone = runs.iter().all(|run| cases(run) == 1);
        let (mut rows, mut positions) = (Vec::new(), BTreeMap::new());
        let mut case_order = BTreeMap::new();
        for (side, run) in runs.iter().enumerate() {
            for (mut key, time) in run.times.iter().cloned() {
                if by_size_alone {
                    key.case.clear();
                }
                case_order.entry(key.case.clone()).or_insert(rows.len());
                let position = *positions.entry(key.clone()).or_insert_with(|| {
                    rows.push((key, [None, None]));
                    rows.len() - 1
                });
                rows[position].1[side] = Some(time);
            }
        }
        if !rows.iter().any(|(_, times)| times.iter().all(Option::is_some)) {
            return Err(Error::Refused(format!(
                "{} and {} have no row in common: measure both with the same sizes, types and operators",
                a.name, b.name
            )));
        }
        rows.sort_by_key(|(key, _)| (case_order[&key.case], key.size_bytes));
        Ok(Self { runs, rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_counts_only_beyond_both_runs_noise() {
        let time = |(median_us, noise_us)| Time { median_us, noise_us, algorithm: None };
        for (a, b, expected) in [
            ((10.0, Some(1.0)), (12.9, Some(2.0)), Verdict::WithinNoise),
            ((10.0, Some(1.0)), (13.1, Some(2.0)), Verdict::Slower),
            ((13.1, Some(2.0)), (10.0, Some(1.0)), Verdict::Faster),
            ((10.0, Some(0.0)), (10.4, Some(0.0)), Verdict::WithinNoise),
            ((10.0, Some(0.0)), (10.6, Some(0.0)), Verdict::Slower),
            ((10.0, None), (11.0, Some(2.0)), Verdict::WithinNoise),
            ((10.0, None), (30.0, Some(2.0)), Verdict::NoiseUnknown),
            ((0.0, None), (0.0, None), Verdict::WithinNoise),
        ] {
            assert_eq!(Verdict::of(&time(a), &time(b)), expected, "{a:?} {b:?}");
        }
    }
}
