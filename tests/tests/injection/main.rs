//! Each rank is killed, stalled and mismatched at each step of each algorithm, on the loopback.
//!
//! `TEST_SEED` sets the seed. The seed picks media, roots, inputs, and the ranks that call in place
//! or start a request. Every algorithm, rank and step is tried with any seed.

mod exchanges;
mod scenario;
mod trial;

use scenario::Scenario;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, RwLock, mpsc};
use std::{env, thread};
use trial::Trial;

/// How many trials are set up at a time. More would keep threads off the cores for long enough to
/// look stalled. Running trials mostly sleep, so their number has no limit.
const STARTERS: usize = 8;

/// No more trials are started after so many have failed.
const SHOWN_FAILURES: usize = 10;

/// The sweep of the reductions needs the cores to itself. The shorter sweeps share them.
static CORES: RwLock<()> = RwLock::new(());

#[test]
fn every_fault_at_every_step_ends_in_the_right_result_or_the_right_error() {
    let _cores = CORES.write();
    let seed = env::var("TEST_SEED").map_or(1, |seed| seed.parse().expect("TEST_SEED is a number"));
    // What `eprintln!` prints is captured.
    writeln!(io::stderr(), "TEST_SEED={seed}").unwrap();
    let mut rng = fastrand::Rng::with_seed(seed);
    let scenarios = Scenario::all(&mut rng);
    let mut trials =
        Vec::from_iter(scenarios.iter().flat_map(|scenario| Trial::all(scenario, &mut rng)));
    // Spread the slow trials among the others.
    rng.shuffle(&mut trials);

    let failures = run_in_parallel(&trials);
    assert!(failures.is_empty(), "with TEST_SEED={seed}:\n\n{}", failures.join("\n\n"));

    let mut counts = BTreeMap::<_, usize>::new();
    for (name, count) in trials.iter().map(|trial| trial.injection.faults()) {
        *counts.entry(name).or_default() += count;
    }
    writeln!(io::stderr(), "{} jobs in {} scenarios: {counts:?}", trials.len(), scenarios.len())
        .unwrap();
}

fn run_in_parallel(trials: &[Trial<'_>]) -> Vec<String> {
    let failures = Mutex::new(Vec::new());
    let run = |trial: &Trial<'_>, set_up| {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| trial.run(set_up))) {
            let text = panic.downcast_ref::<String>().map_or("", String::as_str);
            failures.lock().unwrap().push(format!("{trial}: {text}"));
        }
    };
    thread::scope(|threads| {
        let (failures, run) = (&failures, &run);
        for share in trials.chunks(trials.len().div_ceil(STARTERS)) {
            threads.spawn(move || {
                let goes_on = |_: &_| failures.lock().unwrap().len() < SHOWN_FAILURES;
                for trial in share.iter().take_while(goes_on) {
                    let (set_up, is_set_up) = mpsc::channel();
                    threads.spawn(move || run(trial, set_up));
                    // An error means that the trial has already failed.
                    let _ = is_set_up.recv();
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.truncate(SHOWN_FAILURES);
    failures
}
