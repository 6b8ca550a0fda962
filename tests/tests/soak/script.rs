//! The calls and splits of a job, which all its ranks draw from one seed, and what may come of them.

use crate::gauge::{Gauge, Phase};
use crate::job::{Cue, Job, Transport};
use allfold::ErrorKind::{Died, Left};
use allfold::op::Sum;
use allfold::{Call, Collective, Communicator, Error, InPlace, Operator, Result, f16};
use allfold_tests::reference::{BuiltIn, Listed};
use allfold_tests::{Case, Choice, REDUCTIONS, choices};
use fastrand::Rng;

/// The kinds of call in a job: more than a communicator keeps plans for.
const KINDS: u64 = 96;

/// A kind of call is made up to so many times in a row.
const LONGEST_BURST: u64 = 64;

/// One burst in so many comes after a split, and one in so many has a request under way beside it.
const SPLIT_ODDS: u32 = 100;
const OVERLAP_ODDS: u32 = 8;

/// One burst in so many is a single call with a vector of several uncapped pieces.
const HUGE_ODDS: u32 = 1000;

/// No piece of a job on `transport` is longer than this.
fn longest_piece(transport: Transport) -> usize {
    match transport {
        Transport::Shm => 256 << 10,
        Transport::Both | Transport::Ofi => 2 << 20,
    }
}

/// A communicator, and the rank in the job of each of its ranks.
struct Group {
    comm: Communicator,
    members: Vec<usize>,
}

struct Script<'a> {
    job: &'a Job,
    gauge: &'a Gauge,
}

/// Returns after `finish`, or with the error that names the victim. Calls `cue` once it is due.
pub(crate) fn play(
    world: Communicator,
    job: &Job,
    gauge: &Gauge,
    cue: &mut dyn FnMut(),
) -> Result<()> {
    let (script, mut dice) = (Script { job, gauge }, Rng::with_seed(job.seed));
    let world = Group { members: (0..world.size()).collect(), comm: world };
    let twin = script.judge(&world, gauge.during(Phase::Split, || world.comm.duplicate()))?;
    let twin = Group { comm: twin, members: world.members.clone() };
    let mut part = script.split(&world, &mut dice)?;
    let mut calls = 0;
    loop {
        if calls >= job.calls {
            let Some(kill) = job.kill else { break };
            cue();
            while kill.cue == Cue::Splits {
                part = script.split(&world, &mut dice)?;
            }
        }
        if dice.u32(..SPLIT_ODDS) == 0 {
            part = script.split(&world, &mut dice)?;
        }
        let burst = Burst::draw(job, &mut dice);
        calls += burst.calls;
        let beside = (dice.u32(..OVERLAP_ODDS) == 0).then(|| {
            let vector = vec![calls + twin.comm.rank() as u64; dice.usize(..200)];
            twin.comm.start(Call::allreduce(InPlace, vector, Sum))
        });
        let outcome = match (dice.u32(..3), &part) {
            (0, None) => Ok(()),
            (0, Some(part)) => script.judge(part, burst.make(&part.comm, gauge)),
            _ => script.judge(&world, burst.make(&world.comm, gauge)),
        };
        if let Some(request) = beside {
            let sums = script.judge(&twin, gauge.during(Phase::Call, || request.wait()))?.output;
            let expected: u64 = (0..twin.comm.size() as u64).map(|rank| calls + rank).sum();
            assert!(sums.iter().all(|&sum| sum == expected), "{sums:?} are not {expected}");
            count_call(&twin.comm, gauge, false);
        }
        match outcome {
            // It goes on until it learns of the death for itself.
            Err(error) if error.kind() == Left => part = None,
            outcome => outcome?,
        }
    }
    gauge.during(Phase::Call, || world.comm.finish()).inspect_err(|x| panic!("in finish: {x:?}"))
}

impl Script<'_> {
    /// In two groups, in any order, with now and then a rank in neither.
    fn split(&self, world: &Group, dice: &mut Rng) -> Result<Option<Group>> {
        let wish = |_| ((dice.u32(..8) > 0).then(|| dice.usize(..3) / 2), dice.i8(..));
        let wishes = Vec::from_iter(world.members.iter().map(wish));
        let (color, key) = wishes[world.comm.rank()];
        let comm = self.gauge.during(Phase::Split, || world.comm.split_or_skip(color, key));
        let comm = self.judge(world, comm)?;
        let mut members = world.members.clone();
        members.retain(|&member| color.is_some() && wishes[member].0 == color);
        members.sort_by_key(|&member| wishes[member].1);
        let place = members.iter().position(|&member| member == world.comm.rank());
        let place = place.map(|rank| (rank, members.len()));
        assert_eq!(comm.as_ref().map(|comm| (comm.rank(), comm.size())), place);
        if world.comm.rank() == 0 {
            self.gauge.count_split();
        }
        Ok(comm.map(|comm| Group { comm, members }))
    }

    /// A group that holds the victim may report only its death. Another may report only that a member
    /// has left, as each does once it knows of the death.
    fn judge<T>(&self, group: &Group, result: Result<T>) -> Result<T> {
        let is_right = |error: &Error| {
            let (Some(kill), [culprit]) = (self.job.kill, error.culprits()) else { return false };
            let fits = match group.members.contains(&kill.victim) {
                true => error.kind() == Died && culprit.job_rank == kill.victim,
                false => error.kind() == Left && culprit.rank != group.comm.rank(),
            };
            fits && group.members[culprit.rank] == culprit.job_rank
        };
        result.inspect_err(|error| {
            let (Group { comm, members }, culprits) = (group, error.culprits());
            assert!(is_right(error), "{comm:?} of {members:?} blames {culprits:?}: {error:?}");
        })
    }
}

/// Calls of one kind, with new inputs each time.
struct Burst {
    kind: u64,
    calls: u64,
    seed: u64,
    is_huge: bool,
    piece_bytes: usize,
}

impl Burst {
    fn draw(job: &Job, dice: &mut Rng) -> Self {
        let is_huge = dice.u32(..HUGE_ODDS) == 0 && job.piece_bytes.is_none();
        Self {
            kind: job.seed ^ dice.u64(..KINDS),
            calls: if is_huge { 1 } else { dice.u64(1..=LONGEST_BURST) },
            seed: dice.u64(..),
            is_huge,
            piece_bytes: job.piece_bytes.unwrap_or(longest_piece(job.transport)),
        }
    }

    fn make(&self, comm: &Communicator, gauge: &Gauge) -> Result<()> {
        let mut kind = Rng::with_seed(self.kind);
        match kind.u32(..4) {
            0 => self.make_with::<i32>(comm, gauge, kind),
            1 => self.make_with::<f16>(comm, gauge, kind),
            _ => self.make_with::<f64>(comm, gauge, kind),
        }
    }

    fn make_with<T: BuiltIn>(&self, comm: &Communicator, gauge: &Gauge, kind: Rng) -> Result<()> {
        let (mut case, operator) = self.case(comm.size(), size_of::<T>(), T::OPERATORS, kind);
        let is_long = case.len(comm.size()) * size_of::<T>() > self.piece_bytes;
        let mut dice = Rng::with_seed(self.seed);
        for _ in 0..self.calls {
            (case.seed, case.in_place) = (dice.u64(..), dice.u64(..));
            case.started = dice.u64(..) & dice.u64(..);
            let mut buffers = case.prepare::<T>(comm);
            let outcome = gauge.during(Phase::Call, || case.call(comm, &mut buffers, &operator));
            case.verify(comm, &mut buffers, &outcome, &Listed(&[operator]));
            outcome?;
            count_call(comm, gauge, is_long);
        }
        Ok(())
    }

    fn case(
        &self,
        size: usize,
        element_bytes: usize,
        operators: &[Operator],
        mut kind: Rng,
    ) -> (Case, Operator) {
        let collective = kind.choice(REDUCTIONS).unwrap();
        let len = match kind.u32(..100) {
            _ if self.is_huge => self.piece_bytes / element_bytes + kind.usize(1..50_000),
            0..2 => kind.usize(100..700),
            2..12 => kind.usize(8..100),
            _ => kind.usize(..8),
        };
        let count = if collective.has_blocks() { len.div_ceil(size) } else { len };
        let mut case = Case { root: kind.usize(..size), ..Case::new(collective, count) };
        case.choice =
            if kind.bool() { Choice::AUTO } else { kind.choice(choices(collective)).unwrap() };
        if collective == Collective::ReduceScatter && kind.bool() {
            case.uneven = Some((0..size).map(|_| kind.usize(..=2 * count)).collect());
        }
        (case, *kind.choice(operators).unwrap())
    }
}

/// A call counts once, and only if it has more than one rank.
fn count_call(comm: &Communicator, gauge: &Gauge, is_long: bool) {
    if comm.rank() == 0 && comm.size() > 1 {
        gauge.count_call(is_long);
    }
}
