//! One floor's results.

use super::Goal;
use crate::Columns;
use crate::statistics::Samples;
use serde::{Deserialize, Serialize};
use std::fmt;

pub(super) const COLUMNS: &str = "\
#    size          floor       floor     allfold   ratio      q1      q3    goal   wrong
#     (B)                       (us)        (us)";

/// Allreduce compared with one floor. It prints as a line of the table, and a note on the variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The bytes of the vector.
    pub size_bytes: usize,
    /// `line-exchange` or `copy-and-add`.
    pub floor: String,
    /// The floor's fastest variant, in words that may change.
    pub variant: String,
    /// The calls in a block.
    pub block_iters: usize,
    /// The median, over the floor's blocks, of the microseconds for a call.
    pub floor_us: f64,
    /// The median, over allfold's blocks, of the microseconds for a call.
    pub allfold_us: f64,
    /// The median, over the pairs of blocks, of allfold's time divided by the floor's.
    pub ratio: f64,
    /// The lower quartile of the pairs' ratios.
    pub ratio_q1: f64,
    /// The upper quartile of the pairs' ratios.
    pub ratio_q3: f64,
    /// The ratio that allfold aims to stay within.
    pub goal: f64,
    /// The wrong elements in all calls of the floor and of allfold, on both ranks.
    pub wrong: u64,
}

impl Row {
    /// Each pair is the floor's time, then allfold's.
    pub(super) fn new(
        goal: Goal,
        variant: String,
        block_iters: usize,
        pairs: &[[f64; 2]],
        wrong: u64,
    ) -> Self {
        let [floor_us, allfold_us] =
            [0, 1].map(|side| Samples::new(pairs.iter().map(|pair| pair[side])).median());
        let ratios = Samples::new(pairs.iter().map(|[floor, allfold]| allfold / floor));
        Self {
            size_bytes: goal.size_bytes,
            floor: goal.floor.to_owned(),
            variant,
            block_iters,
            floor_us,
            allfold_us,
            ratio: ratios.median(),
            ratio_q1: ratios.percentile(25),
            ratio_q3: ratios.percentile(75),
            goal: goal.ratio,
            wrong,
        }
    }
}

impl Columns for Row {
    const COLUMNS: &str = "size_bytes,floor,variant,block_iters,floor_us,allfold_us,ratio,ratio_q1,\
        ratio_q3,goal,wrong";
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9} {:>14}", self.size_bytes, self.floor)?;
        write!(f, " {:11.3} {:11.3}", self.floor_us, self.allfold_us)?;
        for ratio in [self.ratio, self.ratio_q1, self.ratio_q3, self.goal] {
            write!(f, " {ratio:7.2}")?;
        }
        writeln!(f, " {:7}", self.wrong)?;
        write!(f, "#           fastest floor: {}; {} calls a block", self.variant, self.block_iters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_taken_within_each_pair() {
        let goal = Goal { floor: "any", size_bytes: 8, ratio: 1.5 };
        let row = Row::new(goal, String::new(), 1, &[[1.0, 2.0], [2.0, 8.0], [8.0, 12.0]], 0);
        assert_eq!([row.floor_us, row.allfold_us], [2.0, 8.0]);
        assert_eq!([row.ratio_q1, row.ratio, row.ratio_q3], [1.5, 2.0, 4.0]);
    }
}
