//! Kills and stalls at each step of sends and receives, and of the collectives that move blocks.

use allfold::ErrorKind::{Died, TimedOut, Transport};
use allfold::{Call, Communicator, Progress, Result};
use allfold_harness::{Job, Medium, assert_fails};
use allfold_loopback::{Fault, Injector};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

const FAULTS: [Fault; 3] =
    [Fault::Kill, Fault::Stall(Duration::from_millis(15)), Fault::Stall(Duration::MAX)];

/// The time-out of a job in which a rank stalls permanently.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Some calls, which check their results.
type Exchange = fn(&Communicator) -> Result<()>;

/// What `from` sends to `to`.
fn block(from: usize, to: usize, len: usize) -> Vec<usize> {
    (0..len).map(|index| index * 100 + from * 10 + to).collect()
}

/// A message that needs a grant, and a short one that overtakes it.
fn messages(comm: &Communicator) -> Result<()> {
    let (me, size, len) = (comm.rank(), comm.size(), 10_000);
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    let long = comm.start(Call::send(block(me, next, len), next, 0));
    assert_eq!(comm.send_receive(&[me], next, &mut [0], previous, 1)?, [previous]);
    let receive = comm.start(Call::receive(vec![0_usize; len], previous, 0));
    long.wait()?;
    assert!(receive.wait()?.output == block(previous, me, len));
    Ok(())
}

fn blocks(comm: &Communicator) -> Result<()> {
    let (me, ranks) = (comm.rank(), || 0..comm.size());
    let input = Vec::from_iter(ranks().flat_map(|to| block(me, to, 2)));
    let expected = Vec::from_iter(ranks().flat_map(|from| block(from, me, 2)));
    let mut output = vec![0; input.len()];
    let gathered = comm.gather(block(me, 0, 2), &mut output, 0)?;
    assert_eq!(gathered.as_deref(), (me == 0).then_some(&expected[..]));
    comm.scatter(&input, &mut output[..2], 1)?;
    assert_eq!(output[..2], block(1, me, 2));
    assert_eq!(comm.start(Call::alltoall(input, output)).wait()?.output, expected);

    let counts = Vec::from_iter(ranks().map(|peer| me + peer));
    let input = Vec::from_iter(ranks().flat_map(|to| block(me, to, me + to)));
    let mut output = vec![0; input.len()];
    comm.alltoallv(input, &counts, &mut output, &counts)?;
    assert!(output.into_iter().eq(ranks().flat_map(|from| block(from, me, me + from))));
    Ok(())
}

/// The number of steps that `rank` takes when nothing goes wrong.
fn steps_of(job: &Job, exchange: Exchange, rank: usize) -> usize {
    let (injector, steps) = (Injector::new(rank), AtomicUsize::new(0));
    Job { injector: Some(injector.clone()), ..job.clone() }.run(|comm| {
        let count =
            || (comm.rank() == rank).then(|| steps.store(injector.take_steps().len(), SeqCst));
        count();
        exchange(&comm).unwrap();
        count();
    });
    steps.into_inner()
}

/// Runs `exchange` and `finish`, with `fault` for `victim` after `steps`.
fn try_fault(job: &Job, exchange: Exchange, victim: usize, (steps, fault): (usize, Fault)) {
    let (injector, running) = (Injector::new(victim), AtomicUsize::new(job.size));
    let mut job = Job { injector: Some(injector.clone()), ..job.clone() };
    let is_permanent = fault == Fault::Stall(Duration::MAX);
    if is_permanent {
        job.config.timeout = Some(TIMEOUT);
    }
    let finishing = AtomicUsize::new(0);
    job.run(|comm| {
        scopeguard::defer! {
            if running.fetch_sub(1, SeqCst) == 2 {
                injector.resume();
            }
        }
        let is_victim = comm.rank() == victim;
        is_victim.then(|| injector.arm(steps, fault));
        let calls = exchange(&comm);
        // Whether a sender sees a credit depends on timing, so the last step may not come before `finish`.
        (is_victim && injector.is_armed()).then(|| injector.arm(0, fault));
        finishing.fetch_add(calls.is_ok().into(), SeqCst);
        let finish = comm.finish();
        let what =
            format!("{fault:?} for rank {victim} at step {steps} gave {calls:?}, then {finish:?}");
        assert!(calls.is_ok() || calls == finish, "the cause has changed: {what}");
        match fault {
            Fault::Kill => {
                drop(assert_fails(finish, if is_victim { Transport } else { Died }, &[victim], &[]))
            }
            // The others may have done their part of `finish` before they gave up.
            _ if is_victim && finish.is_ok() => {
                assert_eq!(finishing.load(SeqCst), job.size, "{what}")
            }
            _ if is_permanent => drop(assert_fails(finish, TimedOut, &[victim], &[])),
            _ => assert!(finish.is_ok(), "{what}"),
        }
    });
    assert!(!injector.is_armed(), "rank {victim} never came to step {steps}");
}

fn sweep(exchange: Exchange) {
    let _cores = crate::CORES.read();
    for (size, medium, progress) in [
        (2, Medium::Loopback, Progress::Thread),
        (2, Medium::StarvedFabric, Progress::Caller),
        (3, Medium::Starved, Progress::Caller),
        (3, Medium::Fabric, Progress::Thread),
    ] {
        let mut job = Job::new(size, medium);
        job.config.progress = progress;
        for victim in 0..size {
            let (job, steps) = (&job, steps_of(&job, exchange, victim));
            assert!(steps > 0, "rank {victim} takes no step");
            thread::scope(|threads| {
                for injection in (0..steps).flat_map(|step| FAULTS.map(|fault| (step, fault))) {
                    threads.spawn(move || try_fault(job, exchange, victim, injection));
                }
            });
        }
    }
}

#[test]
fn every_fault_at_every_step_of_sends_and_receives() {
    sweep(messages);
}

#[test]
fn every_fault_at_every_step_of_gather_scatter_and_alltoall() {
    sweep(blocks);
}
