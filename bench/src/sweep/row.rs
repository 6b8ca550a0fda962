//! One size's results.

use crate::Columns;
use crate::statistics::Samples;
use crate::workload::{Case, reduces};
use allfold::{Algorithm, Collective};
use serde::{Deserialize, Serialize};
use std::fmt;

pub(super) const COLUMNS: &str = "\
#     size     count     type  redop root       time     median        p99   algbw   busbw wrong        min        max  algorithm
#      (B)                                      (us)       (us)       (us)  (GB/s)  (GB/s)             (us)       (us)";

/// What the ranks have measured for one size.
pub(super) struct Measured {
    /// For each call, the slowest rank's time.
    pub(super) slowest_us: Vec<f64>,
    pub(super) rank_mean_us: Vec<f64>,
    pub(super) algorithm: Option<Algorithm>,
    pub(super) wrong: u64,
}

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
    /// The shortest call. Files of the first release lack this field and those below.
    #[serde(default)]
    pub min_us: Option<f64>,
    /// The longest call.
    #[serde(default)]
    pub max_us: Option<f64>,
    /// Half the distance from the 10th to the 90th percentile, if there were at least five calls.
    #[serde(default)]
    pub noise_us: Option<f64>,
    /// The algorithm that ran.
    #[serde(default)]
    pub algorithm: Option<String>,
    /// Each rank's own mean time in the call, which includes its waits for other ranks.
    #[serde(default)]
    pub rank_mean_us: Vec<f64>,
}

impl Row {
    pub(super) fn new(case: Case, ranks: usize, bytes: usize, measured: Measured) -> Self {
        let Measured { slowest_us, rank_mean_us, algorithm, wrong } = measured;
        let Case { collective, data_type, operator, root, .. } = case;
        let (iters, times) = (slowest_us.len(), Samples::new(slowest_us));
        let [min_us, max_us] = times.range().map(Some);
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
            min_us,
            max_us,
            noise_us: times.noise(),
            algorithm: algorithm.map(|algorithm| algorithm.to_string()),
            rank_mean_us,
        }
    }

    /// The type and the operator, as far as the collective has them.
    pub fn case(&self) -> String {
        Vec::from_iter(self.datatype.iter().chain(&self.op).map(String::as_str)).join(" ")
    }
}

impl Columns for Row {
    const COLUMNS: &str = "size_bytes,count,datatype,op,root,iters,mean_us,median_us,p99_us,\
        algbw_gb_per_s,busbw_gb_per_s,wrong,min_us,max_us,noise_us,algorithm";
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
        let [datatype, op, root, algorithm] =
            [&self.datatype, &self.op, &root, &self.algorithm].map(|x| x.as_deref().unwrap_or("-"));
        let [min, max] = [self.min_us, self.max_us].map(|time| time.unwrap_or(f64::NAN));
        write!(f, "{:10} {:9} {datatype:>8} {op:>6} {root:>4}", self.size_bytes, self.count)?;
        write!(f, " {:10.3} {:10.3} {:10.3}", self.mean_us, self.median_us, self.p99_us)?;
        write!(f, " {:7.2} {:7.2} {:5}", self.algbw_gb_per_s, self.busbw_gb_per_s, self.wrong)?;
        write!(f, " {min:10.3} {max:10.3}  {algorithm}")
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
            let slowest_us = vec![2.0, 9.0, 1.0];
            let measured = Measured { slowest_us, rank_mean_us: vec![], algorithm: None, wrong: 0 };
            let row = Row::new(case, 4, 8000, measured);
            assert_eq!([row.min_us, row.max_us], [Some(1.0), Some(9.0)]);
            let found = (row.count, row.algbw_gb_per_s, row.busbw_gb_per_s);
            assert_eq!(found, (count, 2.0, busbw), "{collective}");
        }
    }
}
