//! `allfold bench`, `tune` and `run` under real launchers. This is a test of the command's package,
//! for which cargo builds the command.

mod sandbox;

use sandbox::{HYDRA, HYDRA_AT_A_PORT, OPEN_MPI, Ran};

const BENCH: &str = "$COMMAND bench allreduce -b 8 -e 8 --iters 2 -w 0";

#[track_caller]
fn run(script: &str) -> Ran {
    sandbox::run(script, &[("COMMAND", env!("CARGO_BIN_EXE_allfold").as_ref())])
}

#[track_caller]
fn check_says(script: &str, succeeds: bool, words: &str, times: usize) {
    let ran = run(script);
    assert_eq!((ran.succeeded, ran.log.matches(words).count()), (succeeds, times), "{}", ran.log);
}

#[test]
fn bench_joins_the_launchers_job() {
    for launcher in [HYDRA, HYDRA_AT_A_PORT, OPEN_MPI] {
        check_says(&format!("{launcher} -n 3 {BENCH}"), true, "allreduce on 3 ranks", 1);
    }
    check_says(&format!("{HYDRA} -n 1 {BENCH}"), true, "allreduce on 1 rank", 1);
}

#[test]
fn tune_joins_the_launchers_job() {
    let ran = run(&format!("{HYDRA} -n 3 $COMMAND tune -e 64 -o costs"));
    assert!(ran.succeeded && ran.log.contains("calls on 3 ranks"), "{}", ran.log);
    assert!(ran.directory.path().join("costs").exists());
}

#[test]
fn one_rank_speaks_for_all_about_a_bad_request() {
    check_says(&format!("{HYDRA} -n 3 {BENCH} -n 2"), false, "a rank of a job of 3", 1);
    check_says(&format!("{HYDRA} -n 3 {BENCH} --fast"), false, "unexpected argument", 1);
}

#[test]
fn ranks_of_our_own_can_be_started_inside_a_launcher() {
    for launcher in [HYDRA, OPEN_MPI] {
        check_says(&format!("{launcher} -n 1 {BENCH} -n 3"), true, "on 3 ranks", 1);
        let script = format!("{launcher} -n 2 $COMMAND run -n 3 -- {BENCH}");
        check_says(&script, true, "on 3 ranks", 2);
    }
}
