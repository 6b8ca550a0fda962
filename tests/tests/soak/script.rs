//! The calls and splits of a job, which all ranks generate from one seed, and the checks of their
//! outcomes.

use crate::exchanges;
use crate::job::{Job, Transport, Trigger};
use crate::status::{Phase, Status};
use allfold::ErrorKind::{Died, Left};
use allfold::op::Sum;
use allfold::{Call, Collective, Communicator, Error, InPlace, Operator, Result, f16};
use allfold_harness::reference::{BuiltIn, Listed};
use allfold_harness::{Case, Choice, REDUCTIONS, choices};
use allfold_shm::Geometry;
use fastrand::Rng;

/// The kinds of call in a job: more than a communicator keeps plans for.
const KINDS: u64 = 96;

/// The most calls of one kind in a row.
const LONGEST_BURST: u64 = 64;

/// One burst in `SPLIT_ODDS` follows a split. One in `OVERLAP_ODDS` overlaps with a request on
/// another communicator.
const SPLIT_ODDS: u32 = 100;
const OVERLAP_ODDS: u32 = 8;

/// One burst in this many is a single call with a vector of several full-length pieces.
const HUGE_ODDS: u32 = 1000;

/// One burst in this many has sends and receives, and the collectives that move blocks, instead of a reduction.
const EXCHANGE_ODDS: u32 = 4;

/// No piece of `job` is longer than this.
fn longest_piece(job: &Job) -> usize {
    match job.transport {
        Transport::Shm => Geometry::tuned(job.workers.len()).round_bytes(),
        Transport::Both | Transport::Ofi => 2 << 20,
    }
}

/// A communicator, and the rank in the job of each of its ranks.
pub(crate) struct Group {
    pub(crate) comm: Communicator,
    pub(crate) members: Vec<usize>,
}

struct Script<'a> {
    job: &'a Job,
    status: &'a Status,
}

/// Returns after the calls, or with the error that names the victim. Calls `trigger` when the victim
/// is to be killed.
pub(crate) fn run(
    world: &Group,
    job: &Job,
    status: &Status,
    trigger: &mut dyn FnMut(),
) -> Result<()> {
    let (script, mut rng) = (Script { job, status }, Rng::with_seed(job.seed));
    let duplicate =
        script.check_error(world, status.during(Phase::Split, || world.comm.duplicate()))?;
    let duplicate = Group { comm: duplicate, members: world.members.clone() };
    let mut part = script.split(world, &mut rng)?;
    let mut calls = 0;
    loop {
        if calls >= job.calls {
            let Some(kill) = job.kill else { break };
            trigger();
            if kill.trigger == Trigger::Splits {
                loop {
                    script.split(world, &mut rng)?;
                }
            }
        }
        if rng.u32(..SPLIT_ODDS) == 0 {
            part = script.split(world, &mut rng)?;
        }
        let burst = Burst::draw(job, &mut rng);
        calls += burst.calls;
        let overlapping = (rng.u32(..OVERLAP_ODDS) == 0).then(|| {
            let vector = vec![calls + duplicate.comm.rank() as u64; rng.usize(..200)];
            duplicate.comm.start(Call::allreduce(InPlace, vector, Sum))
        });
        let outcome = match (rng.u32(..3), &part) {
            (0, None) => Ok(()),
            (0, Some(part)) => script.check_error(part, burst.make(&part.comm, status)),
            _ => script.check_error(world, burst.make(&world.comm, status)),
        };
        if let Some(request) = overlapping {
            let sums = script
                .check_error(&duplicate, status.during(Phase::Call, || request.wait()))?
                .output;
            let expected: u64 = (0..duplicate.comm.size() as u64).map(|rank| calls + rank).sum();
            assert!(sums.iter().all(|&sum| sum == expected), "{sums:?} are not {expected}");
            count_call(&duplicate.comm, status, false);
        }
        match outcome {
            // The rank continues until it detects the death itself.
            Err(error) if error.kind() == Left => part = None,
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Makes one burst of calls on the survivors of a shrink.
pub(crate) fn burst(group: &Group, job: &Job, status: &Status, rng: &mut Rng) -> Result<()> {
    let burst = Burst { is_huge: false, ..Burst::draw(job, rng) };
    Script { job, status }.check_error(group, burst.make(&group.comm, status))
}

impl Script<'_> {
    /// Splits into two groups, in any order. Now and then a rank is in neither.
    fn split(&self, world: &Group, rng: &mut Rng) -> Result<Option<Group>> {
        let choice = |_| ((rng.u32(..8) > 0).then(|| rng.usize(..3) / 2), rng.i8(..));
        let split_args = Vec::from_iter(world.members.iter().map(choice));
        let (color, key) = split_args[world.comm.rank()];
        let comm = self.status.during(Phase::Split, || world.comm.split_or_skip(color, key));
        let comm = self.check_error(world, comm)?;
        let mut members = world.members.clone();
        members.retain(|&member| color.is_some() && split_args[member].0 == color);
        members.sort_by_key(|&member| split_args[member].1);
        let expected = members.iter().position(|&member| member == world.comm.rank());
        let expected = expected.map(|rank| (rank, members.len()));
        assert_eq!(comm.as_ref().map(|comm| (comm.rank(), comm.size())), expected);
        if world.comm.rank() == 0 {
            self.status.count_split();
        }
        Ok(comm.map(|comm| Group { comm, members }))
    }

    /// Checks an error. A group that contains the first victim may report only the victims' deaths. Any
    /// other group may also report that a member has left, as each rank does once it knows of a death.
    fn check_error<T>(&self, group: &Group, result: Result<T>) -> Result<T> {
        let is_right = |error: &Error| {
            let (Some(kill), culprits @ [_, ..]) = (self.job.kill, error.culprits()) else {
                return false;
            };
            culprits.iter().all(|culprit| {
                let fits = match error.kind() {
                    Died => self.job.is_victim(culprit.job_rank),
                    Left => {
                        !group.members.contains(&kill.victim) && culprit.rank != group.comm.rank()
                    }
                    _ => false,
                };
                fits && group.members[culprit.rank] == culprit.job_rank
            })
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
    fn draw(job: &Job, rng: &mut Rng) -> Self {
        let is_huge = rng.u32(..HUGE_ODDS) == 0 && job.piece_bytes.is_none();
        Self {
            kind: job.seed ^ rng.u64(..KINDS),
            calls: if is_huge { 1 } else { rng.u64(1..=LONGEST_BURST) },
            seed: rng.u64(..),
            is_huge,
            piece_bytes: job.piece_bytes.unwrap_or(longest_piece(job)),
        }
    }

    fn make(&self, comm: &Communicator, status: &Status) -> Result<()> {
        let mut kind = Rng::with_seed(self.kind);
        match kind.u32(..4) {
            _ if kind.u32(..EXCHANGE_ODDS) == 0 => self.exchange(comm, status),
            0 => self.make_with::<i32>(comm, status, kind),
            1 => self.make_with::<f16>(comm, status, kind),
            _ => self.make_with::<f64>(comm, status, kind),
        }
    }

    fn exchange(&self, comm: &Communicator, status: &Status) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        for _ in 0..self.calls {
            status.during(Phase::Call, || exchanges::make(comm, rng.u64(..)))?;
            count_call(comm, status, false);
        }
        Ok(())
    }

    fn make_with<T: BuiltIn>(&self, comm: &Communicator, status: &Status, kind: Rng) -> Result<()> {
        let (mut case, operator) = self.case(comm.size(), size_of::<T>(), T::OPERATORS, kind);
        let is_long = case.len(comm.size()) * size_of::<T>() > self.piece_bytes;
        let mut rng = Rng::with_seed(self.seed);
        for _ in 0..self.calls {
            (case.seed, case.in_place) = (rng.u64(..), rng.u64(..));
            case.started = rng.u64(..) & rng.u64(..);
            let mut buffers = case.prepare::<T>(comm);
            let outcome = status.during(Phase::Call, || case.call(comm, &mut buffers, &operator));
            case.verify(comm, &mut buffers, &outcome, &Listed(&[operator]));
            outcome?;
            count_call(comm, status, is_long);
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
fn count_call(comm: &Communicator, status: &Status, is_long: bool) {
    if comm.rank() == 0 && comm.size() > 1 {
        status.count_call(is_long);
    }
}
