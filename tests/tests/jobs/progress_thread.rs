//! The progress thread. A test that looks at the thread runs in processes, since all jobs of a process share it.

use crate::executor::block_on;
use allfold::ErrorKind::{InvalidSetting, Panicked};
use allfold::op::{Sum, from_fn};
use allfold::transport::support::CpuMask;
use allfold::transport::{Exchange, thread_exchanges};
use allfold::{Builder, Call, Communicator, Config, InPlace, Progress};
use allfold_harness::{Job, Medium, Process, assert_fails, launch, panic_quietly};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{fs, thread};

const NAME: &str = "allfold-prog";

fn job(size: usize, medium: Medium) -> Job {
    let mut job = Job::new(size, medium);
    job.config.progress = Progress::Thread;
    job
}

/// A further job of this process alone.
fn alone(config: Config) -> Communicator {
    let mut exchange = thread_exchanges(1).remove(0);
    Builder::new(0, 1).config(config).connect(|mine| exchange.allgather(mine)).unwrap()
}

/// This field of the kernel's status, for each progress thread of the process.
fn status(field: &str) -> Vec<String> {
    let read = |task: std::io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(task.ok()?.path().join("status")).ok()?;
        let value =
            |name| status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
        (value("Name")? == NAME).then(|| value(field).unwrap().to_owned())
    };
    fs::read_dir("/proc/self/task").unwrap().filter_map(read).collect()
}

/// Waits outside allfold.
#[track_caller]
fn wait_until(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(20), "it has not happened");
        thread::sleep(Duration::from_millis(1));
    }
}

fn is_on_the_thread() -> bool {
    thread::current().name() == Some(NAME)
}

/// A buffer is dropped when its detached call has ended, which needs no call into allfold to see.
struct Owned {
    vector: Vec<u64>,
    _owner: Arc<()>,
}

impl AsMut<[u64]> for Owned {
    fn as_mut(&mut self) -> &mut [u64] {
        &mut self.vector
    }
}

#[test]
fn a_started_allreduce_completes_while_no_caller_is_inside_allfold() {
    for medium in [Medium::Fabric, Medium::Processes] {
        job(2, medium).run(|comm| {
            let mut sum = comm.start(Call::allreduce(InPlace, vec![1_u64; 1 << 20], Sum));
            // Collectives end in order, so this one's end shows the end of the sum.
            let owner = Arc::new(());
            let next = Owned { vector: vec![1], _owner: Arc::clone(&owner) };
            drop(comm.start(Call::allreduce(InPlace, next, Sum)).detach_on_drop());
            wait_until(|| Arc::strong_count(&owner) == 1);
            assert_eq!(sum.wait_for(Duration::ZERO), Ok(true));
            assert!(sum.wait().unwrap().output == vec![2; 1 << 20]);
        });
    }
}

#[test]
fn an_operator_runs_on_the_thread_though_nothing_awaits_its_call() {
    job(2, Medium::Processes).pieces_of(1024).run(|comm| {
        let on_the_thread = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&on_the_thread);
        let add = from_fn(move |a: &u64, b: &u64| {
            count.fetch_add(is_on_the_thread().into(), SeqCst);
            a + b
        });
        let sum = comm.start(Call::allreduce(InPlace, vec![1; 300_000], add));
        wait_until(|| on_the_thread.load(SeqCst) > 0);
        assert!(sum.wait().unwrap().output == vec![2; 300_000]);
    });
}

#[test]
fn a_process_has_one_thread_which_sleeps_when_idle_and_ends_with_the_last_job() {
    job(2, Medium::Processes).run(|comm| {
        let (twin, other) = (comm.duplicate().unwrap(), alone(job(1, Medium::Processes).config));
        twin.start(Call::barrier()).wait().unwrap();
        assert_eq!(status("Name"), [NAME]);
        // A thread with any timer would wake within this time.
        wait_until(|| {
            let before = status("voluntary_ctxt_switches");
            thread::sleep(Duration::from_millis(150));
            before == status("voluntary_ctxt_switches") && status("State") == ["S (sleeping)"]
        });

        // No peer rings when this receive is withdrawn.
        let receive = twin.start(Call::receive([0], 1 - comm.rank(), 0));
        thread::sleep(Duration::from_millis(20));
        drop((receive, twin, comm));
        assert_eq!(status("Name"), [NAME]);
        drop(other);
        wait_until(|| status("Name").is_empty());
    });
}

#[test]
fn by_default_only_a_pending_future_starts_the_thread() {
    Job::new(1, Medium::Processes).run(|comm| {
        let receive = comm.start(Call::receive([0], 0, 0));
        assert!(status("Name").is_empty());
        let (outcome, _) = block_on(receive, || comm.send(&[4], 0, 0).unwrap());
        assert_eq!((outcome.unwrap().output, status("Name").len()), ([4], 1));
        drop(comm);
        wait_until(|| status("Name").is_empty());
    });
}

#[test]
fn the_variable_binds_the_thread_alone() {
    let cpus = || CpuMask::of_this_thread().unwrap().cpus();
    let (before, last) = (cpus(), cpus().pop().unwrap());
    let rank =
        Process::new(0, 1).with("ALLFOLD_PROGRESS", "thread").with("ALLFOLD_PROGRESS_CPU", last);
    launch(&[rank], |_| {
        let _comm = Communicator::from_env().unwrap();
        assert_eq!((status("Cpus_allowed_list"), &cpus()), (vec![last.to_string()], &before));
    });
}

#[test]
fn one_ranks_bad_cpu_fails_the_start_up_on_all() {
    for cpu in ["-1", "first", "60000", "99999999999"] {
        let rank = |rank| Process::new(rank, 2).with("ALLFOLD_PROGRESS", "thread");
        launch(&[rank(0), rank(1).with("ALLFOLD_PROGRESS_CPU", cpu)], |_| {
            let error = Communicator::from_env().unwrap_err();
            assert!(
                error.kind() == InvalidSetting
                    && error.to_string().contains("ALLFOLD_PROGRESS_CPU"),
                "{error}"
            );
            wait_until(|| status("Name").is_empty());
        });
    }
}

#[test]
fn an_operator_that_panics_on_the_thread_breaks_only_its_communicator() {
    job(2, Medium::Processes).pieces_of(1024).run(|comm| {
        let (twin, rank) = (comm.duplicate().unwrap(), comm.rank());
        let has_panicked = Arc::new(AtomicBool::new(rank == 0));
        let flag = Arc::clone(&has_panicked);
        let add = from_fn(move |a: &u64, b: &u64| {
            if is_on_the_thread() && !flag.swap(true, SeqCst) {
                panic_quietly();
            }
            a + b
        });
        let sum = twin.start(Call::allreduce(InPlace, vec![1; 300_000], add));
        wait_until(|| has_panicked.load(SeqCst));
        assert_fails(block_on(sum, || ()).0.map(drop), Panicked, &[1], &["in the operator"]);
        let next = comm.start(Call::allreduce(InPlace, vec![1; 100_000], Sum));
        assert!(block_on(next, || ()).0.unwrap().output == vec![2; 100_000]);
    });
}

/// At the fork the thread is inside an operator, and so holds the communicator's lock.
#[test]
fn a_forked_child_drops_what_it_inherits_and_starts_a_thread_of_its_own() {
    job(2, Medium::Processes).pieces_of(1024).run(|comm| {
        let (gate, is_first) = (Arc::new(Barrier::new(2)), AtomicBool::new(true));
        let inside = Arc::clone(&gate);
        let add = from_fn(move |a: &u64, b: &u64| {
            if is_on_the_thread() && is_first.swap(false, SeqCst) {
                (0..2).for_each(|_| _ = inside.wait());
            }
            a + b
        });
        let sum = comm.start(Call::allreduce(InPlace, vec![1; 300_000], add)).detach_on_drop();
        gate.wait();
        // SAFETY: the other threads are asleep, and hold no lock but allfold's.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                alarm::set(10);
                drop((sum, comm));
                let own = alone(job(1, Medium::Processes).config);
                let receive = own.start(Call::receive([0], 0, 0));
                let (outcome, _) = block_on(receive, || own.send(&[4], 0, 0).unwrap());
                let is_right = outcome.is_ok() && status("Name") == [NAME];
                // SAFETY: it ends the child, and runs nothing of the parent's.
                unsafe { nix::libc::_exit((!is_right).into()) }
            }
            ForkResult::Parent { child } => {
                let status = waitpid(child, None);
                gate.wait();
                assert_eq!(status, Ok(WaitStatus::Exited(child, 0)));
                assert!(sum.wait().unwrap().output == vec![2; 300_000]);
            }
        }
    });
}
