//! Awaits calls in tokio tasks, which share one communicator through a `Starter`.
//!
//! A request is a future on any executor. allfold's progress thread advances the call and wakes the task at the
//! call's end, so a task that awaits only a request polls it twice at most, however long the peers take.
//!
//! ```text
//! allfold run -n 4 -- target/release/examples/tokio_tasks
//! ```

use allfold::op::Sum;
use allfold::{Call, Communicator, InPlace, Result, Starter};
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// Each task uses its own number as its tag, so the tasks may start their calls in any order.
const TASKS: u32 = 4;
const GO_AHEAD_TAG: u32 = TASKS;
const LEN: usize = 1 << 17;

/// The output of `future`, and how often it was polled.
async fn count_polls<F: Future>(future: F) -> (F::Output, u32) {
    let (mut future, mut polls) = (pin!(future), 0);
    let output = poll_fn(|context| {
        polls += 1;
        future.as_mut().poll(context)
    });
    (output.await, polls)
}

/// Passes a vector to the next rank of a ring, and returns the number of polls that this took.
async fn shift(starter: Starter, tag: u32) -> Result<u32> {
    let (rank, size) = (starter.rank(), starter.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    // The ranks arrive at different times, as they would after uneven work.
    sleep(Duration::from_millis(10 * rank as u64)).await;
    let vector_of = |rank: usize| vec![rank as u32 * TASKS + tag; LEN];
    let call = Call::send_receive(vector_of(rank), next, vec![0; LEN], previous, tag);
    let (outcome, polls) = count_polls(starter.start(call)).await;
    assert!(outcome?.output == vector_of(previous));
    Ok(polls)
}

/// Rank 0 stops waiting for an allreduce. The call goes on, so the other ranks still get their sum.
async fn outlive_a_time_out(starter: &Starter) -> Result<()> {
    let count_ranks = || starter.start(Call::allreduce(InPlace, [1_usize], Sum));
    if starter.rank() == 0 {
        let outcome = timeout(Duration::from_millis(20), count_ranks()).await;
        assert!(outcome.is_err(), "rank 1 has not yet made the call");
        starter.start(Call::send([0_u8], 1, GO_AHEAD_TAG)).await?;
    } else {
        if starter.rank() == 1 {
            starter.start(Call::receive([0_u8], 0, GO_AHEAD_TAG)).await?;
        }
        assert_eq!(count_ranks().await?.output, [starter.size()]);
    }
    Ok(())
}

async fn run(starter: Starter) -> Result<()> {
    let tasks = Vec::from_iter((0..TASKS).map(|tag| tokio::spawn(shift(starter.clone(), tag))));
    outlive_a_time_out(&starter).await?;
    let mut polls = 0;
    for task in tasks {
        polls += task.await.expect("a task has panicked")?;
    }
    assert!(polls <= 2 * TASKS, "{polls} polls");

    let [polls] = starter.start(Call::allreduce(InPlace, [polls], Sum)).await?.output;
    if starter.rank() == 0 {
        println!(
            "the allreduce outlived its time-out, and {TASKS} tasks on each of {} ranks took {polls} polls in all",
            starter.size()
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    assert!(comm.size() > 1, "this example needs two ranks or more");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("tokio cannot start").block_on(run(comm.starter()?))?;
    comm.finish()
}
