//! Jobs on several nodes with several ranks each, which is what `hierarchical` is for.

use allfold::Algorithm::{self, Flat, Hierarchical};
use allfold::Collective::{self, *};
use allfold::op::Sum;
use allfold::{Communicator, InPlace, Operator, Order, f16};
use allfold_harness::types::{Closure, check_closure};
use allfold_harness::{Case, Choice, FABRICS, Job, Medium, REDUCTIONS};

const FORCED: Choice = Choice { algorithm: Some(Hierarchical) };

fn blocks(counts: &[usize]) -> Vec<usize> {
    (0..counts.len()).flat_map(|node| vec![node; counts[node]]).collect()
}

fn round_robin(size: usize, nodes: usize) -> Vec<usize> {
    (0..size).map(|rank| rank % nodes).collect()
}

/// Compares with the reference, which knows nothing of nodes.
fn check_every_collective(comm: &Communicator, count: usize) {
    let size = comm.size();
    for (turn, &collective) in
        Collective::ALL.iter().filter(|&&of| Hierarchical.serves(of)).enumerate()
    {
        let count = if collective.has_blocks() { count.div_ceil(size) } else { count };
        let root = (turn + count) % size;
        let apart = Case { choice: FORCED, root, ..Case::new(collective, count) };
        let mut mixed = Case { in_place: !0b100, root: size - 1 - root, ..apart.clone() };
        if collective == ReduceScatter {
            mixed.uneven = Some((0..size).map(|rank| rank % 3 * count).collect());
        }
        match collective {
            Barrier => drop(comm.run(allfold::Call::barrier().algorithm(Hierarchical)).unwrap()),
            Broadcast | Allgather | Allgatherv => {
                [apart, mixed].iter().for_each(|x| x.check_copy::<u64>(comm))
            }
            _ => {
                apart.check::<f16>(comm, Operator::Avg);
                apart.check::<i32>(comm, Operator::Sum);
                mixed.check::<f64>(comm, Operator::Sum);
                check_closure::<u64>(
                    &mixed,
                    comm,
                    &Closure { commutative: false, on_slices: true },
                );
            }
        }
    }
}

fn check_every_form(nodes: &[usize], medium: Medium, piece_bytes: usize, counts: &[usize]) {
    for fabric in FABRICS {
        let job = Job::on_nodes(nodes, medium).pieces_of(piece_bytes).priced(fabric);
        job.run(|comm| counts.iter().for_each(|&count| check_every_collective(&comm, count)));
    }
}

#[test]
fn uneven_nodes_keep_the_default_order() {
    check_every_form(&blocks(&[3, 2, 1]), Medium::StarvedFabric, 512, &[0, 1, 150]);
    check_every_form(&blocks(&[1, 5, 4, 3]), Medium::Starved, 2048, &[600]);
    check_every_form(&blocks(&[19, 2]), Medium::Fabric, 4096, &[700]);
}

#[test]
fn scattered_ranks_keep_the_default_order() {
    check_every_form(&round_robin(11, 3), Medium::StarvedFabric, 1024, &[3, 300]);
    check_every_form(&[0, 1, 1, 0, 2, 2, 2], Medium::Loopback, 64, &[20]);
}

/// With these costs, a job chooses the same algorithms on any number of CPUs.
const SLOW_FABRIC: [f64; 3] = [200_000.0, 50_000.0, 8.0];

fn chosen(comm: &Communicator, collective: Collective, count: usize) -> Option<Algorithm> {
    Case::new(collective, count).check::<f64>(comm, Operator::Sum);
    comm.last_algorithm()
}

#[test]
fn it_is_chosen_wherever_a_communicator_has_two_tiers() {
    let job = Job::on_nodes(&blocks(&[4, 4, 2]), Medium::Fabric).priced(SLOW_FABRIC);
    job.run(|comm| {
        for (collective, count) in REDUCTIONS.into_iter().flat_map(|of| [(of, 400), (of, 4000)]) {
            assert_eq!(chosen(&comm, collective, count), Some(Hierarchical), "{collective}");
        }
        let rank = comm.rank();
        // Halves of every node, whole nodes, and one rank of each.
        for (color, has_two_tiers) in [(rank % 2, true), (rank / 4, false), (rank % 4, false)] {
            let part = comm.split(color, rank).unwrap();
            assert_eq!(chosen(&part, Allreduce, 1) == Some(Hierarchical), has_two_tiers);
        }
    });
}

#[test]
fn floats_are_regrouped_by_node_only_if_any_order_is_allowed() {
    for (order, algorithm, sum) in [
        (Order::Fixed, Hierarchical, 0.0),
        (Order::Any, Hierarchical, 2.0),
        (Order::Any, Flat, 0.0),
    ] {
        let mut job = Job::on_nodes(&round_robin(4, 2), Medium::Fabric);
        job.config.order = order;
        job.config.algorithms.insert(Allreduce, algorithm);
        job.run(|comm| {
            let mut vector = [[1e30, 1.0, -1e30, 1.0][comm.rank()]];
            comm.allreduce(InPlace, &mut vector, Sum).unwrap();
            assert_eq!(vector, [sum]);
        });
    }
}

#[test]
fn a_described_machine_changes_the_plans_and_not_the_bits() {
    for (machine, size) in [("socket:2 l3:3 core:6", 35), ("socket:2 numa:2 l3:2 core:4", 32)] {
        let mut job = Job::new(size, Medium::SharedMemory);
        job.config.topology = Some(machine.parse().unwrap());
        job.run(|comm| {
            for collective in REDUCTIONS {
                for count in [1, if collective.has_blocks() { 100 } else { 3000 }] {
                    Case::new(collective, count).check::<f64>(&comm, Operator::Sum);
                }
            }
            comm.allreduce(InPlace, &mut vec![1.0; 30_000], Sum).unwrap();
            assert_eq!(comm.last_algorithm(), Some(Algorithm::Hierarchical));
            // These ranks share a cache.
            let few = comm.split(comm.rank() / 2, 0).unwrap();
            few.barrier().unwrap();
            assert_eq!(few.last_algorithm(), Some(Algorithm::Flat));
        });
    }
}
