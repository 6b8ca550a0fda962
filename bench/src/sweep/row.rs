//! One size's results.

use crate::statistics::Samples;
use crate::workload::{Case, reduces};
use allfold::Collective;
use serde::{Deserialize, Serialize};
use std::fmt;

pub(super) const COLUMNS: &str = "\
#       size       count      type   redop  root        time      median         p99    algbw    busbw   wrong
#        (B)  (elements)                                (us)        (us)        (us)   (GB/s)   (GB/s)";

/// The results for one size, type and operator. It prints as a line of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The bytes of the whole vector: all blocks, if it has blocks.
    pub size_bytes: usize,
    /// The elements of the vector or, as in nccl-tests, of one block if it has blocks.
    pub count: usize,
    /// The elements' type, unless this is a barrier.
    pub datatype: Option<String>,
    /// The operator, if the collective takes one.
    pub op: Option<String>,
    /// The root, if the collective has one.
    pub root: Option<usize>,
    /// The number of timed calls.
    pub iters: usize,
    /// The mean time of a call, in microseconds.
    pub mean_us: f64,
    /// The median time of a call, in microseconds.
    pub median_us: f64,
    /// The 99th percentile. With fewer than 100 calls, this is the longest.
    pub p99_us: f64,
    /// The size divided by the mean time, in 10^9 bytes a second.
    pub algbw_gb_per_s: f64,
    /// `algbw_gb_per_s`, scaled to the bytes that one rank must send or receive.
    pub busbw_gb_per_s: f64,
    /// The wrong elements in all checked calls on all ranks.
    pub wrong: u64,
}

impl Row {
    pub(super) fn new(case: Case, ranks: usize, bytes: usize, us: Vec<f64>, wrong: u64) -> Self {
        let Case { collective, data_type, operator, root, .. } = case;
        let (iters, times) = (us.len(), Samples::new(us));
        let mean_us = times.mean();
        // A coarse clock can give a mean of zero, and JSON has no infinity.
        let algbw = if mean_us > 0.0 { bytes as f64 / mean_us / 1e3 } else { 0.0 };
        Self {
            size_bytes: bytes,
            count: bytes / unit_bytes(case, ranks),
            datatype: (collective != Collective::Barrier).then(|| data_type.to_string()),
            op: reduces(collective).then(|| operator.to_string()),
            root: collective.has_root().then_some(root),
            iters,
            mean_us,
            median_us: times.median(),
            p99_us: times.percentile(99),
            algbw_gb_per_s: algbw,
            busbw_gb_per_s: algbw * bus_factor(collective, ranks),
            wrong,
        }
    }
}

/// The vector's bytes for each unit of `count`.
pub(crate) fn unit_bytes(case: Case, ranks: usize) -> usize {
    case.data_type.size() * if case.collective.has_blocks() { ranks } else { 1 }
}

/// The factors in nccl-tests' `doc/PERFORMANCE.md`. That page has no scans, so they get the factor
/// of a reduce. Every collective with a block for each rank gets the factor of an allgather.
fn bus_factor(collective: Collective, ranks: usize) -> f64 {
    let others = (ranks - 1) as f64 / ranks as f64;
    match collective {
        Collective::Allreduce => 2.0 * others,
        _ if collective.has_blocks() => others,
        _ => 1.0,
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let root = self.root.map(|root| root.to_string());
        let [datatype, op, root] =
            [&self.datatype, &self.op, &root].map(|text| text.as_deref().unwrap_or("-"));
        write!(f, "{:12} {:11} {datatype:>9} {op:>7} {root:>5}", self.size_bytes, self.count)?;
        write!(f, " {:11.3} {:11.3} {:11.3}", self.mean_us, self.median_us, self.p99_us)?;
        write!(f, " {:8.2} {:8.2} {:7}", self.algbw_gb_per_s, self.busbw_gb_per_s, self.wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use allfold::{DataType, Operator};

    #[test]
    fn counts_and_bandwidths_are_those_of_nccl_tests() {
        for (collective, count, busbw) in [
            (Collective::Allreduce, 1000, 3.0),
            (Collective::ReduceScatter, 250, 1.5),
            (Collective::Allgather, 250, 1.5),
            (Collective::Gather, 250, 1.5),
            (Collective::Alltoallv, 250, 1.5),
            (Collective::Reduce, 1000, 2.0),
            (Collective::Broadcast, 1000, 2.0),
            (Collective::Scan, 1000, 2.0),
            (Collective::Exscan, 1000, 2.0),
        ] {
            let (data_type, operator) = (DataType::F64, Operator::Sum);
            let case = Case { collective, data_type, operator, root: 0, in_place: false };
            let row = Row::new(case, 4, 8000, vec![1.0, 9.0, 2.0], 0);
            let found = (row.count, row.algbw_gb_per_s, row.busbw_gb_per_s);
            assert_eq!(found, (count, 2.0, busbw), "{collective}");
        }
    }
}
