//! The mapping between the ranks of a group and their ranks in the job.

use allfold_transport::Rank;

/// The job's ranks that make up a group. Most groups are evenly spaced, and take no memory for each rank.
#[derive(Clone, Debug, Default)]
pub struct Members {
    first: Rank,
    stride: usize,
    pub(super) size: usize,
    /// Each member's rank in the job, if the members are not evenly spaced.
    list: Option<Box<[Rank]>>,
}

impl Members {
    /// `job_ranks` is not empty.
    pub fn new(job_ranks: &[Rank]) -> Self {
        let (first, size) = (job_ranks[0], job_ranks.len());
        let stride = job_ranks.get(1).map_or(1, |second| second.saturating_sub(first));
        let is_even = job_ranks.windows(2).all(|pair| pair[0] + stride == pair[1]);
        Self { first, stride, size, list: (!is_even).then(|| job_ranks.into()) }
    }

    /// The job's rank that is `distance` ranks after the member `job_rank`, round the end of the group.
    pub(super) fn after(&self, job_rank: Rank, distance: usize) -> Rank {
        self.job_rank((self.rank(job_rank).expect("it is a member") + distance) % self.size)
    }

    /// The rank in the job of the member `rank`.
    #[inline]
    pub fn job_rank(&self, rank: Rank) -> Rank {
        self.list.as_ref().map_or(self.first + rank * self.stride, |list| list[rank])
    }

    /// The rank in the group of `job_rank`, if that is a member.
    #[inline]
    pub fn rank(&self, job_rank: Rank) -> Option<Rank> {
        let rank = match &self.list {
            Some(list) => list.iter().position(|&member| member == job_rank)?,
            None => job_rank.checked_sub(self.first)?.checked_div(self.stride)?,
        };
        (rank < self.size && self.job_rank(rank) == job_rank).then_some(rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_map_both_ways_and_evenly_spaced_ones_need_no_list() {
        let groups: [(&[Rank], _); 5] = [
            (&[3], true),
            (&[2, 5, 8], true),
            (&[2, 5, 9], false),
            (&[4, 0, 2], false),
            (&[1, 0], false),
        ];
        for (job_ranks, is_strided) in groups {
            let members = Members::new(job_ranks);
            assert_eq!(members.list.is_none(), is_strided);
            for job_rank in 0..12 {
                assert_eq!(members.rank(job_rank), job_ranks.iter().position(|&r| r == job_rank));
            }
        }
    }
}
