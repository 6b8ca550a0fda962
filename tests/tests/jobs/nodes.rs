//! Jobs on several nodes with several ranks each, which is what `hierarchical` is for.

use allfold::Algorithm::{self, Flat, Hierarchical};
use allfold::Collective::{self, *};
use allfold::op::{Sum, from_fn};
use allfold::{Communicator, InPlace, Operator, Order, f16};
use allfold_harness::types::{Closure, check_closure};
use allfold_harness::{Case, Choice, FABRICS, Job, Medium, REDUCTIONS};
use allfold_loopback::{Injector, Step};
use std::sync::Mutex;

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

/// The costs for which `hierarchical` takes its long form.
const LONG_FORM: [f64; 3] = FABRICS[2];

/// The counts are for one piece, two, and several with a short last one.
#[test]
fn overlapped_tiers_keep_the_default_order() {
    for (nodes, medium, piece_bytes, counts) in [
        (blocks(&[2, 2]), Medium::StarvedFabric, 512, &[0, 60, 65, 200][..]),
        (blocks(&[3, 2, 1]), Medium::Starved, 512, &[150]),
        (blocks(&[2; 9]), Medium::Fabric, 2048, &[600]),
        (round_robin(7, 3), Medium::StarvedFabric, 1024, &[300]),
        (blocks(&[2, 3]), Medium::Fabric, 64, &[20]),
    ] {
        let job = Job::tiered(&nodes, medium).pieces_of(piece_bytes).priced(LONG_FORM);
        job.run(|comm| counts.iter().for_each(|&count| check_every_collective(&comm, count)));
    }
}

/// The operator sees which ranks it combines, and asks the fabric what the rank has last done there.
#[test]
fn a_rank_folds_its_node_s_inputs_while_its_messages_cross_the_fabric() {
    const RANKS_PER_NODE: usize = 4;
    const PIECES: usize = 5;
    const PIECE_LEN: usize = 64;
    const WATCHED: usize = 6;
    let injector = Injector::new(WATCHED);
    let mut job = Job::tiered(&blocks(&[RANKS_PER_NODE; 4]), Medium::Fabric)
        .pieces_of(PIECE_LEN * size_of::<[usize; 2]>())
        .priced(LONG_FORM);
    job.injector = Some(injector.clone());
    job.run(|comm| {
        let is_watched = comm.rank() == WATCHED;
        for collective in [Allreduce, Reduce, ReduceScatter] {
            let (last_step, folds) = (Mutex::new(None), Mutex::new(Vec::new()));
            // An element is the first and the last rank of a total.
            let span = from_fn(|&[first, _]: &[usize; 2], &[_, last]: &[usize; 2]| {
                // Only the fold of the node's inputs joins the node's first two ranks.
                if is_watched && [first, last] == [RANKS_PER_NODE, RANKS_PER_NODE + 1] {
                    let mut last_step = last_step.lock().unwrap();
                    *last_step = injector.take_steps().pop().or(*last_step);
                    folds.lock().unwrap().push(*last_step == Some(Step::Write));
                }
                [first, last]
            });
            let input = vec![[comm.rank(); 2]; PIECES * PIECE_LEN];
            let mut output = input.clone();
            let own = input.len() / comm.size();
            match collective {
                Allreduce => comm.allreduce(&input, &mut output, span),
                Reduce => comm.reduce(&input, &mut output, span, 0).map(drop),
                _ => comm.reduce_scatter_block(&input, &mut output[..own], span),
            }
            .unwrap();
            assert_eq!(comm.last_algorithm(), Some(Hierarchical));
            if is_watched {
                // Only the first piece is folded while the fabric is idle.
                let (folds, share) = (folds.into_inner().unwrap(), PIECE_LEN / RANKS_PER_NODE);
                let overlapped = folds.iter().filter(|&&is_sending| is_sending).count();
                assert_eq!(folds.len(), PIECES * share, "{collective}");
                assert_eq!(overlapped, (PIECES - 1) * share, "{collective}");
            }
        }
    });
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
