//! Long folds and copies that a rank divides among several threads.

use allfold::Collective::{Allgather, Allreduce};
use allfold::op::{Sum, from_fn};
use allfold::{Algorithm, Builder, Config, ErrorKind, InPlace, Operator, bf16};
use allfold_harness::{Case, Choice, Job, Medium, REDUCTIONS};
use std::time::{Duration, Instant};
use std::{fs, thread};

fn job(size: usize, medium: Medium) -> Job {
    let mut job = Job::new(size, medium);
    job.config.threads = 3;
    job
}

/// For each worker of the process: how often it has gone to sleep, or `None` if it is awake.
fn sleeps() -> Vec<Option<u64>> {
    let read = |task: std::io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(task.ok()?.path().join("status")).ok()?;
        let value =
            |name| status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
        let sleeps = value("voluntary_ctxt_switches")?.parse().ok();
        let is_asleep = value("State")?.starts_with('S');
        (value("Name")? == "allfold-fold").then_some(sleeps.filter(|_| is_asleep))
    };
    fs::read_dir("/proc/self/task").unwrap().filter_map(read).collect()
}

#[track_caller]
fn wait_for_sleeps(is_expected: impl Fn(&[Option<u64>]) -> bool) -> Vec<Option<u64>> {
    let start = Instant::now();
    loop {
        thread::sleep(Duration::from_millis(5));
        match sleeps() {
            sleeps if is_expected(&sleeps) => return sleeps,
            sleeps => assert!(start.elapsed() < Duration::from_secs(20), "{sleeps:?}"),
        }
    }
}

#[test]
fn the_bits_are_those_of_the_reference() {
    for (size, medium) in [(2, Medium::SharedMemory), (3, Medium::Fabric)] {
        job(size, medium).run(|comm| {
            for collective in REDUCTIONS {
                let case = Case { in_place: 0b10, started: 0b01, ..Case::new(collective, 70_003) };
                case.check::<bf16>(&comm, Operator::Avg);
                case.check_list::<f32>(&comm, &[Operator::Sum, Operator::Max, Operator::Prod]);
            }
        });
    }
}

/// Six operands take several passes, with partials in scratch that are wider than the elements.
#[test]
fn so_are_those_of_a_wide_fold() {
    job(6, Medium::SharedMemory).run(|comm| {
        let choice = Choice { algorithm: Some(Algorithm::Flat) };
        let case = Case { choice, in_place: 0b101, ..Case::new(Allreduce, 70_001) };
        case.check::<bf16>(&comm, Operator::Sum);
    });
}

#[test]
fn a_closure_stays_on_the_callers_thread() {
    job(2, Medium::SharedMemory).run(|comm| {
        let (caller, mut sums) = (thread::current().id(), vec![1_u64; 100_000]);
        let add =
            from_fn(move |a: &u64, b: &u64| a + b + u64::from(thread::current().id() != caller));
        comm.allreduce(InPlace, &mut sums, add).unwrap();
        assert!(sums.iter().all(|&sum| sum == 2));
    });
}

#[test]
fn only_long_calls_wake_the_workers_which_end_with_the_job() {
    job(2, Medium::Processes).run(|comm| {
        let all_asleep = |sleeps: &[Option<u64>]| matches!(sleeps, [Some(_), Some(_)]);
        let at_first = wait_for_sleeps(all_asleep);
        for len in [1, 1000, 16_000] {
            comm.allreduce(InPlace, &mut vec![1_u64; len], Sum).unwrap();
        }
        assert_eq!(wait_for_sleeps(all_asleep), at_first);

        let duplicate = comm.duplicate().unwrap();
        let mut before = at_first;
        for collective in [Allreduce, Allgather] {
            let mut vector = vec![1_u64; 200_000];
            match collective {
                Allreduce => duplicate.allreduce(InPlace, &mut vector, Sum).unwrap(),
                _ => duplicate.allgather(InPlace, &mut vector).unwrap(),
            }
            before = wait_for_sleeps(|now| all_asleep(now) && now[0] > before[0]);
        }
        drop((comm, duplicate));
        wait_for_sleeps(<[_]>::is_empty);
    });
}

#[test]
fn no_threads_are_refused() {
    let mut config = Config::default();
    config.threads = 0;
    let outcome = Builder::default().config(config).connect(|mine| Ok(vec![mine.to_vec()]));
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    assert!(error.to_string().contains("ALLFOLD_THREADS is 0"), "{error}");
}
