//! Each rank is killed, stalled and mismatched at each step of each algorithm, on the loopback.
//!
//! `TEST_SEED` sets the seed, which picks media, roots, inputs, and the ranks that call in place or
//! start a request. It has no say in which algorithms, ranks or steps are tried: all are.

mod scene;
mod trial;

use scene::Scene;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, mpsc};
use std::{env, thread};
use trial::Trial;

/// How many trials are being set up at a time. A trial that is under way mostly sleeps, so there is no
/// limit to those. More would keep threads off the cores for long enough to look stalled.
const STARTERS: usize = 8;

/// No more trials are started after so many have failed.
const SHOWN_FAILURES: usize = 10;

#[test]
fn every_fault_at_every_step_ends_in_the_right_result_or_the_right_error() {
    let seed = env::var("TEST_SEED").map_or(1, |seed| seed.parse().expect("TEST_SEED is a number"));
    // What `eprintln!` prints is captured.
    writeln!(io::stderr(), "TEST_SEED={seed}").unwrap();
    let mut dice = fastrand::Rng::with_seed(seed);
    let scenes = Scene::all(&mut dice);
    let mut trials = Vec::from_iter(scenes.iter().flat_map(|scene| Trial::all(scene, &mut dice)));
    // So that the slow ones are spread among the others.
    dice.shuffle(&mut trials);

    let failures = run_side_by_side(&trials);
    assert!(failures.is_empty(), "with TEST_SEED={seed}:\n\n{}", failures.join("\n\n"));

    let mut counts = BTreeMap::<_, usize>::new();
    for (name, count) in trials.iter().map(|trial| trial.mishap.faults()) {
        *counts.entry(name).or_default() += count;
    }
    writeln!(io::stderr(), "{} jobs in {} scenes: {counts:?}", trials.len(), scenes.len()).unwrap();
}

fn run_side_by_side(trials: &[Trial<'_>]) -> Vec<String> {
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
                    // An error means that it has failed already.
                    let _ = is_set_up.recv();
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.truncate(SHOWN_FAILURES);
    failures
}
