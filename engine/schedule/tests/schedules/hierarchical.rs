//! `hierarchical` on many placements: through the verifier, and by what its schedules move.

use allfold_kernels::Kernels;
use allfold_kernels::op::{Op, Sum};
use allfold_schedule::Algorithm::{self, *};
use allfold_schedule::Collective::{self, *};
use allfold_schedule::cost::{Cluster, Costs, Link, Model, Simulator, Traffic, Vector};
use allfold_schedule::pipeline::Group;
use allfold_schedule::{
    Method, Placement, Schedule, Shape, Topology, Variant, brackets, locate, schedule, verify,
};

fn method(placement: &Placement, variant: Variant, any_brackets: bool) -> Method {
    Method { variant, any_brackets, placement: Some(placement.clone()), ..Hierarchical.into() }
}

/// The method on a transport that can overlap its tiers.
fn pipelined(placement: &Placement, variant: Variant, any_brackets: bool) -> Method {
    Method { overlaps_tiers: variant.is_sliced(), ..method(placement, variant, any_brackets) }
}

fn schedules(method: &Method, shape: Shape) -> Vec<Schedule> {
    (0..shape.size).map(|rank| schedule(method, shape, rank)).collect()
}

/// Numbers below a given bound, from a linear congruential generator.
fn generator(mut state: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    }
}

/// Verifies `collective` in `variant`. `random` picks the root, and whether totals are finished.
fn assert_right(method: &Method, collective: Collective, random: &mut impl FnMut(usize) -> usize) {
    let mut shape = Shape::new(collective, method.placement.as_ref().unwrap().size());
    shape.root = if collective.has_root() { random(shape.size) } else { 0 };
    shape.finishes = random(2) == 0;
    if let Err(flaw) = verify(method, shape, &schedules(method, shape)) {
        panic!("{method:?} on {shape:?}: {flaw}");
    }
}

/// Every collective with the default tree, and those that can with a tree of nodes.
fn calls() -> impl Iterator<Item = (Collective, bool)> {
    let regrouped = [Allreduce, Reduce, ReduceScatter].map(|collective| (collective, true));
    let served =
        Collective::ALL.iter().filter(|&&of| of == of.without_counts() && Hierarchical.serves(of));
    served.map(|&collective| (collective, false)).chain(regrouped)
}

/// Verifies one in `odds` of all calls in all variants.
fn verify_some(placement: &Placement, odds: usize, random: &mut impl FnMut(usize) -> usize) {
    for (collective, any_brackets) in calls() {
        for variant in Variant::all().filter(|&one| one.suited_to(collective) == one) {
            if random(odds) == 0 {
                assert_right(&method(placement, variant, any_brackets), collective, random);
            }
        }
    }
}

#[test]
fn it_is_right_on_every_placement_of_up_to_6_ranks() {
    let (mut placements, mut random) = (vec![vec![0]], generator(1));
    for bell_number in [1, 2, 5, 15, 52, 203] {
        assert_eq!(placements.len(), bell_number);
        for nodes in &placements {
            verify_some(&Placement::new(nodes.clone()), 1, &mut random);
        }
        let grow = |nodes: &Vec<usize>| {
            let fresh = nodes.iter().max().unwrap() + 1;
            Vec::from_iter((0..=fresh).map(|node| [nodes, &[node][..]].concat()))
        };
        placements = placements.iter().flat_map(grow).collect();
    }
}

#[test]
fn it_is_right_on_seeded_placements() {
    let mut random = generator(2);
    for (nodes, most) in [(2, 40), (7, 12), (24, 3)].repeat(30) {
        let counts = Vec::from_iter((0..2 + random(nodes)).map(|_| 1 + random(most)));
        let placement = match random(4) {
            0 => Placement::round_robin(&counts),
            1 => Placement::new((0..counts.iter().sum()).map(|_| random(counts.len()))),
            _ => Placement::blocks(&counts),
        };
        verify_some(&placement, 8, &mut random);
    }
}

/// These ranks have more peers than a round takes.
#[test]
fn it_is_right_on_nodes_of_very_different_sizes() {
    verify_some(&Placement::blocks(&[&[40][..], &[1; 36]].concat()), 1, &mut generator(3));
    verify_some(&Placement::blocks(&[1, 256]), 4, &mut generator(4));
    verify_some(&Placement::round_robin(&[35, 34]), 2, &mut generator(5));
}

#[test]
fn its_pipeline_is_right() {
    let mut random = generator(8);
    let seeded = Vec::from_iter((0..6).map(|_| Placement::new((0..14).map(|_| random(4)))));
    let blocks = [&[2, 2][..], &[3, 2, 1], &[8; 4], &[6; 3], &[2; 17], &[19, 1, 5]];
    let placements = blocks.map(Placement::blocks).into_iter().chain(seeded);
    for placement in placements.chain([Placement::round_robin(&[3; 3])]) {
        for (collective, any_brackets) in calls().filter(|&(of, _)| of != Barrier) {
            let method = pipelined(&placement, form(true, 4 << random(2)), any_brackets);
            assert_right(&method, collective, &mut random);
        }
    }
}

#[test]
fn the_verifier_rejects_wrong_pipelines() {
    let (placement, shape) = (Placement::blocks(&[2, 2]), Shape::new(Allreduce, 4));
    let method = pipelined(&placement, form(true, 4), false);
    let problem = |damage: &dyn Fn(&mut Vec<_>)| {
        let mut all = schedules(&method, shape);
        all.iter_mut().for_each(|one| damage(&mut one.pipeline.as_mut().unwrap().runs));
        verify(&method, shape, &all).unwrap_err().problem
    };
    // The runs: start, after, finish, start, before, finish.
    let tags = "the pipeline puts its tags out of order";
    assert_eq!(problem(&|runs| runs.swap(1, 4)), tags);
    let unmatched = problem(&|runs| runs[0].tag_shift = runs[0].tag_shift.wrapping_add(100));
    assert_eq!(unmatched, "deadlock: a message never comes");
    let fabric = "it uses the fabric while another round is under way there";
    assert_eq!(problem(&|runs| runs[2].group = Group::After), fabric);
    let too_soon = problem(&|runs| runs[1].group = Group::Before);
    assert!(too_soon.contains("does not hold blocks"), "{too_soon}");
}

#[test]
fn it_is_right_on_4096_ranks() {
    let method = method(&Placement::blocks(&[256; 16]), form(false, 4), false);
    assert_right(&method, Allreduce, &mut generator(6));
}

#[test]
fn on_one_tier_it_is_flat_or_sliced() {
    for placement in [None, Some(Placement::blocks(&[19])), Some(Placement::blocks(&[1; 19]))] {
        for (collective, any_brackets) in calls() {
            let shape = Shape::new(collective, 19);
            let long = if Sliced.serves(collective) { Sliced } else { Flat };
            for (variant, plain) in [(form(false, 2), Flat), (form(true, 8), long)] {
                let placement = placement.clone();
                let method = Method { variant, any_brackets, placement, ..Hierarchical.into() };
                assert_eq!(schedules(&method, shape), schedules(&plain.into(), shape));
            }
        }
    }
}

#[test]
fn if_any_order_is_allowed_a_node_s_ranks_are_combined_first() {
    let order_text = |collective, any_brackets| {
        let method = method(&Placement::round_robin(&[3, 2, 1]), form(true, 4), any_brackets);
        brackets(method, Shape::new(collective, 6), 5, 0).to_string()
    };
    assert_eq!(order_text(Allreduce, true), "(((a+d)+f)+(b+e))+c");
    assert_eq!([order_text(Allreduce, false), order_text(Scan, true)], ["((a+b)+(c+d))+(e+f)"; 2]);
}

fn form(is_sliced: bool, fan: usize) -> Variant {
    Variant::all().find(|one| (one.is_sliced(), one.fan()) == (is_sliced, fan)).unwrap()
}

fn doubles(bytes: usize) -> Vector {
    Vector::new(bytes / 8, Op::<f64>::kernel(&Sum, Kernels::best()).unwrap())
}

/// The bytes of the vector whose traffic is counted.
const N: u64 = 1 << 20;

/// The traffic of each rank, node by node.
fn traffic(method: &Method, collective: Collective) -> Vec<Vec<Traffic>> {
    let placement = method.placement.as_ref().unwrap();
    let shape = Shape::new(collective, placement.size());
    let on_node = |node| {
        let of = |&rank| {
            let is_across = |peer| placement.node_of(peer) != node;
            Traffic::of(&schedule(method, shape, rank), &doubles(N as usize), is_across)
        };
        placement.ranks_on(node).iter().map(of).collect()
    };
    (0..placement.nodes()).map(on_node).collect()
}

/// The most vectors that a node sends or receives over the fabric.
fn vectors_across(method: &Method, collective: Collective) -> f64 {
    let both_ways = |node: &Vec<Traffic>| {
        let sum = |part: fn(&Traffic) -> u64| node.iter().map(part).sum::<u64>();
        sum(|one| one.sent_across).max(sum(|one| one.received_across))
    };
    traffic(method, collective).iter().map(both_ways).max().unwrap() as f64 / N as f64
}

#[test]
fn a_node_that_is_one_subtree_sends_the_least_there_is() {
    for (placement, any_brackets) in [
        (Placement::blocks(&[16; 2]), false),
        (Placement::blocks(&[8; 3]), false),
        (Placement::blocks(&[4; 32]), false),
        (Placement::blocks(&[7; 16]), true),
        (Placement::round_robin(&[6; 5]), true),
    ] {
        let least = 2.0 - 2.0 / placement.nodes() as f64;
        let vectors = vectors_across(&method(&placement, form(true, 8), any_brackets), Allreduce);
        assert!((vectors / least - 1.0).abs() < 0.01, "{vectors} on {placement:?}");
    }
}

#[test]
fn other_nodes_send_about_a_vector_for_each_subtree_and_one_more() {
    let blocks = [&[3, 2, 1][..], &[48; 5], &[7; 20], &[28, 28, 5]].map(Placement::blocks);
    for placement in blocks.into_iter().chain([Placement::round_robin(&[8; 4])]) {
        let parts = placement.parts(Allreduce).iter().map(Vec::len).max().unwrap() as f64;
        let vectors = vectors_across(&method(&placement, form(true, 8), false), Allreduce);
        assert!(vectors < 1.25 * (parts + 1.0), "{vectors} for {parts} on {placement:?}");
    }
}

#[test]
fn a_long_scan_sends_no_more_for_more_ranks_on_a_node() {
    let vectors = |ranks| {
        vectors_across(&method(&Placement::blocks(&[ranks; 8]), form(true, 8), false), Scan)
    };
    // A share of seven totals comes in, and then the three subtrees before the last node.
    for ranks in [2, 32] {
        assert!((vectors(ranks) - 3.5).abs() < 0.01, "{} for {ranks}", vectors(ranks));
    }
}

#[test]
fn all_ranks_of_a_node_fold_and_carry_a_long_vector() {
    for counts in [&[3, 2, 1][..], &[16; 4], &[48; 3], &[256; 2]] {
        let method = method(&Placement::blocks(counts), form(true, 8), false);
        let is_even = counts.iter().all(|&count| count.is_power_of_two());
        for collective in [Allreduce, Reduce, Scan, Exscan, ReduceScatter] {
            for node in traffic(&method, collective) {
                let all: u64 = node.iter().map(|one| one.joined).sum();
                for one in &node {
                    assert!(one.sent_across + one.received_across > 0, "{collective}, {counts:?}");
                    let share = one.joined as f64 * node.len() as f64 / all as f64;
                    let is_scan = matches!(collective, Scan | Exscan);
                    let fair = if is_even && !is_scan { 0.99..1.01 } else { 0.2..2.5 };
                    assert!(fair.contains(&share), "{share} in {collective} on {counts:?}");
                }
            }
        }
    }
}

#[test]
fn a_short_vector_takes_few_rounds_and_few_messages_for_each_node() {
    for (nodes, fan, levels) in [(2, 2, 1), (16, 2, 4), (16, 4, 2), (64, 8, 2)] {
        let counts = vec![8; nodes];
        for (placement, any_brackets) in
            [(Placement::blocks(&counts), false), (Placement::round_robin(&counts), true)]
        {
            let method = method(&placement, form(false, fan), any_brackets);
            assert_eq!(schedule(&method, Shape::new(Allreduce, 8 * nodes), 0).rounds, levels + 2);
            for node in traffic(&method, Allreduce) {
                let messages: u64 = node.iter().map(|one| one.messages_across).sum();
                assert_eq!(messages as usize, levels * (fan - 1), "{placement:?}");
            }
        }
    }
}

const PIECE_BYTES: usize = 512 << 10;
const LINK: Link = Link {
    costs: Costs::FABRIC,
    shared_slots: true,
    overlaps_tiers: true,
    piece_bytes: PIECE_BYTES,
};

/// For each of the 23 sizes from 8 bytes to 32 MiB, what is chosen with the built-in costs.
fn choices(placement: &Placement, collective: Collective) -> Vec<Method> {
    let mut model = Model::on_nodes(placement.clone(), Costs::SHARED);
    let shape = Shape::new(collective, placement.size());
    let choose = |vector: Vector| {
        let algorithm = model.choose(shape, &vector, false, &LINK);
        model.method(algorithm, shape, &vector, false, &LINK)
    };
    (3..=25).map(|bits| doubles(1 << bits)).map(choose).collect()
}

#[test]
fn it_is_the_usual_choice_for_ranks_in_blocks() {
    for counts in [&[3, 2, 1][..], &[4; 4], &[16; 16], &[48; 10], &[128; 8]] {
        for collective in [Allreduce, Reduce, Scan, Exscan, ReduceScatter] {
            let choices = choices(&Placement::blocks(counts), collective);
            let taken = choices.iter().filter(|one| one.algorithm == Hierarchical).count();
            // On so few ranks, a sliced reduce-scatter is a single round and soon catches up.
            let least = if (counts, collective) == (&[3, 2, 1], ReduceScatter) { 8 } else { 12 };
            assert!(taken >= least, "{collective} on {counts:?}: {taken} times");
        }
    }
}

#[test]
fn the_form_follows_the_length() {
    let choices = choices(&Placement::blocks(&[16; 16]), Allreduce);
    assert!(choices.iter().all(|one| one.algorithm == Hierarchical));
    let are_sliced = Vec::from_iter(choices.iter().map(|one| one.variant.is_sliced()));
    assert!(are_sliced.is_sorted() && !are_sliced[0] && are_sliced[are_sliced.len() - 1]);
}

const LONG_CALLS: [Collective; 5] = [Allreduce, Reduce, ReduceScatter, Broadcast, Allgather];

/// Each placement has the most that a rank may move over the fabric, as a multiple of its node's mean. The
/// few ranks of a small part must send a whole vector.
#[test]
fn every_rank_of_a_node_drives_the_fabric_in_a_long_call() {
    for (counts, most) in
        [(&[8; 4][..], 1.25), (&[16; 16], 1.15), (&[6; 3], 1.75), (&[12, 7, 16, 3], 2.75)]
    {
        let placement = Placement::blocks(counts);
        let mut model = Model::on_nodes(placement.clone(), Costs::SHARED);
        for collective in LONG_CALLS {
            let (shape, call) = (Shape::new(collective, placement.size()), (collective, counts));
            let chosen = model.select(Some(Hierarchical), shape, &doubles(4 << 20), false, &LINK);
            assert!(chosen.method.overlaps_tiers, "{call:?}");
            for node in traffic(&chosen.method, collective) {
                let across = node.iter().map(|one| one.sent_across + one.received_across);
                let mean = across.clone().sum::<u64>() as f64 / node.len() as f64;
                let shares = Vec::from_iter(across.map(|bytes| bytes as f64 / mean));
                assert!(shares.iter().all(|&x| 0.0 < x && x < most), "{call:?}: {shares:?}");
                // A rank only receives if the result of its slice stays on its node.
                let thirds = if matches!(collective, Reduce | ReduceScatter) { 2 } else { 3 };
                let senders = node.iter().filter(|one| one.sent_across > 0).count();
                assert!(3 * senders >= thirds * node.len(), "{call:?}: {senders} ranks send");
            }
        }
    }
}

#[test]
fn a_pipeline_hides_the_work_inside_the_nodes_in_the_simulator_and_in_the_model() {
    let cluster = Cluster { node: Costs::SHARED, fabric: Costs::FABRIC, piece_bytes: PIECE_BYTES };
    let (placement, vector) = (Placement::blocks(&[8; 4]), doubles(16 << 20));
    let mut model = Model::on_nodes(placement.clone(), Costs::SHARED);
    for collective in LONG_CALLS {
        let shape = Shape::new(collective, placement.size());
        let [plain, overlapped] =
            [method, pipelined].map(|of| of(&placement, form(true, 4), false));
        let [before, after] = [&plain, &overlapped].map(|method| {
            Simulator::new(method, shape, cluster).unwrap().run(&vector).unwrap() as f64
        });
        let estimate = model.estimate(&overlapped, shape, &vector, &LINK).total() as f64;
        assert!(before / after > 1.3, "{collective}: from {before} to {after}");
        assert!((estimate / after - 1.0).abs() < 0.1, "{collective}: {estimate} for {after}");
    }
}

#[test]
fn it_is_not_chosen_where_it_loses_or_on_one_tier() {
    assert_eq!(choices(&Placement::round_robin(&[8; 8]), Allreduce)[0].algorithm, Flat);
    for &collective in Collective::ALL {
        let mut all = Model::candidates(Shape::new(collective, 8), &doubles(8), true);
        assert!(all.all(|one| one != Hierarchical));
    }
}

#[test]
fn what_is_chosen_on_two_tiers_is_nearly_the_fastest_in_the_simulator() {
    let cluster = Cluster { node: Costs::SHARED, fabric: Costs::FABRIC, piece_bytes: PIECE_BYTES };
    for placement in [&[3, 2, 1][..], &[8; 3], &[12; 6]].map(Placement::blocks) {
        let mut model = Model::on_nodes(placement.clone(), Costs::SHARED);
        for &collective in Collective::ALL.iter().filter(|&&of| of == of.without_counts()) {
            let shape = Shape::new(collective, placement.size());
            let others = Model::candidates(shape, &doubles(8), false)
                .map(|one: Algorithm| Method { placement: Some(placement.clone()), ..one.into() });
            let variants = Variant::all().filter(|_| Hierarchical.serves(collective));
            let all = variants.map(|variant| pipelined(&placement, variant, false)).chain(others);
            let all =
                Vec::from_iter(all.map(|one| (Simulator::new(&one, shape, cluster).unwrap(), one)));
            for (bits, chosen) in (3..=21).zip(choices(&placement, collective)).step_by(3) {
                let vector = doubles(1 << bits);
                let mut time = |(simulator, method): &(Simulator, Method)| {
                    let piece_bytes = model.piece_bytes(method, shape, &vector, &LINK);
                    simulator.run_in_pieces(&vector, piece_bytes).unwrap() as f64
                };
                let taken = time(all.iter().find(|(_, one)| one.key() == chosen.key()).unwrap());
                let regret = taken / all.iter().map(time).fold(f64::INFINITY, f64::min);
                assert!(regret < 1.5, "{regret}: {collective}, 2^{bits} B, {chosen:?}");
            }
        }
    }
}

/// Machines whose caches hold 6, 12 and 14 cores, which no subtree fits.
const MACHINES: [&str; 4] = [
    "socket:2 l3:3 core:6",
    "numa:2 l3:2 core:12",
    "socket:2 core:14",
    "socket:2 numa:2 l3:2 core:4",
];

#[test]
fn it_is_right_within_and_across_hosts_that_have_several_caches() {
    let mut random = generator(7);
    for machine in MACHINES.map(|text| text.parse::<Topology>().unwrap()) {
        let cores = machine.cores();
        // In the order of the cores, and dealt out to the two halves of the machine in turn.
        for core_of in
            [&|rank| rank, &|rank| rank / 2 + rank % 2 * cores / 2] as [&dyn Fn(_) -> _; 2]
        {
            let at = |ranks| (0..ranks).map(|rank: usize| locate(machine, core_of(rank % cores)));
            let one_host = Placement::within_a_host(&Vec::from_iter(at(cores - random(3))));
            verify_some(&one_host.unwrap(), 3, &mut random);
            let hosts = Vec::from_iter((0..2 * cores - random(9)).map(|rank| rank / cores));
            let two_hosts = Placement::on_hosts(&hosts, &Vec::from_iter(at(hosts.len())));
            verify_some(&two_hosts, 3, &mut random);
        }
    }
}

#[test]
fn a_host_has_tiers_only_where_ranks_are_bound_to_shared_domains() {
    const UNBOUND: u32 = u32::MAX;
    let nodes = |at: fn(u32) -> _| {
        Placement::within_a_host(&Vec::from_iter((0..16).map(at))).map(|of| of.nodes())
    };
    assert_eq!(nodes(|rank| [rank / 8, rank / 8, rank / 4]), Some(4));
    assert_eq!(nodes(|rank| [rank % 2, rank % 2, UNBOUND]), Some(2));
    assert_eq!(nodes(|rank| [rank / 8, 0, rank]), Some(2), "the last cache is private");
    assert_eq!(nodes(|rank| [0, rank / 4, 0]), Some(4), "NUMA nodes divide one cache");
    assert_eq!([nodes(|_| [0; 3]), nodes(|_| [UNBOUND; 3])], [None; 2]);
}

#[test]
fn across_hosts_a_short_allreduce_enters_and_leaves_each_cache_and_socket_once() {
    let machine: Topology = "socket:2 l3:4 core:8".parse().unwrap();
    let (hosts, locations): (Vec<_>, Vec<_>) =
        (0..128).map(|rank| (rank / 64, locate(machine, rank % 64))).unzip();
    let method = method(&Placement::on_hosts(&hosts, &locations), form(false, 2), false);
    let all = schedules(&method, Shape::new(Allreduce, 128));
    let reads = |width: usize| {
        let writers = |rank: usize| all[rank].steps.iter().flat_map(|step| &step.receives);
        let crossing = |rank| writers(rank).filter(|x| x.writer / width != rank / width).count();
        (0..128).map(crossing).sum::<usize>()
    };
    assert_eq!([64, 32, 8].map(reads), [2, 2 + 2 * 2, 2 + 2 * 2 + 2 * 12]);
}
