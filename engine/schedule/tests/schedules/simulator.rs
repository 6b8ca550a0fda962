//! Checks the simulator against closed formulas, measurements and the cost model.

use allfold_kernels::Kernels;
use allfold_kernels::op::{Op, Sum, from_fn};
use allfold_schedule::Algorithm::{self, *};
use allfold_schedule::Collective::{self, *};
use allfold_schedule::cost::{Cluster, Costs, Link, Model, Picos, Simulator, TooLarge, Vector};
use allfold_schedule::{Method, Placement, Shape};

/// The latency, and the times per byte of a transfer and of the operator, that fit a Cray T3E.
const L: Picos = 10_000_000;
const T: Picos = 7_400;
const O: Picos = 15_700;

/// 128 Ki doubles.
const N: u64 = 1 << 20;

const T3E: Cluster = uniform(Costs { latency: L, message: 0, transfer: T, operator: O });

/// Rolf Rabenseifner's measurements there: the ranks, and MB/s of reduce and of allreduce.
const MEASURED: [(usize, f64, f64); 15] = [
    (2, 75.4, 74.0),
    (3, 34.9, 29.4),
    (4, 49.1, 42.4),
    (6, 27.3, 23.3),
    (8, 41.1, 35.0),
    (12, 24.6, 20.9),
    (16, 38.0, 32.8),
    (24, 23.7, 19.7),
    (32, 35.1, 31.1),
    (48, 23.3, 19.7),
    (64, 34.1, 30.1),
    (96, 22.8, 19.2),
    (128, 34.4, 29.8),
    (192, 22.4, 18.7),
    (256, 33.9, 29.0),
];

/// With no pipelining.
const fn uniform(costs: Costs) -> Cluster {
    Cluster { node: costs, fabric: costs, piece_bytes: usize::MAX }
}

fn doubles(bytes: u64) -> Vector {
    Vector::new(bytes as usize / 8, Op::<f64>::kernel(&Sum, Kernels::best()).unwrap())
}

/// `algorithm` on `ranks` that fill their nodes in blocks.
fn placed(algorithm: Algorithm, ranks: usize, ranks_per_node: usize) -> Method {
    let placement = Placement::new((0..ranks).map(|rank| rank / ranks_per_node));
    Method { placement: Some(placement), ..algorithm.into() }
}

fn time(method: impl Into<Method>, collective: Collective, ranks: usize, on: Cluster) -> Picos {
    let simulator = Simulator::new(method, Shape::new(collective, ranks), on).unwrap();
    simulator.run(&doubles(N)).unwrap()
}

#[test]
fn rabenseifner_takes_what_its_formula_says() {
    assert_eq!(time(Rabenseifner, Reduce, 1, T3E), N * O, "a lone rank copies its input");
    for ranks in (2..=40).chain([255, 256, 257_usize]) {
        let (levels, q) = (u64::from(ranks.ilog2()), 1 << ranks.ilog2());
        let core = 2 * L * levels + (N - N / q) * (2 * T + O);
        let (pairing, serving) = match ranks.is_power_of_two() {
            true => (0, 0),
            false => (2 * L + N * (T + O / 2), L + N * T),
        };
        assert_eq!(time(Rabenseifner, Reduce, ranks, T3E), core + pairing, "{ranks}");
        assert_eq!(time(Rabenseifner, Allreduce, ranks, T3E), core + pairing + serving, "{ranks}");
    }
}

#[test]
fn a_binomial_tree_takes_what_its_formula_says() {
    for levels in 1..=10 {
        assert_eq!(time(Binomial, Reduce, 1 << levels, T3E), levels * (L + N * (T + O)));
        assert_eq!(time(Binomial, Broadcast, 1 << levels, T3E), levels * (L + N * T));
    }
}

#[test]
fn one_set_of_costs_gives_all_figures_of_the_t3e() {
    for (ranks, reduce, allreduce) in MEASURED {
        for (collective, measured) in [(Reduce, reduce), (Allreduce, allreduce)] {
            let simulated = N as f64 * 1e6 / time(Rabenseifner, collective, ranks, T3E) as f64;
            let error = (simulated / measured - 1.0).abs();
            assert!(error <= 0.15, "{collective} on {ranks}: {simulated} for {measured} MB/s");
        }
    }
}

#[test]
fn the_tree_falls_further_behind_as_the_ranks_grow() {
    for (tree, collective) in [(Binomial, Reduce), (Tree(2), Allreduce)] {
        let lag = |ranks| {
            time(tree, collective, ranks, T3E) as f64
                / time(Rabenseifner, collective, ranks, T3E) as f64
        };
        for first in [2, 3] {
            let lags = Vec::from_iter((0..7).map(|doublings| lag(first << doublings)));
            assert!(lags.is_sorted_by(|a, b| a < b), "{tree}: {lags:?}");
            assert!(lags[0] > 1.4 && lags[6] > 4.0, "{tree}: {lags:?}");
        }
    }
}

#[test]
fn pipelining_helps_where_data_flows_one_way() {
    let in_pieces = Cluster { piece_bytes: 16 << 10, ..T3E };
    for (algorithm, collective, gain) in
        [(Chain, Scan, 8.0), (Multiring(1), Reduce, 8.0), (Multiring(-2), Allreduce, 4.0)]
    {
        let [whole, piped] = [T3E, in_pieces].map(|on| time(algorithm, collective, 32, on));
        assert!(whole as f64 > gain * piped as f64, "{algorithm}: {whole} and {piped}");
    }
    let [whole, piped] = [T3E, in_pieces].map(|on| time(Rabenseifner, Allreduce, 32, on));
    assert!(whole < piped, "each piece waits for its answers");
}

/// On a node, a child writes the next piece while its parent is busy with this one.
#[test]
fn both_phases_of_an_allreduce_are_pipelined() {
    let (pieces, in_pieces) = (64, Cluster { piece_bytes: N as usize / 64, ..T3E });
    for algorithm in [Hypercube, Tree(2), Tree(3), Multiring(2)] {
        let method = &placed(algorithm, 32, 32);
        let [whole, piped] = [T3E, in_pieces].map(|on| time(method, Allreduce, 32, on));
        assert!(piped < whole, "{algorithm}: {whole} and {piped}");
        let simulator = Simulator::new(method, Shape::new(Allreduce, 32), in_pieces).unwrap();
        assert!(piped < pieces * simulator.run(&doubles(N / pieces)).unwrap(), "{algorithm}");
    }
}

#[test]
fn ranks_share_their_node_s_adapter() {
    let free = Costs { latency: 0, message: 0, transfer: 0, operator: 0 };
    let fabric = Costs { transfer: T, ..free };
    for ranks_per_node in [1, 2, 8] {
        let (ranks, two_nodes) = (2 * ranks_per_node, Cluster { fabric, ..uniform(free) });
        let time = |one| time(placed(one, ranks, ranks_per_node), Allreduce, ranks, two_nodes);
        // Every rank's vector crosses, or only one share of each node's total and of the result.
        assert_eq!(time(RecursiveDoubling), ranks_per_node as u64 * N * T);
        assert_eq!(time(Rabenseifner), N * T);
    }
}

#[test]
fn an_adapter_carries_one_vector_at_a_time_each_way() {
    let wires = uniform(Costs { latency: L, message: 0, transfer: T, operator: 0 });
    for collective in [Reduce, Broadcast, Allreduce] {
        assert_eq!(time(Flat, collective, 16, wires), L + 15 * N * T, "{collective}");
    }
}

#[test]
fn a_message_pays_for_the_link_that_it_takes() {
    let node = Costs { latency: 1000, message: 30, transfer: 100, operator: O };
    // The reader's half of the transfer overlaps with its operator.
    let hop = node.latency + 2 * node.message + N * (node.transfer / 2 + O);
    for (ranks_per_node, inside) in [(1, 0), (4, 2), (16, 4), (100, 4)] {
        let expected = inside * hop + (4 - inside) * (L + N * (T + O));
        let binomial = placed(Binomial, 16, ranks_per_node);
        assert_eq!(time(binomial, Reduce, 16, Cluster { node, ..T3E }), expected);
    }
    // On a node one write serves all readers.
    let written_once = time(placed(Flat, 16, 16), Broadcast, 16, Cluster { node, ..T3E });
    assert_eq!(written_once, node.latency + 2 * node.message + N * node.transfer);
}

/// The model reads four ranks and lets every round wait for its slowest, so it is closest where all
/// ranks do the same.
#[test]
fn the_cost_model_is_near_the_simulator_on_a_uniform_machine() {
    let costs = Costs { latency: 1_000_000, message: 50_000, transfer: 100, operator: 30 };
    let piece_bytes = 64 << 10;
    for (ranks, shared_slots) in
        [2, 7, 13, 16, 32].into_iter().flat_map(|x| [(x, true), (x, false)])
    {
        let ranks_per_node = if shared_slots { ranks } else { 1 };
        let cluster = Cluster { piece_bytes, ..uniform(costs) };
        let (link, mut model) =
            (Link { costs, shared_slots, overlaps_tiers: false, piece_bytes }, Model::new(ranks));
        let all = Algorithm::ALL.iter().flat_map(|&a| Collective::ALL.iter().map(move |&c| (a, c)));
        // The forms with counts have the same schedules.
        let all = all.filter(|&(_, of)| of == of.without_counts());
        for (algorithm, collective) in all.filter(|(algorithm, of)| algorithm.serves(*of)) {
            let shape = Shape::new(collective, ranks);
            let method = placed(algorithm, ranks, ranks_per_node);
            let simulator = Simulator::new(method, shape, cluster).unwrap();
            let factor = match (algorithm, collective) {
                (Flat | Rabenseifner | Ring | Halving, Allreduce | ReduceScatter) => 1.15,
                _ => 2.1,
            };
            for vector in [8, 32 << 10, 2 << 20].map(doubles) {
                let estimate = model.estimate(algorithm, shape, &vector, &link).total();
                let piece_bytes = model.piece_bytes(algorithm, shape, &vector, &link);
                let ratio =
                    estimate as f64 / simulator.run_in_pieces(&vector, piece_bytes).unwrap() as f64;
                assert!(
                    (1.0 / factor..=factor).contains(&ratio),
                    "{ratio}: {algorithm} {collective} on {ranks}, {vector:?}, {link:?}"
                );
            }
        }
    }
}

#[test]
fn short_blocks_are_passed_on_and_long_blocks_go_straight() {
    const RANKS: usize = 128;
    for (costs, shared_slots) in [(Costs::SHARED, true), (Costs::FABRIC, false)] {
        let (link, mut model) = (
            Link { costs, shared_slots, overlaps_tiers: false, piece_bytes: 256 << 10 },
            Model::new(RANKS),
        );
        for (collective, for_short) in
            [(Gather, [Flat, Binomial]), (Scatter, [Flat, Binomial]), (Alltoall, [Bruck; 2])]
        {
            let [short, long] = [8, 1 << 20].map(|block| {
                model.choose(
                    Shape::new(collective, RANKS),
                    &doubles(block * RANKS as u64),
                    false,
                    &link,
                )
            });
            assert!(
                for_short.contains(&short) && long == Pairwise,
                "{collective}: {short}, {long}, {link:?}"
            );
        }
    }
}

#[test]
fn what_is_too_large_is_refused() {
    let new = |algorithm, ranks, on| Simulator::new(algorithm, Shape::new(Allreduce, ranks), on);
    assert_eq!(new(Pairwise, 4096, T3E).err(), Some(TooLarge::Piece));
    let crumbs = new(Flat, 16, Cluster { piece_bytes: 8, ..T3E }).unwrap();
    assert_eq!(crumbs.run(&doubles(1 << 40)), Err(TooLarge::Call));
    assert_eq!(new(Flat, 16, T3E).unwrap().run(&doubles(1 << 60)), Err(TooLarge::Time));
}

/// The model skips the schedules of an algorithm that cannot win.
#[test]
fn no_algorithm_that_the_choice_skips_would_have_won() {
    let links = [(Costs::SHARED, true), (Costs::CROWDED, true), (Costs::FABRIC, false)];
    for (size, (costs, shared_slots)) in
        [2, 5, 17, 48, 131].into_iter().flat_map(|n| links.map(|link| (n, link)))
    {
        let link = Link { costs, shared_slots, overlaps_tiers: false, piece_bytes: 256 << 10 };
        let mut model = Model::new(size);
        for collective in
            [Allreduce, Reduce, Scan, Exscan, ReduceScatter, Gather, Scatter, Alltoall]
        {
            let shape = Shape::new(collective, size);
            for vector in (3..=27).step_by(2).map(|bits| doubles(1 << bits)) {
                let choice = model.choose(shape, &vector, true, &link);
                let best = model.estimate(choice, shape, &vector, &link).total();
                let long = Model::candidates(shape, &vector, true)
                    .filter(|one| matches!(one, Ring | Pairwise | FullTree));
                for one in long {
                    let time = model.estimate(one, shape, &vector, &link).total();
                    assert!(best <= time, "{one} beats {choice}: {shape:?}, {vector:?}, {link:?}");
                }
            }
        }
    }
}

/// The algorithm for an allreduce on two ranks in shared memory.
fn chosen_for_two(vector: &Vector) -> Algorithm {
    let link = Link {
        costs: Costs::SHARED,
        shared_slots: true,
        overlaps_tiers: false,
        piece_bytes: 256 << 10,
    };
    Model::new(2).choose(Shape::new(Allreduce, 2), vector, false, &link)
}

#[test]
fn replies_make_slices_pay_from_32_kib_on() {
    assert_eq!([16 << 10, 32 << 10].map(|bytes| chosen_for_two(&doubles(bytes))), [Flat, Sliced]);
}

#[test]
fn a_single_long_element_is_not_sliced() {
    let op = from_fn(|left: &[u64; 4096], _: &[u64; 4096]| *left);
    let kernel = Op::<[u64; 4096]>::kernel(&op, Kernels::best()).unwrap();
    assert_eq!([1, 2].map(|count| chosen_for_two(&Vector::new(count, kernel))), [Flat, Sliced]);
}
