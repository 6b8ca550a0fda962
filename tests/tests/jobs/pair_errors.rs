//! Sends and receives that fail, and peers that leave.

use crate::traffic::message;
use allfold::ErrorKind::{Abandoned, Aborted, InvalidArgument, Left, Mismatch, TimedOut};
use allfold::{Call, Communicator, Result};
use allfold_harness::{Job, Medium, assert_fails, on_every_medium};
use std::time::Duration;

#[test]
fn a_message_that_does_not_fit_names_both_ranks_on_both() {
    for (len, problem) in
        [(9, "room for only 8 bytes"), (200_000, "room for only 8"), (7, "whole elements of 4")]
    {
        for is_buffered in [false, true] {
            Job::new(2, if is_buffered { Medium::SharedMemory } else { Medium::Starved }).run(
                |comm| {
                    let (mut room, sent) = ([5_u32; 3], format!("rank 0 sent {len} bytes"));
                    let outcome = if comm.rank() == 0 {
                        let _long = comm.start(Call::send(message(0, len), 1, 0));
                        comm.send(&[0], 1, 1).and_then(|()| comm.barrier())
                    } else {
                        is_buffered
                            .then(|| comm.receive(&mut [0], 0, 1).map(drop))
                            .transpose()
                            .unwrap();
                        comm.receive(&mut room[..2], 0, 0).map(drop)
                    };
                    let error =
                        assert_fails(outcome, Mismatch, &[0, 1], &[&sent, "of rank 1", problem]);
                    assert_eq!((room, comm.send(&[0], 0, 0)), ([5; 3], Err(error)));
                },
            );
        }
    }
}

#[test]
fn a_peer_out_of_range_is_refused() {
    allfold::loopback(1, |comm| {
        assert_fails(comm.send(&[0], 1, 0), InvalidArgument, &[0], &["to rank 1"])
    });
}

#[test]
fn what_a_peer_sent_before_it_left_arrives_and_then_the_peer_is_named() {
    on_every_medium(2, |comm| {
        let (twin, bytes) = (comm.duplicate().unwrap(), message(0, 40_000));
        if comm.rank() == 0 {
            comm.send(&bytes, 1, 0).unwrap();
            return drop((comm, twin));
        }
        assert_fails(twin.barrier(), Left, &[0], &[]);
        let mut room = vec![0; bytes.len()];
        assert!(*comm.receive(&mut room, 0, 0).unwrap() == bytes);
        assert_fails(comm.receive::<u8>(&mut room, 0, 0).map(drop), Left, &[0], &["rank 0"]);
    });
}

#[test]
fn a_long_send_names_a_peer_that_has_left() {
    for medium in [Medium::StarvedFabric, Medium::Processes] {
        Job::new(2, medium).run(|comm| {
            if comm.rank() == 0 {
                assert_fails(comm.send(&message(0, 1 << 20), 1, 0), Left, &[1], &["rank 1"]);
            }
        });
    }
}

#[test]
fn a_call_that_nothing_matches_times_out_and_names_its_peer() {
    let short = Duration::from_millis(20);
    for (is_send, peer) in [(false, 1), (true, 1), (false, 0), (true, 0)] {
        Job::new(2, Medium::SharedMemory).run(|comm| {
            let twin = comm.duplicate().unwrap();
            if comm.rank() == 0 {
                let outcome = match is_send {
                    true => {
                        twin.run(Call::send(message(0, 1 << 20), peer, 7).timeout(short)).map(drop)
                    }
                    false => twin.run(Call::receive([0], peer, 7).timeout(short)).map(drop),
                };
                assert_fails(outcome, TimedOut, &[peer], &["tag 7"]);
            }
            comm.barrier().unwrap();
        });
    }
}

/// Starts a receive, waits briefly, and takes the receive back.
fn probe(comm: &Communicator, limit: Duration) -> Result<()> {
    let mut receive = comm.start(Call::receive([0], 0, 1).timeout(Duration::from_millis(200)));
    receive.wait_for(limit).map(|_| assert!(receive.cancel()))
}

#[test]
fn calls_that_come_and_go_hide_no_departure() {
    on_every_medium(2, |comm| {
        if comm.rank() == 1 {
            let error =
                std::iter::repeat_with(|| probe(&comm, Duration::ZERO)).find(Result::is_err);
            assert_fails(error.unwrap(), Left, &[0], &[]);
        }
    });
}

#[test]
fn a_time_out_counts_neither_less_nor_more_for_other_calls_to_the_peer() {
    Job::new(2, Medium::SharedMemory).run(|comm| {
        let twin = comm.duplicate().unwrap();
        if comm.rank() == 1 {
            // Together the probes wait for longer than the time-out of each.
            (0..60).for_each(|_| probe(&twin, Duration::from_millis(5)).unwrap());
            let mut receive =
                twin.start(Call::receive([0], 0, 7).timeout(Duration::from_millis(20)));
            let attempt = || probe(&twin, Duration::ZERO).and_then(|()| receive.test());
            let error = std::iter::repeat_with(attempt).find(Result::is_err);
            assert_fails(error.unwrap().map(drop), TimedOut, &[0], &["tag 7"]);
        }
        comm.barrier().unwrap();
    });
}

/// Rank 0 waits for rank 1, which waits for rank 2, which waits for rank 3. Only rank 0's time-out is short.
#[test]
fn a_time_out_names_the_end_of_a_chain_of_waiting_ranks() {
    for is_collective in [false, true] {
        let outside = std::sync::Barrier::new(2);
        Job::new(4, Medium::SharedMemory).run(|comm| match comm.rank() {
            0 => {
                let timeout = Duration::from_secs(1);
                let outcome = match is_collective {
                    true => comm.run(Call::broadcast([0], 1).timeout(timeout)),
                    false => comm.run(Call::receive([0], 1, 0).timeout(timeout)),
                };
                outside.wait();
                assert_fails(outcome.map(drop), TimedOut, &[3], &[]);
            }
            3 => _ = outside.wait(),
            // A receive depends only on its peer, so it outlasts the error of rank 0.
            rank => {
                _ = assert_fails(comm.receive(&mut [0], rank + 1, 0).map(drop), Left, &[3], &[])
            }
        });
    }
}

#[test]
fn an_abort_ends_a_receive_on_both_ranks() {
    on_every_medium(2, |comm| {
        let receive = comm.start(Call::receive([0], 1 - comm.rank(), 0).timeout(Duration::MAX));
        if comm.rank() == 1 {
            let handle = comm.abort_handle();
            std::thread::spawn(move || handle.abort("enough"));
        }
        assert_fails(receive.wait().map(drop), Aborted, &[1], &["enough"]);
    });
}

#[test]
fn a_dropped_send_breaks_the_communicator() {
    on_every_medium(2, |comm| {
        if comm.rank() == 0 {
            drop(comm.start(Call::send(message(0, 1 << 20), 1, 0)));
        }
        let outcome = comm.receive(&mut vec![0_u8; 1 << 20], 0, 1).map(drop);
        assert_fails(outcome, Abandoned, &[0], &["send(to rank 1, tag 0)"]);
    });
}

/// Rank 0 waits for a message from rank 1, which is in a barrier. Only one rank's time-out is short.
#[test]
fn a_collective_names_the_rank_whose_receive_waits_for_one_of_its_members() {
    for impatient in [1, 2] {
        Job::new(3, Medium::SharedMemory).run(|comm| {
            let outcome = match comm.rank() {
                0 => comm.receive(&mut [0], 1, 0).map(drop),
                rank if rank == impatient => {
                    comm.run(Call::barrier().timeout(Duration::from_secs(1))).map(drop)
                }
                _ => comm.barrier(),
            };
            assert_fails(outcome, TimedOut, &[0], &["rank 0 never entered it"]);
        });
    }
}
