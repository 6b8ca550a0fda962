//! One size's results.

use crate::Columns;
use crate::statistics::LEAST_FOR_NOISE;
use serde::{Deserialize, Serialize};
use std::fmt;

pub(super) const COLUMNS: &str = "\
#       size        time      median         p99   bandwidth    messages   wrong
#        (B)        (us)        (us)        (us)      (GB/s)        (/s)";

/// The results for one size of message. It prints as a line of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The bytes of a message.
    pub size_bytes: usize,
    /// The timed round trips or windows of each pair.
    pub iters: usize,
    /// The mean microseconds for a message: half a round trip, a whole read, or a share of a window.
    /// The mean, the median and the percentile are each the maximum over the pairs.
    pub mean_us: f64,
    /// The median over the round trips or windows.
    pub median_us: f64,
    /// The 99th percentile. With fewer than 100 round trips or windows, this is the longest.
    pub p99_us: f64,
    /// The noise, as in a sweep's row. It is the maximum over the pairs.
    #[serde(default)]
    pub noise_us: Option<f64>,
    /// The bytes of one message from each pair, divided by the mean time, in 10^9 bytes a second.
    pub bandwidth_gb_per_s: f64,
    /// The messages of all pairs together, per second.
    pub messages_per_s: f64,
    /// The wrong bytes in all checked messages.
    pub wrong: u64,
}

impl Row {
    pub(super) fn new(
        size_bytes: usize,
        pairs: usize,
        iters: usize,
        [mean_us, median_us, p99_us, noise_us]: [f64; 4],
        wrong: u64,
    ) -> Self {
        let messages_per_s = pairs as f64 * 1e6 / mean_us;
        let bandwidth_gb_per_s = messages_per_s * size_bytes as f64 / 1e9;
        Self {
            size_bytes,
            iters,
            mean_us,
            median_us,
            p99_us,
            noise_us: (iters >= LEAST_FOR_NOISE).then_some(noise_us),
            bandwidth_gb_per_s,
            messages_per_s,
            wrong,
        }
    }
}

impl Columns for Row {
    const COLUMNS: &str = "size_bytes,iters,mean_us,median_us,p99_us,noise_us,bandwidth_gb_per_s,\
        messages_per_s,wrong";
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:12}", self.size_bytes)?;
        write!(f, " {:11.3} {:11.3} {:11.3}", self.mean_us, self.median_us, self.p99_us)?;
        write!(f, " {:11.4} {:11.0} {:7}", self.bandwidth_gb_per_s, self.messages_per_s, self.wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_come_from_the_mean_and_count_all_pairs() {
        let row = Row::new(4000, 3, 1, [2.0, 1.0, 9.0, 0.0], 0);
        assert_eq!([row.messages_per_s, row.bandwidth_gb_per_s], [1.5e6, 6.0]);
    }
}
