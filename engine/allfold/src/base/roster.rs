//! Who is in a communicator, and how errors name them.

use super::error::{Culprit, Error, ErrorKind, Notice};
use allfold_transport::{ConnectError, Rank};
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

/// An error names at most this many ranks, and counts the rest.
const NAMED_RANKS: usize = 8;

#[derive(Clone, Debug)]
struct Member {
    job_rank: Rank,
    host: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Roster {
    /// This rank.
    pub(crate) rank: Rank,
    members: Arc<[Member]>,
    /// Whether the members have different hosts.
    spans_hosts: bool,
    /// See [`Group::start_up_address`](allfold_transport::Group::start_up_address).
    pub(crate) start_up_address: Option<SocketAddr>,
}

impl Roster {
    /// A whole job, with each rank's host where it is known.
    pub(crate) fn of_job(rank: Rank, hosts: impl IntoIterator<Item = Option<Arc<str>>>) -> Self {
        let members =
            hosts.into_iter().enumerate().map(|(job_rank, host)| Member { job_rank, host });
        Self::new(rank, members.collect())
    }

    fn new(rank: Rank, members: Arc<[Member]>) -> Self {
        let spans_hosts = members.windows(2).any(|pair| pair[0].host != pair[1].host);
        Self { rank, members, spans_hosts, start_up_address: None }
    }

    /// A job whose hosts are not known yet.
    pub(crate) fn without_hosts(rank: Rank, size: usize) -> Self {
        Self::of_job(rank, std::iter::repeat_n(None, size))
    }

    /// The group of `ranks`, in that order. This rank is one of them.
    pub(crate) fn subset(&self, ranks: &[Rank]) -> Self {
        let rank = ranks.iter().take_while(|&&rank| rank != self.rank).count();
        Self::new(rank, ranks.iter().map(|&rank| self.members[rank].clone()).collect())
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.rank).chain(self.rank + 1..self.size())
    }

    pub(crate) fn host(&self, rank: Rank) -> Option<&str> {
        self.members[rank].host.as_deref()
    }

    pub(crate) fn job_ranks(&self) -> Vec<Rank> {
        self.members.iter().map(|member| member.job_rank).collect()
    }

    /// The rank in this communicator of the job's rank `job_rank`, if that is a member.
    pub(crate) fn find(&self, job_rank: Rank) -> Option<Rank> {
        let is_it = |member: &Member| member.job_rank == job_rank;
        // The largest communicators are mostly the job and its duplicates, which need no search.
        let same = self.members.get(job_rank).is_some_and(is_it).then_some(job_rank);
        same.or_else(|| self.members.iter().position(is_it))
    }

    /// `rank 3`, with its rank in the job and its host where they tell the reader something.
    pub(crate) fn name(&self, rank: Rank) -> String {
        let Member { job_rank, host } = &self.members[rank];
        match (*job_rank != rank, host.as_ref().filter(|_| self.spans_hosts)) {
            (false, None) => format!("rank {rank}"),
            (false, Some(host)) => format!("rank {rank} (on {host})"),
            (true, None) => format!("rank {rank} (rank {job_rank} of the job)"),
            (true, Some(host)) => format!("rank {rank} (rank {job_rank} of the job, on {host})"),
        }
    }

    pub(crate) fn names(&self, ranks: &[Rank]) -> String {
        let named: Vec<_> = ranks.iter().take(NAMED_RANKS).map(|&rank| self.name(rank)).collect();
        match ranks.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }

    pub(crate) fn blame(&self, kind: ErrorKind, ranks: &[Rank], message: impl Display) -> Error {
        let culprit = |&rank: &Rank| {
            let Member { job_rank, host } = self.members.get(rank)?;
            Some(Culprit { rank, job_rank: *job_rank, host: host.as_deref().map(str::to_owned) })
        };
        Error::new(kind, ranks.iter().filter_map(culprit).collect(), message)
    }

    /// The error that `rank` did `what`.
    #[cold]
    pub(crate) fn fault(&self, kind: ErrorKind, rank: Rank, what: impl Display) -> Error {
        self.blame(kind, &[rank], format_args!("{} {what}", self.name(rank)))
    }

    /// The error that this rank did `what`.
    #[cold]
    pub(crate) fn own_fault(&self, kind: ErrorKind, what: impl Display) -> Error {
        self.fault(kind, self.rank, what)
    }

    pub(crate) fn bad_arguments(&self, call: impl Display, problem: impl Display) -> Error {
        let what = format!("passed bad arguments to {call}: {problem}");
        self.own_fault(ErrorKind::InvalidArgument, what)
    }

    /// The error that a peer has reported.
    pub(crate) fn error(&self, notice: Notice) -> Error {
        self.blame(notice.kind, &notice.ranks, notice.message)
    }

    /// The error that connecting this group ended in.
    pub(crate) fn connect_error(&self, error: ConnectError) -> Error {
        match error {
            ConnectError::Refused { rank, reason } if rank < self.size() => {
                self.fault(ErrorKind::Resources, rank, reason)
            }
            ConnectError::Disagreement { ranks, settings }
                if ranks.iter().all(|&rank| rank < self.size()) =>
            {
                let [a, b] = [0, 1].map(|x| format!("{} has {}", self.name(ranks[x]), settings[x]));
                let message = format!("ranks must agree on their transport, but {a}, and {b}");
                self.blame(ErrorKind::InvalidSetting, &ranks, message)
            }
            ConnectError::Exchange(error) => error.downcast().unwrap_or_else(|error| {
                Error::local(
                    ErrorKind::Startup,
                    format_args!("the start-up exchange failed: {error}"),
                )
            }),
            error => Error::local(ErrorKind::Startup, error),
        }
    }
}
