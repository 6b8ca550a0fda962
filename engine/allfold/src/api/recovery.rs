//! Going on after a failure: agreeing with the other survivors, and connecting them anew.

use super::communicator::Communicator;
use crate::base::{Error, ErrorKind, Result, Roster, mix};
use crate::bootstrap::Connected;
use crate::exec::Stalled;
use crate::fault::{Participants, Session, Slot};
use crate::progress;
use allfold_transport::Rank;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The bounds of the sleep between two looks at the peers' boards, which is an eighth of the time waited.
/// Shorter sleeps would end a round sooner, and take CPU time from the peers that are late.
const SLEEPS: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(10));

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Agree = 1,
    Shrink,
    Regroup,
}

impl Communicator {
    /// Returns the bitwise AND of the `flags` of all ranks that are left, on a broken communicator too. Every
    /// rank that gets `Ok` gets the same value, whoever dies meanwhile. The flags of a rank that dies during the
    /// call may or may not count. A death is no error here.
    ///
    /// A call can succeed on some ranks and fail on others. This tells all whether a step counted.
    ///
    /// ```
    /// let outcomes = allfold::loopback(3, |comm| {
    ///     if comm.rank() == 0 {
    ///         return None;
    ///     }
    ///     let is_done = comm.barrier().is_ok();
    ///     Some(comm.agree(is_done.into()).unwrap())
    /// });
    /// assert_eq!(outcomes, [None, Some(0), Some(0)]);
    /// ```
    ///
    /// It fails as [`shrink`](Self::shrink) does.
    pub fn agree(&self, flags: u64) -> Result<u64> {
        Ok(self.decide(&self.reserve()?, &self.calls.shared.roster, Purpose::Agree, flags)?.0)
    }

    /// Makes a communicator of the ranks that are left, in their old order. All of them call this, whether this
    /// communicator is broken or not, and all get the same group, whoever dies meanwhile. [`gone`](Self::gone)
    /// on the new communicator says who is missing. A rank that dies late in the call may still be a member,
    /// and then breaks the new communicator like any other.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// allfold::loopback(4, |comm| {
    ///     if comm.rank() == 1 {
    ///         return;
    ///     }
    ///     assert!(comm.barrier().is_err());
    ///     let survivors = comm.shrink().unwrap();
    ///     assert_eq!(survivors.gone(), [1]);
    ///     assert_eq!(survivors.allreduce_scalar(comm.rank(), Sum), Ok(5));
    /// });
    /// ```
    ///
    /// A rank is gone if it has ended or dropped this communicator, or is *silent*: its host does not answer, or
    /// it has not come within the time-out. The others go on only if they outnumber the silent ranks. A rank that
    /// cannot go on, or was taken for silent, gets [`Excluded`](ErrorKind::Excluded).
    pub fn shrink(&self) -> Result<Self> {
        self.reconnect(&Vec::from_iter(0..self.size()), Purpose::Shrink)
    }

    /// Makes a communicator of `ranks`, in that order, for a runtime that decides itself who goes on. Only those
    /// ranks call this, all with the same list, whether this communicator is broken or not. If one of them is
    /// gone, the others fail with [`Died`](ErrorKind::Died), and can try another list.
    ///
    /// ```
    /// allfold::loopback(3, |comm| {
    ///     if comm.rank() != 1 {
    ///         let pair = comm.regroup(&[2, 0]).unwrap();
    ///         assert_eq!((pair.rank(), pair.gone()), (1 - comm.rank() / 2, &[1][..]));
    ///     }
    /// });
    /// ```
    pub fn regroup(&self, ranks: &[usize]) -> Result<Self> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        let problem = match (sorted.last(), sorted.windows(2).find(|pair| pair[0] == pair[1])) {
            (Some(last), _) if *last >= self.size() => {
                format!("the list has rank {last}, but there are {} ranks", self.size())
            }
            (_, Some(pair)) => format!("the list has rank {} twice", pair[0]),
            _ if !ranks.contains(&self.rank()) => "the list lacks the calling rank".to_owned(),
            _ => return self.reconnect(ranks, Purpose::Regroup),
        };
        Err(self.calls.refuse("regroup", problem))
    }

    /// If [`shrink`](Self::shrink) or [`regroup`](Self::regroup) made this communicator: the ranks of the old one
    /// that are not in it, in ascending order. Otherwise nothing.
    pub fn gone(&self) -> &[usize] {
        &self.gone
    }

    fn reserve(&self) -> Result<Slot<'_>> {
        // Fails inside an operator.
        self.calls.with_engine(|_| Ok(()))?;
        self.context.control.as_ref().map_err(Clone::clone)?.reserve(&self.calls.shared.roster)
    }

    /// Connects those of `ranks` that are left, and starts again until nobody is lost meanwhile.
    fn reconnect(&self, ranks: &[Rank], purpose: Purpose) -> Result<Self> {
        let (slot, roster) = (self.reserve()?, &self.calls.shared.roster);
        let all = roster.subset(ranks);
        let mut attempt: Option<(Vec<Rank>, u64, Result<Connected>)> = None;
        loop {
            let is_connected = matches!(attempt, Some((.., Ok(_))));
            let (are_connected, gone) = self.decide(&slot, &all, purpose, is_connected.into())?;
            if purpose == Purpose::Regroup && !gone.is_empty() {
                let gone = Vec::from_iter(gone.iter().map(|&index| ranks[index]));
                let message = format!("cannot regroup with {}: gone", roster.names(&gone));
                return Err(roster.blame(ErrorKind::Died, &gone, message));
            }
            let left = (0..ranks.len()).filter(|index| gone.binary_search(index).is_err());
            let left = Vec::from_iter(left.map(|index| ranks[index]));
            let group = roster.subset(&left);
            if let Some((_, id, connected)) = attempt.take().filter(|(tried, ..)| *tried == left) {
                let connected = connected.map_err(|error| self.renumber(&error))?;
                if are_connected == 0 {
                    let message = "another rank could not connect the new communicator";
                    return Err(roster.blame(ErrorKind::Resources, &[], message));
                }
                self.context.errors.recovered(&group);
                let mut new = Self::new(Arc::clone(&self.context), id, group, connected);
                let mut is_gone = vec![true; self.size()];
                left.iter().for_each(|&rank| is_gone[rank] = false);
                new.gone = (0..self.size()).filter(|&rank| is_gone[rank]).collect();
                return Ok(new);
            }
            let (id, connected) = self.in_session(&slot, &group, purpose, |mut session, key| {
                let mut exchange = |mine: &[u8]| session.allgather(mine);
                let connected = self.spawner.spawn(&self.context, &group, &mut exchange);
                session.close();
                Ok((key, connected.map_err(|error| group.connect_error(error))))
            })?;
            attempt = Some((left, id, connected));
        }
    }

    /// Returns the AND of the flags of `group`, and those of its ranks that are gone.
    fn decide(
        &self,
        slot: &Slot<'_>,
        group: &Roster,
        purpose: Purpose,
        flags: u64,
    ) -> Result<(u64, Vec<Rank>)> {
        // Peers may still wait for this rank in a call. They learn of an abort only once a call has failed here.
        if self.abort.reason().is_some() {
            let _ = self.barrier();
        }
        self.context.errors.death_in(&self.calls.shared.roster).inspect(|death| self.fail(death));
        let value = [flags, purpose as u64, !(purpose as u64)];
        let ([flags, ones, zeros], gone) =
            self.in_session(slot, group, purpose, |session, _| session.agree(value))?;
        if ones != !zeros {
            let message = "some ranks called agree, and others called shrink";
            return Err(group.blame(ErrorKind::Mismatch, &[], message));
        }
        Ok((flags, gone))
    }

    /// Runs `body` with the next session of `group`, and that session's key.
    fn in_session<T>(
        &self,
        slot: &Slot<'_>,
        group: &Roster,
        purpose: Purpose,
        body: impl FnOnce(Session<'_>, u64) -> Result<T>,
    ) -> Result<T> {
        let timeout = self.context.config.timeout.filter(|limit| !limit.is_zero());
        let participants = Participants {
            slot,
            roster: group,
            communicator: self.id,
            timeout: timeout.unwrap_or(Duration::MAX),
            wait: &|is_done| self.wait_until(is_done),
        };
        // Only a group's own ranks count its sessions.
        let first = mix(self.id, (purpose == Purpose::Regroup).into());
        let series = group.job_ranks().into_iter().fold(first, |key, rank| mix(key, rank as u64));
        let count = self.sessions.borrow().get(&series).copied().unwrap_or(0);
        let key = mix(series, count).max(1);
        let outcome = Session::open(participants, key).and_then(|session| {
            self.sessions.borrow_mut().insert(series, count + 1);
            body(session, key)
        });
        if let Some(error) = outcome.as_ref().err().filter(|it| it.kind() == ErrorKind::Excluded) {
            let error = self.renumber(error);
            self.fail(&error);
            return Err(error);
        }
        outcome
    }

    fn fail(&self, cause: &Error) {
        let _ = self.calls.with_engine::<()>(|engine| Err(engine.fail(cause.clone())));
    }

    /// The error of a group, with its culprits as this communicator numbers them.
    fn renumber(&self, error: &Error) -> Error {
        let roster = &self.calls.shared.roster;
        let culprits = error.culprits().iter().filter_map(|culprit| roster.find(culprit.job_rank));
        roster.blame(error.kind(), &Vec::from_iter(culprits), error)
    }

    /// Waits as a call does, so that started calls go on: a peer may need them before it comes.
    fn wait_until(&self, is_done: &mut dyn FnMut(Instant) -> bool) {
        let (shared, start) = (&self.calls.shared, Instant::now());
        let attempt = || {
            progress::advance_own(shared);
            let now = Instant::now();
            let recheck = ((now - start) / 8).clamp(SLEEPS.0, SLEEPS.1);
            let stalled = Stalled { has_more: false, recheck, ..Stalled::on(None) };
            Ok((!is_done(now)).then_some(stalled))
        };
        progress::until_complete(shared, |_| Duration::MAX, attempt).expect("no attempt fails");
    }
}
