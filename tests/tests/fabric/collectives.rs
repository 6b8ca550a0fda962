//! Every collective gives the reference's bits over the fabric.

use crate::{connector, job, provider, run};
use allfold::Collective::{self, *};
use allfold::op::Sum;
use allfold::transport::{Exchange, thread_exchanges};
use allfold::{Builder, Communicator, Operator, f16};
use allfold_harness::{Case, REDUCTIONS, choices};

/// Checks `case` with floats whose sums depend on their order, apart and in place.
fn check(comm: &Communicator, case: Case) {
    let in_place = Case { in_place: u64::MAX, started: 0b10, ..case.clone() };
    if REDUCTIONS.contains(&case.collective) {
        case.check::<f64>(comm, Operator::Sum);
        in_place.check::<f16>(comm, Operator::Avg);
    } else {
        [case, in_place].iter().for_each(|case| case.check_copy::<u64>(comm));
    }
}

fn with_data() -> impl Iterator<Item = Collective> {
    Collective::ALL.iter().copied().filter(|&collective| collective != Barrier)
}

/// An empty vector, then lengths that are injected, sent eagerly, registered, and cut into segments.
#[test]
fn every_collective_at_every_length() {
    for size in [1, 2, 3, 5] {
        run(&job(size), |comm| {
            for (collective, root) in with_data().zip((0..size).cycle()) {
                for count in [0, 1, 9, 25, 3000, 70_001] {
                    let count =
                        if collective.has_blocks() { count / size + count % 2 } else { count };
                    check(&comm, Case { root, ..Case::new(collective, count) });
                }
                comm.barrier().unwrap();
            }
            comm.finish().unwrap();
        });
    }
}

/// libfabric's own shared memory lets a reader fetch a message, so every message is copied.
#[test]
fn a_provider_that_gets_no_user_memory_and_injects_nothing() {
    let mut job = job(3);
    job.config.transport = allfold::TransportKind::Ofi;
    (job.config.provider, job.config.interface) = (Some("shm".into()), Some("lo".into()));
    job.run(|comm| {
        assert_eq!(comm.fabric().unwrap().provider, "shm");
        for (collective, count) in with_data().zip([1, 150_000].into_iter().cycle()) {
            check(&comm, Case::new(collective, count));
        }
        comm.finish().unwrap();
    });
}

/// With tiny segments and pieces, which do not hold a whole number of elements or blocks.
#[test]
fn every_algorithm_folds_segments_as_they_arrive() {
    let connector = connector().with_sizes(100, 1024);
    for size in [2, 5] {
        std::thread::scope(|threads| {
            for (rank, mut exchange) in thread_exchanges(size).into_iter().enumerate() {
                let (builder, connector) = (Builder::new(rank, size), connector.clone());
                threads.spawn(move || {
                    let builder = builder.config(job(size).config);
                    let comm = builder.connect_over(connector, |mine| exchange.allgather(mine));
                    let comm = comm.unwrap();
                    for collective in with_data() {
                        for (choice, root) in choices(collective).into_iter().zip((0..size).cycle())
                        {
                            let count = if collective.has_blocks() { 301 / size } else { 301 };
                            check(&comm, Case { choice, root, ..Case::new(collective, count) });
                        }
                    }
                });
            }
        });
    }
}

/// verbs on Soft-RoCE takes at most 8 MiB in a message.
#[test]
fn vectors_beyond_the_largest_message() {
    const BLOCK: usize = (3 << 20) / size_of::<u64>();
    run(&job(3), |comm| {
        let (rank, mut output) = (comm.rank() as u64, vec![0; 3 * BLOCK]);
        let input = Vec::from_iter((0..3 * BLOCK as u64).map(|index| index << 8 | 1 << rank));
        let is_sum_of = |ranks: u64, first: usize, output: &[u64]| {
            let sum = |index: u64| ranks * (index << 8) + (1 << ranks) - 1;
            output.iter().zip(first as u64..).all(|(&value, index)| value == sum(index))
        };
        comm.allreduce(&input, &mut output, Sum).unwrap();
        assert!(is_sum_of(3, 0, &output));
        comm.scan(&input, &mut output, Sum).unwrap();
        assert!(is_sum_of(rank + 1, 0, &output));
        comm.exscan(&input, &mut output, Sum).unwrap();
        assert!(is_sum_of(rank.max(1), 0, &output));
        comm.reduce(&input, &mut output, Sum, 1).unwrap();
        assert!(rank != 1 || is_sum_of(3, 0, &output));
        comm.reduce_scatter_block(&input, &mut output[..BLOCK], Sum).unwrap();
        assert!(is_sum_of(3, comm.rank() * BLOCK, &output[..BLOCK]));
    });
}

/// A registration that was kept by address would now mean the old pages.
#[test]
fn memory_that_is_unmapped_and_mapped_again() {
    const COUNT: usize = 40_000;
    run(&job(2), |comm| {
        let mut addresses = Vec::new();
        for turn in 1..=4_u64 {
            let mut memory = memmap2::MmapMut::map_anon(8 * COUNT).unwrap();
            addresses.push(memory.as_ptr());
            let vector: &mut [u64] = bytemuck::cast_slice_mut(&mut memory);
            vector.fill(turn * comm.rank() as u64);
            comm.broadcast(vector, 1).unwrap();
            assert!(vector.iter().all(|&value| value == turn));
        }
        assert!(addresses.windows(2).any(|pair| pair[0] == pair[1]), "no address came again");
    });
}

/// On verbs a registration shows as locked memory. Other providers need none.
#[test]
fn a_shared_buffer_is_registered_when_it_is_made_and_no_call_adds_to_that() {
    const KIB: usize = 1024;
    run(&job(2), |comm| {
        let pinned = || crate::footprint::held()[0];
        let sum = |vector: &mut [u8]| {
            vector.fill(1);
            comm.allreduce(allfold::InPlace, vector, Sum).unwrap();
            assert!(vector == vec![2; vector.len()]);
        };
        // The transport's own memory grows to what this call needs.
        sum(&mut comm.shared_buffer(KIB << 10).unwrap());
        comm.barrier().unwrap();
        let before = pinned();
        let mut buffer = comm.shared_buffer((2 * KIB) << 10).unwrap();
        let registered = pinned();
        assert_eq!(registered >= before + KIB, provider() == "verbs", "{before} to {registered}");
        buffer.chunks_mut(KIB << 10).for_each(sum);
        assert!(pinned() <= registered);
        check(&comm, Case { shared: 0b01, ..Case::new(Scan, 3000) });
    });
}

#[test]
fn groups_have_the_fabric_too_and_outlive_their_parent() {
    run(&job(4), |comm| {
        let (half, twin) = (comm.split(comm.rank() % 2, 0).unwrap(), comm.duplicate().unwrap());
        assert_eq!(half.fabric(), comm.fabric());
        drop(comm);
        std::thread::scope(|threads| {
            for group in [half, twin] {
                threads.spawn(move || check(&group, Case::new(Allreduce, 5000)));
            }
        });
    });
}

/// When the writer exits, its last messages are still on their way or in the reader's kernel.
#[test]
fn a_rank_that_only_sends_may_exit_at_once() {
    for count in [1, 2000, 40_000] {
        run(&job(2), |comm| {
            comm.barrier().unwrap();
            for turn in 0..45 {
                if comm.rank() == 0 && turn >= 34 {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
                let mut vector = vec![turn * comm.rank(); count];
                comm.broadcast(&mut vector, 1).unwrap();
                assert_eq!(vector, vec![turn; count]);
            }
        });
    }
}
