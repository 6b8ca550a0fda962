//! One job with one fault, and the check of its outcome.

use crate::scenario::Scenario;
use allfold::ErrorKind::{Died, Mismatch, TimedOut, Transport};
use allfold::{Communicator, Operator, Result};
use allfold_harness::reference::Listed;
use allfold_harness::{Case, Choice, Guarded, Job, REDUCTIONS, choices};
use allfold_loopback::{Fault, Injector, Step};
use fastrand::Rng;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::time::Duration;

/// Long enough for the peers to check on the stalled rank.
const SHORT_STALL: Duration = Duration::from_millis(15);

/// The time-out of a job in which a rank stalls permanently. A shorter time-out could blame a rank
/// that only waits for a core. With a longer one, more threads would be asleep at a time.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Shorter than the time-out, so a detector that mistook a chain of waiting ranks for a broken
/// connection would report that first.
const SILENCE: Duration = Duration::from_millis(800);

/// The fault that the victim suffers. A bare number is how many steps the victim takes before the
/// fault.
#[derive(Clone, Debug)]
pub(crate) enum Injection {
    Kill(usize),
    /// The victim stalls briefly in each of this many calls, one step later each time. The job
    /// survives.
    ShortStalls(usize),
    /// The victim continues only when all other ranks have returned.
    PermanentStall(usize),
    Garble(usize),
    /// The victim makes this call instead.
    OtherCall(Box<Case>, Operator),
}

impl Injection {
    /// The name of this kind of fault, and the number of faults that the injection causes.
    pub(crate) fn faults(&self) -> (&'static str, usize) {
        match *self {
            Self::Kill(_) => ("kills", 1),
            Self::ShortStalls(calls) => ("short stalls", calls),
            Self::PermanentStall(_) => ("permanent stalls", 1),
            Self::Garble(_) => ("garbled messages", 1),
            Self::OtherCall(..) => ("other calls", 1),
        }
    }

    /// Calls that differ from `case` in one thing each.
    fn other_calls(case: &Case, size: usize, rng: &mut Rng) -> Vec<Self> {
        let mut collectives = REDUCTIONS.to_vec();
        collectives.retain(|&other| other != case.collective);
        let collective = rng.choice(collectives).unwrap();
        let mut others = choices(case.collective);
        others.retain(|other| ![None, case.choice.algorithm].contains(&other.algorithm));
        let mut cases = vec![
            Case { count: [0, case.count + 1, case.count * 40][rng.usize(..3)], ..case.clone() },
            Case { choice: rng.choice(others).unwrap(), ..case.clone() },
            Case { collective, choice: Choice::AUTO, ..case.clone() },
        ];
        if case.collective.has_root() {
            cases.push(Case { root: (case.root + rng.usize(1..size)) % size, ..case.clone() });
        }
        let sums = cases.into_iter().map(|case| (case, Operator::Sum));
        let all = sums.chain([(case.clone(), Operator::Max)]);
        all.map(|(case, operator)| Self::OtherCall(Box::new(case), operator)).collect()
    }
}

pub(crate) struct Trial<'a> {
    scenario: &'a Scenario,
    victim: usize,
    pub(crate) injection: Injection,
    /// As in [`Case`].
    started: u64,
}

/// How one rank's job ended.
struct Outcome {
    rank: usize,
    call: Result<()>,
    finish: Result<()>,
    /// Overwritten as soon as the call had returned, so that a peer that reads them late goes
    /// wrong.
    buffers: Vec<Guarded<f64>>,
}

impl<'a> Trial<'a> {
    pub(crate) fn all(scenario: &'a Scenario, rng: &mut Rng) -> Vec<Self> {
        let mut trials = Vec::new();
        for victim in 0..scenario.job.size {
            let steps = scenario.steps_of(victim);
            assert!(!steps.is_empty(), "rank {victim} takes no step, of {scenario}");
            let mut injections = Injection::other_calls(&scenario.case, scenario.job.size, rng);
            injections.push(Injection::ShortStalls(steps.len()));
            for (index, step) in steps.into_iter().enumerate() {
                injections.extend([Injection::Kill(index), Injection::PermanentStall(index)]);
                injections.extend((step == Step::Write).then_some(Injection::Garble(index)));
            }
            let trial = |injection| Self { scenario, victim, injection, started: rng.u64(..) };
            trials.extend(injections.into_iter().map(trial));
        }
        trials
    }

    /// Sends to `set_up` when only the faulty calls and `finish` remain.
    pub(crate) fn run(&self, set_up: Sender<()>) {
        let injector = Injector::new(self.victim);
        let mut job = Job { injector: Some(injector.clone()), ..self.scenario.job.clone() };
        if matches!(self.injection, Injection::PermanentStall(_)) {
            (job.config.timeout, job.config.silence) = (Some(TIMEOUT), Some(SILENCE));
        }
        let (running, outcomes) = (AtomicUsize::new(job.size), Mutex::new(Vec::new()));
        job.run(|comm| {
            scopeguard::defer! {
                if running.fetch_sub(1, SeqCst) == 2 {
                    injector.resume();
                }
            }
            self.scenario.warm_up(&comm);
            let (mut case, mut operator) = (&self.scenario.case, Operator::Sum);
            if comm.rank() == self.victim {
                match self.injection {
                    Injection::Kill(steps) => injector.arm(steps, Fault::Kill),
                    Injection::ShortStalls(_) => {}
                    Injection::PermanentStall(steps) => {
                        injector.arm(steps, Fault::Stall(Duration::MAX))
                    }
                    Injection::Garble(steps) => injector.arm(steps, Fault::Garble),
                    Injection::OtherCall(ref other, op) => (case, operator) = (other, op),
                }
                set_up.send(()).unwrap();
            }
            if let Injection::ShortStalls(calls) = self.injection {
                (0..calls).for_each(|steps| self.stall_briefly(&comm, &injector, steps));
            }
            let outcome =
                call_and_finish(comm, &Case { started: self.started, ..case.clone() }, operator);
            outcomes.lock().unwrap().push(outcome);
        });
        assert!(!injector.is_armed(), "rank {} never came to the step", self.victim);
        self.check_outcomes(&outcomes.into_inner().unwrap());
    }

    fn stall_briefly(&self, comm: &Communicator, injector: &Injector, steps: usize) {
        let is_victim = comm.rank() == self.victim;
        if is_victim {
            injector.arm(steps, Fault::Stall(SHORT_STALL));
        }
        let case = Case { seed: steps as u64, started: self.started, ..self.scenario.case.clone() };
        case.check::<f64>(comm, Operator::Sum);
        assert!(!(is_victim && injector.is_armed()), "it never came to step {steps}");
    }

    fn check_outcomes(&self, outcomes: &[Outcome]) {
        let all_reached_finish = outcomes.iter().all(|outcome| outcome.call.is_ok());
        let is_tiered = self.scenario.job.is_tiered;
        for Outcome { rank, call, finish, buffers } in outcomes {
            let is_victim = *rank == self.victim;
            let what = format!("rank {rank}'s call gave {call:?}, and its finish {finish:?}");
            assert!(buffers.iter().all(Guarded::is_untouched), "a late write, though {what}");
            assert!(call.is_ok() || call == finish, "the cause has changed: {what}");
            let found = finish.as_ref().err().map(|error| error.kind());
            let kind = match self.injection {
                Injection::ShortStalls(_) => None,
                // Only the far tier is killed, and a release cannot report that. The victim's thread may then wait
                // on the near tier, and hear of its own death from a peer.
                Injection::Kill(_) if is_victim && is_tiered && found == Some(Died) => found,
                Injection::Kill(_) if is_victim => Some(Transport),
                Injection::Kill(_) => Some(Died),
                // All of the victim's messages may have been sent before the others gave up.
                Injection::PermanentStall(_)
                    if is_victim && all_reached_finish && finish.is_ok() =>
                {
                    None
                }
                Injection::PermanentStall(_) => Some(TimedOut),
                Injection::Garble(_) => Some(Transport),
                Injection::OtherCall(..) => Some(Mismatch),
            };
            assert!(found == kind, "expected {kind:?}: {what}");
            let Err(error) = finish else { continue };
            let culprits = Vec::from_iter(error.culprits().iter().map(|culprit| culprit.rank));
            let named = if kind == Some(Mismatch) { 2 } else { 1 };
            let is_right = culprits.len() == named && culprits.contains(&self.victim);
            assert!(is_right, "the blame is on {culprits:?}: {what}");
        }
    }
}

/// Makes the call, compares a result with the reference, and finishes.
fn call_and_finish(comm: Communicator, case: &Case, operator: Operator) -> Outcome {
    let mut buffers = case.prepare(&comm);
    let call = case.call(&comm, &mut buffers, &operator);
    case.verify(&comm, &mut buffers, &call, &Listed(&[operator]));
    let mut buffers = Vec::from_iter(buffers.input.into_iter().chain([buffers.output]));
    buffers.iter_mut().for_each(|buffer| buffer.reuse(case.seed));
    Outcome { rank: comm.rank(), call: call.map(drop), finish: comm.finish(), buffers }
}

impl fmt::Display for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, victim, injection, started } = self;
        write!(f, "{injection:?} for rank {victim} of {scenario}, with requests on {started:#x}")
    }
}
