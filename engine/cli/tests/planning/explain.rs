//! What `allfold explain` says.

use allfold::{Algorithm, Collective};

use crate::support::succeeds;

/// Writes a tuning file for 8 ranks with this latency, and starts a command that uses it.
fn tuned(latency_ns: u64) -> String {
    let costs = "message_ns = 1, transfer_ns_per_byte = 1, operator_ns_per_byte = 1";
    let file = format!(
        "version = 1\ncosts = {{ latency_ns = {latency_ns}, {costs} }}\n\
         job = {{ ranks = 8, transport = \"shm\" }}"
    );
    format!("echo '{file}' >tuning; ALLFOLD_TUNING=tuning")
}

/// The output must have all `phrases`, however their words are spaced.
#[track_caller]
fn says(script: &str, phrases: &[&str]) -> String {
    let stdout = succeeds(script).stdout;
    let flowing = Vec::from_iter(stdout.split_whitespace()).join(" ");
    for phrase in phrases {
        assert!(flowing.contains(phrase), "{script} lacks {phrase:?}:\n{stdout}");
    }
    stdout
}

#[test]
fn a_forced_algorithm_is_explained_in_full() {
    says(
        "allfold explain allreduce -n 13 --algorithm rabenseifner",
        &[
            "algorithm: rabenseifner forced by --algorithm",
            "estimates of the cost model, not measurements",
            "cannot do allreduce: binomial, halving",
            "(((a+b)+(c+d))+((e+f)+(g+h)))+(((i+j)+k)+(l+m))",
            "this is the default reduction order",
            "a piece has 8 blocks and takes 9 rounds",
            "sent 64 KiB 208 KiB 208 KiB received 96 KiB 176 KiB 176 KiB",
            "round 1 blocks 0-3 32 KiB 1>0, 3>2, 5>4, 7>6, 9>8 blocks 4-7",
            "combines on 0-9 round 2",
            "round 9 all 64 KiB 0>1, 2>3, 4>5, 6>7, 8>9",
        ],
    );
}

#[test]
fn the_choice_follows_the_tuning_file() {
    for (latency, chosen) in [(100_000_000, "flat"), (1, "rabenseifner|sliced|pairwise")] {
        let script = format!("{} allfold explain allreduce -n 8", tuned(latency));
        let stdout = says(&script, &["chosen automatically", "costs: from ALLFOLD_TUNING"]);
        let row = stdout.lines().find(|line| line.ends_with("  chosen")).unwrap();
        let name = row.split_whitespace().next().unwrap();
        assert!(chosen.split('|').any(|one| one == name), "{stdout}");
        assert!(stdout.contains(&format!("algorithm: {name}\n")));
    }
}

#[test]
fn a_tuning_file_serves_other_numbers_of_ranks_but_no_other_transport() {
    let explain = format!("{} allfold explain scan", tuned(1));
    says(
        &format!("{explain} -n 5"),
        &["costs: from ALLFOLD_TUNING, for shared memory latency 1 ns"],
    );
    says(
        &format!("{explain} --ranks-per-node 4,4 --network rdma"),
        &[
            "from ALLFOLD_TUNING, for shared memory; built in, for a fabric inside a node: latency 1 ns",
        ],
    );
    let cause = "made over shm, and has no costs for this job's transport, ofi";
    crate::support::refused(&format!("{explain} -n 8 --transport ofi --network rdma"), cause);
}

#[test]
fn built_in_costs_are_named() {
    says("allfold explain scan -n 1", &["a CPU for each rank", "nothing is sent"]);
    says("allfold explain scan -n 4096", &["more ranks than CPUs"]);
    says("allfold explain scan -n 4096 --cpus 4096", &["a CPU for each rank (--cpus gives"]);
    says(
        "allfold explain scan -n 2 --transport Fabric --network RDMA",
        &["built in, for a fabric"],
    );
    says("ALLFOLD_TRANSPORT=tcp allfold explain scan -n 2", &["built in, for TCP"]);
    says(
        "allfold explain scan -N 2 --ranks-per-node 2 --network tcp",
        &["transport: shm+tcp", "built in, for TCP"],
    );
    says(
        "allfold explain scan -N 2 --ranks-per-node 2 --cpus 1",
        &["more ranks than CPUs", "latency 7 us"],
    );
    says("ALLFOLD_TRANSPORT=tcp allfold explain scan -n 2 --transport shm", &["for shared memory"]);
}

#[test]
fn the_variable_forces_unless_the_option_overrules_it() {
    let explain = "ALLFOLD_ALGORITHM=allreduce=tree:5 allfold explain";
    says(&format!("{explain} allreduce -n 8"), &["tree:5 forced by ALLFOLD_ALGORITHM"]);
    says(&format!("{explain} allreduce -n 8 --algorithm ring"), &["ring forced by --algorithm"]);
    for free in ["allreduce --algorithm auto", "reduce", "allreduce --subcube 1"] {
        says(&format!("{explain} {free} -n 8"), &["chosen automatically"]);
    }
}

#[test]
fn another_reduction_order_is_eligible_only_where_it_is_allowed() {
    let barred = "needs ALLFOLD_ORDER=any";
    says("allfold explain allreduce -n 6", &[barred]);
    for free in [
        "ALLFOLD_ORDER=any allfold explain allreduce -n 6",
        "allfold explain allreduce -n 6 -d i32",
        "allfold explain allreduce -n 6 -o max",
    ] {
        assert!(!says(free, &[]).contains("own reduction order"), "{free}");
    }
    let closure = says(
        "ALLFOLD_ORDER=any allfold explain allreduce -n 6 --non-commutative",
        &["need a commutative operator: hypercube, multiring:2, ring", "runs only if forced"],
    );
    assert!(!closure.contains(barred));
}

#[test]
fn the_reduction_order_is_that_of_the_rank_and_the_algorithm() {
    for (arguments, phrases) in [
        ("scan -n 7", &["rank 6's result ((a+b)+(c+d))+((e+f)+g)"][..]),
        ("exscan -n 7 --rank 3", &["rank 3's result (a+b)+c a is", "messages of rank 3"]),
        ("exscan -n 7 --rank 0", &["rank 0 gets no result"]),
        ("reduce -n 3 -r 2 --algorithm tree:full", &["rank 2's result (c+a)+b", "may differ"]),
        ("reduce -n 4 --algorithm tree:2", &["happens to be the default"]),
        ("reduce -n 4 --algorithm tree:3 -d u8", &["the operator is exact"]),
        ("allreduce -n 3 --algorithm ring", &["block 0: (b+c)+a block 1: (c+a)+b", "varies by"]),
        ("allreduce -n 8 --subcube 1 --rank 5", &["sub-cubes of 2", "result e+f a is"]),
        ("allreduce -n 64", &["(([0..7]+[8..15])+([16..23]+[24..31]))+(([32..39]"]),
        ("scan -n 99 --algorithm chain", &["(([0..95]+x96)+x97)+x98"]),
    ] {
        says(&format!("allfold explain {arguments}"), phrases);
    }
    let any_order = "ALLFOLD_ORDER=any allfold explain reduce -n 4 --algorithm tree:4";
    says(any_order, &["as they arrive", "from run to run"]);
}

#[test]
fn names_and_sizes_are_read_as_people_type_them() {
    let plain = says("allfold explain reduce-scatter -n 4 -s 4096 -d f16 --algorithm ring", &[]);
    for typed in [
        "Reduce_Scatter -n4 --size '4 KiB' -d half -o SUM --algorithm Ring --transport SHM",
        "reducescatter --ranks=4 --count 2048 -d Float16 --algorithm ' ring'",
    ] {
        assert_eq!(says(&format!("allfold explain {typed}"), &[]), plain);
    }
    says("allfold explain reduce -n 8 --algorithm multiring:-2", &["(a+(b+(c+d)))+(e+(f+(g+h)))"]);
}

#[test]
fn every_algorithm_is_explained_for_all_that_it_serves() {
    for (algorithm, ranks) in Algorithm::ALL.iter().flat_map(|one| [(one, 1), (one, 19)]) {
        for collective in Collective::ALL.iter().filter(|&&of| algorithm.serves(of)) {
            let call = format!("{collective} -n {ranks} -d bf16 --algorithm {algorithm}");
            says(&format!("allfold explain {call} --plot p.svg"), &["forced", "work per rank"]);
        }
    }
}

#[test]
fn the_exchange_of_counts_is_explained_and_priced() {
    let title = "first, an exchange of counts";
    let records = "alltoall of a record of 256 B for each rank, by pairwise: an estimated";
    says("allfold explain alltoallv -n 4 -s 928", &[title, records, "this call ends there"]);
    says("allfold explain scatterv -n 4 -s 936", &[title, "more than 232 B", "what follows"]);
    says(
        "allfold explain gatherv -n 4 -s 32",
        &[title, "scatter of a record of 24 B", "what follows"],
    );
    assert!(!says("allfold explain allgatherv -n 4", &[]).contains(title));
    says("allfold simulate gatherv -n 4 -s 1K", &["leave out the exchange of counts", "pairwise"]);
}

#[test]
fn long_schedules_are_sampled_and_cut_short() {
    let phrases = ["from a sample of", "messages of rank 0", "more rounds"];
    let stdout = says("allfold explain allreduce -n 4096 --algorithm pairwise", &phrases);
    assert!(stdout.lines().count() < 200);
}

#[test]
fn a_placement_shows_what_crosses_the_fabric() {
    let plain = says(
        "allfold explain allreduce --ranks-per-node 3,2,1 --network rdma -s 600 --plot p.svg",
        &[
            "on 6 ranks on 3 nodes (3, 2, 1 ranks per node)",
            "algorithm: hierarchical chosen automatically",
            "short form, fan 8",
            "inside a node: latency 150 ns",
            "between nodes: latency 1.5 us",
            "this is the default reduction order",
            "node 0 sent 1.172 KiB 2.344 KiB 2.344 KiB received 1.758 KiB 2.344 KiB 1.758 KiB",
            "leaves up to 2 totals on each",
        ],
    );
    for typed in
        ["-n 6 --ranks-per-node '3, 2, 4'", "-N 3 --ranks-per-node=3,2,1 --placement Block"]
    {
        let stdout = says(
            &format!("allfold explain allreduce {typed} --network rdma -s 600 --plot p.svg"),
            &[],
        );
        assert!(stdout.lines().skip(1).eq(plain.lines().skip(1)), "{stdout}");
    }
    says(
        "allfold explain scan -N 4 --ranks-per-node 16 --network rdma -s 1M",
        &["long form", "1 total on each"],
    );
    says(
        "allfold explain scan -n 4 --ranks-per-node 1 --network rdma",
        &["built in, for a fabric"],
    );
    says("allfold explain scan -n 4 --algorithm hierarchical", &["all ranks count as one node"]);
}

#[test]
fn round_robin_is_said_to_send_every_vector_unless_any_order_is_allowed() {
    let cyclic = "-N 2 --ranks-per-node 2 --placement ' Round_Robin' --algorithm hierarchical";
    let all_cross = "every rank's vector crosses";
    says(&format!("allfold explain allreduce {cyclic}"), &[all_cross, "or allow any order"]);
    let scan = says(&format!("allfold explain scan {cyclic} -d i32"), &[all_cross]);
    assert!(!scan.contains("any order"), "{scan}");
    let exact = ["(a+c)+(b+d)", "the operator is exact", "folds all ranks of a node first"];
    assert!(
        !says(&format!("allfold explain allreduce {cyclic} -d i32"), &exact).contains(all_cross)
    );
    says(&format!("ALLFOLD_ORDER=any allfold explain reduce {cyclic}"), &["the bits may differ"]);
}
