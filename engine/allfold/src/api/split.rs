//! Making communicators from a communicator.

use super::communicator::Communicator;
use crate::base::{ErrorKind, MAX_COMMUNICATORS, Purpose, Result, Spec, mix};
use allfold_schedule::Collective;
use allfold_transport::Exchange;
use allfold_transport::support::agree_across_groups;
use bytemuck::Pod;
use std::io;
use std::sync::Arc;

/// The color of a rank that is in no group.
const NO_COLOR: i128 = -1;

impl Communicator {
    /// Makes a communicator of the ranks that give the same `color`, ordered by `key` and then by
    /// their rank here. It has its own order of calls, and may outlive this one. The key is an integer
    /// of any type, signed or not, whose value fits an `i128`.
    ///
    /// If any rank lacks the [resources](crate::ErrorKind::Resources), the split fails on all ranks
    /// and this communicator stays whole.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// let sums = allfold::loopback(5, |comm| {
    ///     let half = comm.split(comm.rank() % 2, 0).unwrap();
    ///     half.allreduce_scalar(comm.rank(), Sum).unwrap()
    /// });
    /// assert_eq!(sums, [6, 4, 6, 4, 6]);
    /// ```
    pub fn split(&self, color: usize, key: impl TryInto<i128>) -> Result<Self> {
        Ok(self.split_or_skip(Some(color), key)?.expect("a rank with a color is in a group"))
    }

    /// Like [`split`](Self::split), but a rank with no color is in no group, and sets up nothing:
    /// MPI's `MPI_UNDEFINED`. It still takes part, and the other ranks may call either method.
    ///
    /// ```
    /// let ranks = allfold::loopback(4, |comm| {
    ///     // All but rank 0, in reverse.
    ///     let color = (comm.rank() > 0).then_some(0);
    ///     let workers = comm.split_or_skip(color, -(comm.rank() as isize)).unwrap();
    ///     workers.map(|workers| workers.rank())
    /// });
    /// assert_eq!(ranks, [None, Some(2), Some(1), Some(0)]);
    /// ```
    pub fn split_or_skip(
        &self,
        color: Option<usize>,
        key: impl TryInto<i128>,
    ) -> Result<Option<Self>> {
        self.splits.set(self.splits.get() + 1);
        let id = mix(!self.id, self.splits.get()).max(1);
        // The split may have succeeded on other ranks, which must not wait for this one when they shrink.
        self.split_as(id, color, key.try_into().ok()).inspect_err(|_| self.context.post_drop(id))
    }

    fn split_as(&self, id: u64, color: Option<usize>, key: Option<i128>) -> Result<Option<Self>> {
        let key = key.ok_or_else(|| self.calls.reject("split", "the key does not fit an i128"))?;
        let color = color.map_or(NO_COLOR, |color| color as i128);
        // Each of this rank's communicators holds the context.
        let is_full = color != NO_COLOR && Arc::strong_count(&self.context) >= MAX_COMMUNICATORS;
        let all = self.gather_all(Purpose::Split, &[[color, key, is_full.into()]])?;
        let roster = &self.calls.shared.roster;
        if let Some(rank) = all.iter().position(|&[_, _, is_full]| is_full != 0) {
            let what =
                format!("holds {MAX_COMMUNICATORS} communicators, which is the limit; drop some");
            return Err(roster.fault(ErrorKind::Resources, rank, what));
        }
        let is_member = |&rank: &usize| color != NO_COLOR && all[rank][0] == color;
        let mut members = Vec::from_iter((0..self.size()).filter(is_member));
        members.sort_unstable_by_key(|&member| (all[member][1], member));
        let connect = |exchange: &mut dyn Exchange| {
            let group = (color != NO_COLOR).then(|| roster.subset(&members));
            let connect = |group| Ok((self.spawner.spawn(&self.context, &group, exchange)?, group));
            group.map(connect).transpose()
        };
        let group = agree_across_groups(&mut self.exchange(Purpose::Split), &members, connect);
        let group = group.map_err(|error| roster.connect_error(error))?;
        Ok(group
            .map(|(connected, group)| Self::new(Arc::clone(&self.context), id, group, connected)))
    }

    /// Makes a communicator of the same ranks, whose calls do not mix with this one's: for a library
    /// or another thread. It fails as [`split`](Self::split) does.
    pub fn duplicate(&self) -> Result<Self> {
        self.split(0, 0)
    }

    fn gather_all<T: Pod>(&self, purpose: Purpose, mine: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); mine.len() * self.size()];
        let spec = Spec { purpose, ..Spec::of(Collective::Allgather) };
        self.run_transfer(spec, mine, &mut all)?;
        Ok(all)
    }

    /// An exchange over this communicator. Each allgather is two calls: the lengths, then the bytes.
    pub(super) fn exchange(&self, purpose: Purpose) -> impl Exchange {
        move |mine: &[u8]| {
            let lens = self.gather_all(purpose, &[mine.len()]).map_err(io::Error::other)?;
            let longest = lens.iter().copied().max().unwrap_or(0);
            let mut padded = mine.to_vec();
            padded.resize(longest, 0);
            let all = self.gather_all(purpose, &padded).map_err(io::Error::other)?;
            let part = |(rank, &len): (usize, &usize)| all[rank * longest..][..len].to_vec();
            Ok(lens.iter().enumerate().map(part).collect())
        }
    }
}
