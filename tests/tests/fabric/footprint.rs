//! What a rank holds does not grow with the vector, the calls, or the peers that it never talks to.

use crate::{job, run};
use allfold::op::Sum;
use allfold::{Algorithm, Call, InPlace};

/// The KiB of this process that are registered, and that are private and in memory.
pub(crate) fn held() -> [usize; 2] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    ["VmPin:", "RssAnon:"].map(|name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    })
}

pub(crate) fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Two ranks of eight talk, in a communicator of the two and in one of all.
#[test]
fn silent_peers_cost_no_memory_and_no_connection() {
    run(&job(8), |comm| {
        let mut vector = vec![1_u64; 100_000];
        let mut cost = |color: usize| {
            let before = (held(), descriptors());
            let group = comm.split(color, 0).unwrap();
            group.subcube_allreduce(InPlace, &mut vector, Sum, 1).unwrap();
            let grown = [0, 1].map(|kind| held()[kind].saturating_sub(before.0[kind]));
            (grown, descriptors() - before.1, group)
        };
        let warm = cost(0);
        let (pair, all) = (cost(comm.rank() / 2), cost(0));
        assert!(all.0[0] <= pair.0[0] + 64 && all.0[1] <= pair.0[1] + 1024, "{all:?} {pair:?}");
        // The out-of-band channel may have called a rank that was slow.
        assert!(all.1 <= pair.1 + 2, "{all:?} {pair:?}");
        comm.barrier().unwrap();
        drop(warm);
    });
}

#[test]
fn longer_vectors_and_further_calls_cost_nothing_more() {
    const COUNT: usize = (16 << 20) / size_of::<u32>();
    run(&job(2), |comm| {
        let mut vector = vec![1_u32; COUNT];
        let mut flat = |count| {
            let call = Call::allreduce(InPlace, &mut vector[..count], Sum);
            comm.run(call.algorithm(Algorithm::Flat)).unwrap();
        };
        [1, 3000, COUNT / 4].into_iter().for_each(&mut flat);
        let before = held();
        (0..300).map(|turn| [1, 3000][turn % 2]).chain([COUNT]).for_each(&mut flat);
        let after = held();
        assert!(after[0] <= before[0] && after[1] <= before[1] + 4096, "{before:?} to {after:?}");
    });
}

#[test]
fn communicators_that_are_dropped_leave_nothing_behind() {
    run(&job(2), |comm| {
        let cycle = |_| assert_eq!(comm.duplicate().unwrap().allreduce_scalar(1, Sum), Ok(2));
        (0..3).for_each(cycle);
        let before = (held(), descriptors());
        (0..10).for_each(cycle);
        let after = (held(), descriptors());
        assert!(after.0[0] <= before.0[0] && after.1 <= before.1, "{before:?} to {after:?}");
        comm.barrier().unwrap();
    });
}
