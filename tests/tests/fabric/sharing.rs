//! All communicators of a rank share one endpoint, and none holds up or breaks another.

use crate::footprint::{descriptors, held};
use crate::{job, run};
use allfold::op::Sum;
use allfold::{Call, Communicator, InPlace};
use allfold_harness::random;
use memmap2::MmapMut;
use nix::sys::resource::{Resource, setrlimit};
use std::thread::sleep;
use std::time::Duration;

#[test]
fn a_thousand_duplicates_take_no_descriptor_and_little_memory() {
    run(&job(2), |comm| {
        setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024).unwrap();
        let mut vector = vec![0_u8; 200_000];
        let mut used = |comm: Communicator| {
            assert_eq!(comm.allreduce_scalar(1, Sum), Ok(2));
            comm.allreduce(InPlace, &mut vector, Sum).unwrap();
            comm
        };
        let comm = used(comm);
        let before = (held(), descriptors());
        let duplicates = Vec::from_iter((0..1000).map(|_| used(comm.duplicate().unwrap())));
        let kib: usize = (0..2).map(|kind| held()[kind].saturating_sub(before.0[kind])).sum();
        println!("{} duplicates take {kib} KiB", duplicates.len());
        assert!(kib << 10 < 100_000_000 && descriptors() <= before.1, "{kib} KiB");
        comm.barrier().unwrap();
    });
}

/// Rank 1 takes the communicators in the opposite order, so all other messages lie before the one that it needs.
#[test]
fn messages_that_nobody_expects_yet_hold_up_no_other_communicator() {
    run(&job(2), |comm| {
        let comms = Vec::from_iter((0..100).map(|_| comm.duplicate().unwrap()));
        let count = |index: usize| [1, 1000, 20_000][index % 3];
        if comm.rank() == 0 {
            let start = |(index, comm): (usize, &Communicator)| {
                comm.start(Call::broadcast(vec![index; count(index)], 0))
            };
            Vec::from_iter(comms.iter().enumerate().map(start))
                .into_iter()
                .for_each(|it| drop(it.wait().unwrap()));
        } else {
            for (index, comm) in comms.iter().enumerate().rev() {
                let mut vector = vec![0; count(index)];
                comm.broadcast(&mut vector, 0).unwrap();
                assert!(vector == vec![index; count(index)]);
            }
        }
        comm.finish().unwrap();
    });
}

/// A rank abandons a long call at a random point, and overwrites and unmaps its vector at once. Its peer has not
/// entered the call, has entered it and then sleeps, or is in the middle of it.
#[test]
fn a_broken_communicator_gives_its_memory_back_and_breaks_no_other() {
    const COUNT: usize = (6 << 20) / size_of::<u64>();
    const WARM_TURNS: usize = 12;
    run(&job(2), |comm| {
        let (mut warm, mut other) = (0, vec![0_u64; COUNT / 8]);
        for turn in 0..3 * WARM_TURNS {
            let (doomed, mut memory) =
                (comm.duplicate().unwrap(), MmapMut::map_anon(8 * COUNT).unwrap());
            let vector: &mut [u64] = bytemuck::cast_slice_mut(&mut memory);
            vector.fill(1);
            other.fill(turn as u64);
            let beside = comm.start(Call::allreduce(InPlace, other, Sum));
            let pause = |when| sleep(Duration::from_millis(if turn % 3 == when { 20 } else { 0 }));
            if comm.rank() == turn % 2 {
                allfold::scope(|scope| {
                    let mut request =
                        scope.start(&doomed, Call::allreduce(InPlace, &mut *vector, Sum));
                    for _ in 0..random(0, turn) % 8 {
                        request.wait_for(Duration::from_micros(300)).unwrap();
                    }
                    request.cancel();
                });
                vector.fill(7);
            } else {
                pause(0);
                let outcome = allfold::scope(|scope| {
                    let request = scope.start(&doomed, Call::allreduce(InPlace, &mut *vector, Sum));
                    pause(1);
                    request.wait().map(drop)
                });
                assert!(outcome.is_err() || vector.iter().all(|&sum| sum == 2), "a wrong result");
                assert!(vector.iter().all(|&value| value <= 2), "a late read");
            }
            drop(memory);
            other = beside.wait().unwrap().output;
            assert!(other.iter().all(|&sum| sum == 2 * turn as u64));
            comm.barrier().unwrap();
            warm = if turn == WARM_TURNS { held()[1] } else { warm };
        }
        // Each failure would otherwise keep a piece or more.
        assert!(held()[1] <= warm + (8 << 10), "{warm} KiB have grown to {}", held()[1]);
    });
}
