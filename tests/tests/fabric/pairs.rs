//! Sends and receives over the fabric.

#[path = "../jobs/traffic.rs"]
mod traffic;

use crate::{job, run};
use allfold::ErrorKind::Died;
use allfold::{Call, Progress};
use allfold_harness::{assert_fails, exit};
use std::time::Duration;
use traffic::{every_length, message, random_traffic, ring_of_blocking_sends};

#[test]
fn every_length_and_random_traffic_arrive() {
    for (size, progress) in [(2, Progress::Caller), (3, Progress::Thread)] {
        let mut job = job(size);
        job.config.progress = progress;
        run(&job, |comm| {
            every_length(&comm);
            (0..5).for_each(|seed| random_traffic(&comm, seed));
            comm.finish().unwrap();
        });
    }
}

/// Over a network a send often overtakes the credit for the one before.
#[test]
fn a_ring_of_blocking_sends_within_the_promise_never_deadlocks() {
    for size in [2, 3] {
        run(&job(size), |comm| ring_of_blocking_sends(&comm, 1000));
    }
}

/// Each test of the last message may read only a few of the frames before it.
#[test]
fn rare_tests_find_the_message_of_a_sender_that_has_exited() {
    run(&job(2), |comm| {
        let twins = Vec::from_iter((0..24).map(|_| comm.duplicate().unwrap()));
        // Long messages widen the sockets' buffers, so that the sender below waits for nothing.
        (0..20).for_each(|_| comm.broadcast(&mut vec![0_u8; 1 << 20], 0).map(drop).unwrap());
        comm.barrier().unwrap();
        if comm.rank() == 0 {
            twins.iter().for_each(|twin| twin.send(&message(0, 20_000), 1, 0).unwrap());
            comm.send(&[7], 1, 0).unwrap();
            exit();
        }
        std::thread::sleep(Duration::from_millis(200));
        let mut last = comm.start(Call::receive([0], 0, 0));
        while !last.test().unwrap() {
            std::thread::sleep(Duration::from_millis(200));
        }
        assert_eq!(last.wait().unwrap().output, [7]);
    });
}

#[test]
fn a_sender_may_exit_right_after_its_last_send() {
    for lens in [&[8][..], &[1000; 100], &[40_000], &[8, 5 << 20]] {
        run(&job(2), |comm| {
            if comm.rank() == 0 {
                lens.iter().for_each(|&len| comm.send(&message(len, len), 1, 0).unwrap());
                exit();
            }
            for &len in lens {
                assert!(*comm.receive(&mut vec![0_u8; len], 0, 0).unwrap() == message(len, len));
            }
            assert_fails(comm.receive(&mut [0], 0, 0).map(drop), Died, &[0], &[]);
        });
    }
}
