//! How a job ends: failures, signals, the terminal, and what is left afterwards.

use std::fs::File;
use std::io::Write;

use nix::pty::openpty;
use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM};
use nix::sys::signal::Signal::{SIGUSR1, SIGUSR2};
use nix::sys::signal::kill;

use super::support::{eventually, is_gone, ranks, ranks_under, sorted_lines, state};

#[test]
fn the_first_failure_sets_the_status_and_the_others_may_report() {
    let script = "if [ $R = 1 ]; then echo why >&2; exit 3; fi
                  until grep -q allfold: stderr; do sleep 0.02; done; echo noticed; exit 5";
    let job = ranks("-n 3", script).ends_with(3);
    assert_eq!(job.read("stdout"), "noticed\nnoticed\n");
    assert_eq!(job.read("stderr"), "why\nallfold: rank 1 exited with status 3\n");
}

#[test]
fn with_keep_going_each_failure_is_named_and_the_others_run_on() {
    // Without the flag, rank 2 would get SIGTERM after 2 s.
    let script = "case $R in
        0) kill -9 $$;;
        1) until grep -q allfold: stderr; do sleep 0.02; done; exit 3;;
        2) until grep -q status stderr; do sleep 0.02; done; sleep 2.3; echo done;;
        esac";
    let job = ranks("-n 3 --keep-going", script).ends_with(0);
    assert_eq!(job.read("stdout"), "done\n");
    let expected = "allfold: rank 0 was killed by SIGKILL\nallfold: rank 1 exited with status 3\n";
    assert_eq!(job.read("stderr"), expected);
    ranks("-n 2 --keep-going", "exit 7").ends_with(7);
}

#[test]
fn the_first_failure_is_known_even_to_a_launcher_that_reaps_late() {
    let mut job = ranks("-n 2", "mark rank$R; await go$R; exit 1$R").start();
    let pids = ["rank0", "rank1"].map(|name| job.marked(name));
    job.signal(SIGSTOP);
    eventually("the launcher stops", || state(job.pid()) == Some('T'));
    for rank in [1, 0] {
        job.release(&format!("go{rank}"));
        eventually("the rank ends", || is_gone(pids[rank]));
    }
    job.signal(SIGCONT);
    job.ends_with(11);
}

#[test]
fn a_killed_rank_gives_128_plus_the_signal() {
    for (signal, name) in [(9, "SIGKILL"), (40, "signal 40")] {
        let script = format!("[ $R = 0 ] || kill -{signal} $$");
        let job = ranks("-n 2", &script).ends_with(128 + signal);
        let expected = format!("allfold: rank 1 was killed by {name}\n");
        assert_eq!(job.read("stderr"), expected);
    }
}

#[test]
fn statuses_survive_an_inherited_ignore_of_sigchld() {
    ranks_under("exec env --ignore-signal=CHLD", "-n 2", "exit 7").ends_with(7);
}

#[test]
fn after_a_failure_come_sigterm_and_then_sigkill() {
    let script = "case $R in
        0) await rank1; await rank2; exit 3;;
        1) trap 'echo stopped rank ends; exit' TERM; mark rank1; kill -STOP $$;;
        2) trap '' TERM; sleep 60 & mark child $!; mark rank2; wait;;
        esac";
    let job = ranks("-n 3", script).ends_with(3);
    assert_eq!(job.read("stdout"), "stopped rank ends\n");
    assert_eq!(job.read("stderr"), "allfold: rank 0 exited with status 3\n");
    assert!(is_gone(job.marked("rank2")) && is_gone(job.marked("child")));
}

#[test]
fn ending_signals_reach_programs_behind_a_wrapper() {
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        let number = signal as i32;
        let script = format!(
            "ulimit -c 0; trap 'echo rank; exit' {number}
             (trap 'echo child; exit' {number}; mark ready$R; await never); true"
        );
        // The tests themselves may run under nohup.
        let mut job = ranks_under("exec env --default-signal=HUP", "-n 2", &script).start();
        let pids = ["ready0", "ready1"].map(|name| job.marked(name));
        job.signal(signal);
        job.ends_with(128 + number);
        let stdout = job.read("stdout");
        assert_eq!(sorted_lines(&stdout), ["child", "child", "rank", "rank"]);
        assert!(pids.into_iter().all(is_gone));
    }
}

#[test]
fn a_rank_that_ignores_the_signal_is_killed() {
    let mut job = ranks("-n 1", "trap '' INT; mark rank; exec sleep 60").start();
    let rank = job.marked("rank");
    job.signal(SIGINT);
    job.ends_with(130);
    assert!(is_gone(rank));
}

#[test]
fn a_second_signal_kills() {
    let script = "trap 'mark warned' INT; trap 'echo spared' TERM; mark rank; idle";
    let mut job = ranks("-n 1", script).start();
    let rank = job.marked("rank");
    job.signal(SIGINT);
    job.marked("warned");
    job.signal(SIGTERM);
    job.ends_with(130);
    assert!(job.read("stderr").contains("second signal (SIGTERM)"));
    assert_eq!(job.read("stdout"), "");
    assert!(is_gone(rank));
}

#[test]
fn user_signals_are_forwarded_and_nohup_is_respected() {
    let script = "trap 'mark one$R' USR1; trap 'mark two$R' USR2; mark ready$R; await go";
    let mut job = ranks_under("trap '' HUP; exec", "-n 2", script).start();
    for (marks, signal) in [("ready", SIGUSR1), ("one", SIGUSR2), ("two", SIGHUP)] {
        job.marked(&format!("{marks}0"));
        job.marked(&format!("{marks}1"));
        job.signal(signal);
    }
    job.release("go");
    job.ends_with(0);
}

#[test]
fn a_terminal_feeds_rank_0_and_its_ctrl_c_arrives_once() {
    let script = "trap 'echo int$R; mark hit$R' INT; trap exit USR1
                  if [ $R = 0 ] && [ -t 0 ]; then read line; echo $line; fi
                  mark ready$R; await never";
    let terminal = openpty(None, None).unwrap();
    let mut keyboard = File::from(terminal.master);
    let launch = ranks_under("exec setsid --ctty", "-n 2", script);
    let mut job = launch.stdin(terminal.slave).start();
    keyboard.write_all(b"typed\n").unwrap();
    job.marked("ready0");
    job.marked("ready1");

    // Held back, so that a copy from the launcher could not merge with the terminal's signal.
    job.signal(SIGSTOP);
    eventually("the launcher stops", || state(job.pid()) == Some('T'));
    keyboard.write_all(b"\x03").unwrap();
    job.marked("hit0");
    job.marked("hit1");
    job.signal(SIGUSR1);
    job.signal(SIGCONT);
    job.ends_with(130);
    assert_eq!(sorted_lines(&job.read("stdout")), ["int0", "int1", "typed"]);
    assert!(!job.read("stderr").contains("allfold:"));
}

#[test]
fn a_killed_launcher_takes_ranks_and_their_children_along() {
    // With no environment the rank is hidden from the cleaner, and only the kernel can end it.
    let script = "sleep 60 & mark child$R $!
                  exec env -i sh -c 'echo $$ > $0.new; /bin/mv $0.new $0; exec /bin/sleep 60' rank$R";
    let job = ranks("-n 2", script).start();
    let pids = ["rank0", "rank1", "child0", "child1"].map(|name| job.marked(name));
    job.signal(SIGKILL);
    eventually("all have gone", || pids.into_iter().all(is_gone));
}

#[test]
fn children_of_finished_ranks_may_finish_but_not_stay() {
    let script = "setsid sleep 60 & mark daemon $!
                  (while kill -0 $$ 2>/dev/null; do sleep 0.02; done; echo late) &";
    let job = ranks("-n 1", script).ends_with(0);
    assert_eq!(job.read("stdout"), "late\n");
    assert!(is_gone(job.marked("daemon")));
}

#[test]
fn a_child_from_before_the_job_is_left_alone() {
    let prefix = "sleep 60 & echo $! > bystander; exec";
    let job = ranks_under(prefix, "-n 1", "exit 3").ends_with(3);
    let bystander = job.marked("bystander");
    assert!(!is_gone(bystander));
    kill(bystander, SIGKILL).unwrap();
}
