//! The jobs and calls into which faults are injected.

use allfold::Algorithm::{self, Hierarchical};
use allfold::Collective::Barrier;
use allfold::{Communicator, Operator};
use allfold_harness::{Case, Choice, FABRICS, Job, Medium, REDUCTIONS};
use allfold_loopback::{Injector, Step};
use fastrand::Rng;
use std::fmt;
use std::sync::Mutex;

const PIECE_BYTES: usize = 256;

/// A vector of a whole piece and a part of one.
const LONG: usize = PIECE_BYTES / size_of::<f64>() * 3 / 2;

/// The numbers of ranks and elements of the jobs on one tier. For each algorithm, the seed assigns
/// one row to shared slots and the other to the fabric.
const SHAPES: [[(usize, usize); 2]; 2] = [[(2, LONG), (5, 1)], [(3, LONG), (4, 1)]];

/// The ranks' nodes in the jobs on two tiers: uneven blocks, and round-robin. One placement gets
/// the short form of `hierarchical`, and the other the long form.
const PLACEMENTS: [&[usize]; 2] = [&[0, 0, 1, 1, 2], &[0, 1, 0, 1]];

/// Shared slots and a fabric, each with ample buffers and with the least.
const MEDIA: [[Medium; 2]; 2] =
    [[Medium::Loopback, Medium::Starved], [Medium::Fabric, Medium::StarvedFabric]];

/// A job and the call that it makes.
pub(crate) struct Scenario {
    pub(crate) job: Job,
    pub(crate) case: Case,
}

impl Scenario {
    pub(crate) fn all(rng: &mut Rng) -> Vec<Self> {
        let mut barriers = Algorithm::ALL.to_vec();
        barriers.retain(|&one| one.serves(Barrier) && one != Hierarchical);
        let mut scenarios = Vec::new();
        for collective in REDUCTIONS {
            let mut add = |mut job: Job, algorithm, len: usize, rng: &mut Rng| {
                // Force the barrier of `finish`, since choosing its algorithm takes longer than the
                // rest of a job.
                job.config.algorithms.insert(Barrier, rng.choice(barriers.clone()).unwrap());
                let count = if collective.has_blocks() { len.div_ceil(job.size) } else { len };
                let case = Case {
                    choice: Choice { algorithm: Some(algorithm) },
                    root: rng.usize(..job.size),
                    in_place: rng.u64(..),
                    seed: rng.u64(..),
                    ..Case::new(collective, count)
                };
                scenarios.push(Self {
                    job: Job { seed: rng.u64(..), ..job.pieces_of(PIECE_BYTES) },
                    case,
                });
            };
            for &algorithm in Algorithm::ALL.iter().filter(|one| one.serves(collective)) {
                let mut kinds = MEDIA;
                rng.shuffle(&mut kinds);
                for (media, shapes) in kinds.into_iter().zip(SHAPES) {
                    for (size, len) in shapes {
                        // Ranks with a core each would spin during a starved medium's stalls.
                        let medium = media[usize::from(size > 2 && rng.bool())];
                        add(Job::new(size, medium), algorithm, len, rng);
                    }
                }
            }
            let [wide, _, long] = FABRICS;
            let mut placements = PLACEMENTS;
            rng.shuffle(&mut placements);
            for (nodes, (fabric, len)) in placements.into_iter().zip([(wide, 1), (long, LONG)]) {
                let job = Job::on_nodes(nodes, MEDIA[1][rng.usize(..2)]).priced(fabric);
                add(job, Hierarchical, len, rng);
            }
            // A pipeline, with faults at the steps on its fabric.
            let job = Job::tiered(&[0, 0, 1, 1], MEDIA[1][rng.usize(..2)]).priced(long);
            add(job, Hierarchical, LONG, rng);
        }
        scenarios
    }

    /// Makes a short call once without a fault, since only a repeated call takes the express path.
    /// This first call must succeed on every rank, since the victim completes its part.
    pub(crate) fn warm_up(&self, comm: &Communicator) {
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
            self.warm_up(&comm);
            note();
            self.case.check::<f64>(&comm, Operator::Sum);
            note();
        });
        steps.into_inner().unwrap()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job: Job { size, medium, .. }, case } = self;
        write!(f, "{size} ranks on {medium:?}, in {case:?}")
    }
}
