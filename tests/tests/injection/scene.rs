//! The jobs and calls into which faults are injected.

use allfold::Algorithm::{self, Hierarchical};
use allfold::{Communicator, Operator};
use allfold_loopback::{Injector, Step};
use allfold_tests::{Case, Choice, FABRICS, Job, Medium, REDUCTIONS};
use fastrand::Rng;
use std::fmt;
use std::sync::Mutex;

const PIECE_BYTES: usize = 256;

/// A vector of a whole piece and a part of one.
const LONG: usize = PIECE_BYTES / size_of::<f64>() * 3 / 2;

/// The ranks and the elements of the jobs on one tier.
const SHAPES: [(usize, usize); 4] = [(2, LONG), (3, LONG), (4, 1), (5, 1)];

/// The ranks' nodes in the jobs on two tiers: uneven blocks, and dealt out in turn.
const PLACEMENTS: [&[usize]; 2] = [&[0, 0, 1, 1, 2], &[0, 1, 0, 1]];

/// Shared slots and a fabric, each with ample buffers and with the least.
const MEDIA: [[Medium; 2]; 2] =
    [[Medium::Loopback, Medium::Starved], [Medium::Fabric, Medium::StarvedFabric]];

/// A job and the call that it makes.
pub(crate) struct Scene {
    pub(crate) job: Job,
    pub(crate) case: Case,
}

impl Scene {
    pub(crate) fn all(dice: &mut Rng) -> Vec<Self> {
        let mut scenes = Vec::new();
        for collective in REDUCTIONS {
            let mut add =
                |job: &dyn Fn(Medium) -> Job, media: [Medium; 2], algorithm, len: usize| {
                    let job = job(media[dice.usize(..2)]).pieces_of(PIECE_BYTES);
                    let count = if collective.has_blocks() { len.div_ceil(job.size) } else { len };
                    let case = Case {
                        choice: Choice { algorithm: Some(algorithm) },
                        root: dice.usize(..job.size),
                        in_place: dice.u64(..),
                        seed: dice.u64(..),
                        ..Case::new(collective, count)
                    };
                    scenes.push(Self { job: Job { seed: dice.u64(..), ..job }, case });
                };
            for &algorithm in Algorithm::ALL.iter().filter(|one| one.serves(collective)) {
                for (media, (size, len)) in MEDIA.into_iter().flat_map(|x| SHAPES.map(|y| (x, y))) {
                    add(&|medium| Job::new(size, medium), media, algorithm, len);
                }
            }
            let [wide, _, long] = FABRICS;
            for nodes in PLACEMENTS {
                for (fabric, len) in [(wide, 1), (long, LONG)] {
                    let job = |medium| Job::on_nodes(nodes, medium).priced(fabric);
                    add(&job, MEDIA[1], Hierarchical, len);
                }
            }
        }
        scenes
    }

    /// A short call takes the express path only if it has been made before. This call must succeed on
    /// every rank, since the victim does its part in it.
    pub(crate) fn rehearse(&self, comm: &Communicator) {
        if self.case.count == 1 {
            Case { seed: !self.case.seed, ..self.case.clone() }.check::<f64>(comm, Operator::Sum);
        }
    }

    /// The steps that `rank` takes in the call when nothing goes wrong.
    pub(crate) fn steps_of(&self, rank: usize) -> Vec<Step> {
        let (injector, steps) = (Injector::new(rank), Mutex::default());
        Job { injector: Some(injector.clone()), ..self.job.clone() }.run(|comm| {
            let note = || {
                if comm.rank() == rank {
                    *steps.lock().unwrap() = injector.take_steps();
                }
            };
            self.rehearse(&comm);
            note();
            self.case.check::<f64>(&comm, Operator::Sum);
            note();
        });
        steps.into_inner().unwrap()
    }
}

impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job: Job { size, medium, .. }, case } = self;
        write!(f, "{size} ranks on {medium:?}, in {case:?}")
    }
}
