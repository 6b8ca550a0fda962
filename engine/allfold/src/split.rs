//! Making communicators from a communicator.

use crate::signature::Purpose;
use crate::task::Spec;
use crate::{Collective, Communicator, Result};
use bytemuck::Pod;
use std::io;
use std::sync::Arc;

/// What a rank gives in place of a length, once it has nothing more to exchange.
const CONNECTED: usize = usize::MAX;

impl Communicator {
    /// Makes a communicator of the ranks that give the same `color`, ordered by `key` and then by
    /// their rank here. It has its own order of calls, and may outlive this one.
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
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let wishes = self.gather(&[[color, key]])?;
        let mut members: Vec<_> = (0..self.size()).filter(|&x| wishes[x][0] == color).collect();
        members.sort_by_key(|&member| wishes[member][1]);
        let roster = self.shared.roster.subset(&members);

        // The groups connect side by side, over allgathers that all of them take part in.
        let mut exchange = |mine: &[u8]| -> io::Result<Vec<Vec<u8>>> {
            let all = self.gather_bytes(Some(mine)).map_err(io::Error::other)?.unwrap_or_default();
            Ok(members.iter().map(|&member| all[member].clone()).collect())
        };
        let connected = self.spawner.spawn(&self.context, &roster, &mut exchange);
        while self.gather_bytes(None)?.is_some() {}

        let connected = connected.map_err(|error| {
            use allfold_transport::ConnectError::Refused;
            self.shared.roster.connect_error(match error {
                Refused { rank, reason } => Refused { rank: members[rank], reason },
                error => error,
            })
        });
        let notice = connected.as_ref().err().map(|error| error.notice().encode(usize::MAX));
        let notices = self.gather_bytes(notice.as_deref())?.unwrap_or_default();
        match notices.iter().find_map(|notice| crate::error::Notice::decode(notice)) {
            Some(first) => Err(self.shared.roster.error(first)),
            None => Ok(Self::new(Arc::clone(&self.context), roster, connected?)),
        }
    }

    /// Makes a communicator of the same ranks, whose calls do not mix with this one's: for a library
    /// or another thread. It fails as [`split`](Self::split) does.
    pub fn duplicate(&self) -> Result<Self> {
        self.split(0, 0)
    }

    fn gather<T: Pod>(&self, mine: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); mine.len() * self.size()];
        let spec = Spec { purpose: Purpose::Split, ..Spec::of(Collective::Allgather) };
        self.convey(spec, mine, &mut all)?;
        Ok(all)
    }

    /// Every rank's bytes, of any length; `None` if no rank has any to give.
    fn gather_bytes(&self, mine: Option<&[u8]>) -> Result<Option<Vec<Vec<u8>>>> {
        let lens = self.gather(&[mine.map_or(CONNECTED, <[u8]>::len)])?;
        let Some(&longest) = lens.iter().filter(|&&len| len != CONNECTED).max() else {
            return Ok(None);
        };
        let mut padded = mine.unwrap_or_default().to_vec();
        padded.resize(longest, 0);
        let all = self.gather(&padded)?;
        let part = |(rank, &len): (usize, &usize)| match len {
            CONNECTED => Vec::new(),
            len => all[rank * longest..][..len].to_vec(),
        };
        Ok(Some(lens.iter().enumerate().map(part).collect()))
    }
}
