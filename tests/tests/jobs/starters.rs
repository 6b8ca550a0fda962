//! Several threads start calls on one communicator.

use crate::traffic::{message, neighbours};
use allfold::ErrorKind::Left;
use allfold::op::{Sum, from_fn};
use allfold::{Call, InPlace, Progress};
use allfold_harness::{Job, Medium, assert_fails, on_every_medium};
use std::thread;

/// The other threads, and the progress thread, advance the queue that the blocking collectives are in.
#[test]
fn threads_exchange_messages_while_a_blocking_operator_stays_on_its_own_thread() {
    for (medium, progress) in
        [(Medium::Starved, Progress::Caller), (Medium::Processes, Progress::Thread)]
    {
        let mut job = Job::new(3, medium).pieces_of(1024);
        job.config.progress = progress;
        job.run(|comm| {
            let (starter, (next, previous)) = (comm.starter().unwrap(), neighbours(&comm));
            let caller = thread::current().id();
            thread::scope(|threads| {
                for tag in 0..3 {
                    let starter = starter.clone();
                    threads.spawn(move || {
                        for len in (0..20).map(|turn| turn * turn * 250 + tag as usize) {
                            let input = message(starter.rank() + len, len);
                            let shift = starter.start(Call::send_receive(
                                input,
                                next,
                                vec![0; len],
                                previous,
                                tag,
                            ));
                            assert!(shift.wait().unwrap().output == message(previous + len, len));
                        }
                    });
                }
                let add = from_fn(|a: &u32, b: &u32| {
                    assert_eq!(thread::current().id(), caller);
                    a + b
                });
                for _ in 0..20 {
                    let mut vector = [1; 1000];
                    comm.allreduce(InPlace, &mut vector, add).unwrap();
                    assert_eq!(vector, [3; 1000]);
                }
            });
        });
    }
}

#[test]
fn a_rank_leaves_with_its_last_starter() {
    on_every_medium(2, |comm| {
        let twin = comm.duplicate().unwrap();
        if comm.rank() == 0 {
            let starter = twin.starter().unwrap();
            drop(twin);
            let sum = starter.start(Call::allreduce(InPlace, [1], Sum));
            assert_eq!(sum.wait().unwrap().output, [3]);
        } else {
            assert_eq!(twin.allreduce_scalar(2, Sum), Ok(3));
            assert_fails(twin.barrier(), Left, &[0], &[]);
        }
        comm.barrier().unwrap();
    });
}
