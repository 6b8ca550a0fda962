//! What the survivors of a kill do, and the check that they all decide alike.

use crate::job::{Job, Trigger};
use crate::protocol::{Decision, Report};
use crate::script::{self, Group};
use crate::status::{Phase, Status};
use allfold::Communicator;
use fastrand::Rng;

/// The flag that says that a rank's calls have succeeded. Each rank also clears a flag of its own.
const SUCCEEDED: u64 = 1 << 63;

/// Shrinks, makes calls and agrees, again and again while a victim is a member. Returns the last communicator.
pub(crate) fn run(
    mut group: Group,
    job: &Job,
    status: &Status,
    report: &dyn Fn(Report),
) -> Communicator {
    let (me, mut rng) = (group.comm.rank(), Rng::with_seed(!job.seed));
    let mut second_kill = job.second_kill;
    // Returns the second victim, if its trigger is `trigger` and is reached for the first time.
    let mut reach = |trigger| {
        let victim = second_kill.take_if(|kill| kill.trigger == trigger)?.victim;
        if victim == me {
            report(Report::Trigger);
        }
        Some(victim)
    };
    reach(Trigger::Shrink);
    loop {
        let comm = status.during(Phase::Shrink, || group.comm.shrink()).unwrap();
        let mut members = group.members.clone();
        for &gone in comm.gone().iter().rev() {
            assert!(
                job.is_victim(members.remove(gone)),
                "rank {gone} of {:?} lives",
                group.members
            );
        }
        assert_eq!((members[comm.rank()], members.len()), (me, comm.size()));
        report(Report::Decided(Decision::Members(members.clone())));
        group = Group { comm, members };

        let has_succeeded = script::burst(&group, job, status, &mut rng).is_ok();
        let mine = !(1 << me | if has_succeeded { 0 } else { SUCCEEDED });
        let agree = || {
            let flags = status.during(Phase::Agree, || group.comm.agree(mine)).unwrap();
            report(Report::Decided(Decision::Flags(flags)));
            let is_counted = |&rank: &usize| flags >> rank & 1 == 0 || job.is_victim(rank);
            assert!(flags & !mine == 0 && group.members.iter().all(is_counted), "flags {flags:x}");
            flags
        };
        if let Some(victim) = reach(Trigger::Agreements) {
            while agree() >> victim & 1 == 0 {}
        }
        let flags = agree();
        if !group.members.iter().any(|&rank| job.is_victim(rank)) {
            assert!(flags & SUCCEEDED != 0, "a call has failed after the last death");
            return group.comm;
        }
    }
}

/// The decisions of one job. Those of a rank that is killed later count too.
pub(crate) struct Decisions {
    series: Vec<Decision>,
    /// How many each rank has reported.
    counts: Vec<usize>,
}

impl Decisions {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { series: Vec::new(), counts: vec![0; ranks] }
    }

    pub(crate) fn add(&mut self, rank: usize, decision: Decision) -> Result<(), String> {
        self.counts[rank] += 1;
        match self.series.get(self.counts[rank] - 1) {
            None => self.series.push(decision),
            Some(first) if *first == decision => {}
            Some(first) => {
                return Err(format!("rank {rank} decided {decision:?}, another {first:?}"));
            }
        }
        Ok(())
    }
}
