//! Sends and receives inside hosts and between them.

#[path = "../jobs/traffic.rs"]
mod traffic;

use crate::{BLOCKS, Job, ROUND_ROBIN};
use allfold_harness::exit;
use traffic::{every_length, message, random_traffic, ring_of_blocking_sends};

#[test]
fn messages_arrive_over_both_transports_at_once() {
    for (placement, variables) in
        [(BLOCKS, &[][..]), (ROUND_ROBIN, &[("ALLFOLD_PROGRESS", "thread")])]
    {
        Job { variables, ..Job::new(placement) }.run("shm+tcp", |comm| {
            every_length(&comm);
            ring_of_blocking_sends(&comm, 200);
            (0..3).for_each(|seed| random_traffic(&comm, seed));
            comm.finish().unwrap();
        });
    }
}

/// Rank 0 receives one sender's messages after another, so the later senders of short messages are long gone.
#[test]
fn a_sender_may_exit_right_after_its_last_send() {
    for lens in [&[8, 40_000][..], &[3 << 20, 8]] {
        Job::new(BLOCKS).run("shm+tcp", |comm| {
            if comm.rank() > 0 {
                lens.iter().for_each(|&len| comm.send(&message(comm.rank(), len), 0, 0).unwrap());
                exit();
            }
            for from in 1..comm.size() {
                for &len in lens {
                    assert!(
                        *comm.receive(&mut vec![0_u8; len], from, 0).unwrap() == message(from, len)
                    );
                }
            }
        });
    }
}
