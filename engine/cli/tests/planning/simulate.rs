//! What `allfold simulate` prints.

use super::real_job::write_tuning;
use crate::support::succeeds;

/// Only bytes between nodes cost anything: a microsecond for each thousand.
const ONLY_TRANSFERS: &str = "--latency 0 --message 0 --transfer 1GB/s --operator-cost 0 \
                     --node-latency 0 --node-message 0 --node-transfer 0";

#[test]
fn the_table_says_what_it_is_and_what_auto_picks() {
    let ran = succeeds("allfold simulate allreduce -n 6");
    assert!(ran.stdout.starts_with("# Simulated, not measured: allreduce (sum, f64)\n"));
    let names = ran.stdout.lines().find(|line| line.contains("auto")).unwrap();
    let names = Vec::from_iter(names.split_whitespace().skip(2));
    assert_eq!(names, ["flat", "sliced", "recursive-doubling", "rabenseifner"]);
    let sizes = ran.column(1);
    assert_eq!((sizes[0], sizes[sizes.len() - 1]), ("8", "33554432"));
    for row in ran.rows() {
        // Up to 16 ranks, pairwise ties with sliced and loses.
        let picked = names.iter().position(|&name| name == row[4]).unwrap();
        assert_eq!(row[2..4], row[5 + 2 * picked..][..2]);
    }
}

#[test]
fn ranks_and_sizes_are_swept() {
    let sweep = "-n '8, 2,4' -b 1000 -e 4000 --algorithm binomial";
    let ran = succeeds(&format!("allfold simulate broadcast {sweep} {ONLY_TRANSFERS}"));
    assert_eq!(ran.column(0), ["2", "2", "2", "4", "4", "4", "8", "8", "8"]);
    assert_eq!(ran.rows()[0], ["2", "1000", "1.00", "1000.0"]);
    assert_eq!(ran.rows()[8], ["8", "4000", "12.00", "333.3"]);
}

#[test]
fn nodes_are_filled_with_ranks() {
    let machine = "--nodes 1,2 --ranks-per-node 4 -s 8000 --algorithm Recursive_Doubling";
    let ran = succeeds(&format!("allfold simulate allreduce {machine} {ONLY_TRANSFERS}"));
    assert_eq!(ran.rows(), [["4", "8000", "0.00", "-"], ["8", "8000", "32.00", "250.0"]]);
    assert!(ran.stdout.contains("inside a node") && ran.stdout.contains("between nodes"));
}

#[test]
fn nodes_may_be_uneven_or_filled_round_robin() {
    let uneven = succeeds("allfold simulate allreduce --ranks-per-node 3,2,1 -s 8");
    assert_eq!([uneven.column(0), uneven.column(4)], [["6"], ["hierarchical"]]);
    assert!(uneven.stdout.contains("# 3, 2, 1 ranks per node;"), "{}", uneven.stdout);

    // A node sends half of each vector that it cannot fold, and half of the result.
    let machine =
        format!("-N 2 --ranks-per-node 4 -s 8000 --algorithm hierarchical {ONLY_TRANSFERS}");
    for (more, micros) in
        [("", "8.00"), ("--placement cyclic", "20.00"), ("--placement cyclic -d i64", "8.00")]
    {
        let ran = succeeds(&format!("allfold simulate allreduce {machine} {more}"));
        assert_eq!(ran.column(2), [micros], "{more}");
        assert_eq!(ran.stdout.contains("every rank's vector crosses"), micros == "20.00");
    }
}

#[test]
fn pieces_can_be_chosen() {
    // The first piece makes three hops. A middle rank takes in each further one, then sends it.
    for (piece, micros) in [("Whole", "24.00"), ("1000", "17.00")] {
        let chain = format!("scan -n 4 -s 8000 --algorithm chain --piece {piece}");
        assert_eq!(
            succeeds(&format!("allfold simulate {chain} {ONLY_TRANSFERS}")).column(2),
            [micros]
        );
    }
}

#[test]
fn auto_keeps_the_default_reduction_order_unless_any_order_is_allowed() {
    let far = "--latency 1ms --message 0 --transfer 1ns --operator-cost 1ns --piece 64K";
    let scan = format!("allfold simulate scan -n 32 -s 32M --algorithm auto {far}");
    assert_ne!(succeeds(&scan).column(4), ["chain"]);
    assert_eq!(succeeds(&format!("ALLFOLD_ORDER=any {scan}")).column(4), ["chain"]);
    assert_eq!(succeeds(&format!("{scan} --any-order")).column(4), ["chain"]);
}

#[test]
fn the_tuning_file_gives_the_costs_that_no_flag_gives() {
    let file = write_tuning(r#"ranks = 8, transport = "tcp""#, &[("costs", 40_000, 0.0)]);
    let broadcast = format!(
        "{file} allfold simulate broadcast -n 2 -s 8000 --algorithm binomial --piece whole"
    );
    // The latency, 0.8 us for the bytes, and 1 ns at each end.
    assert_eq!(succeeds(&broadcast).column(2), ["40.80"]);
    assert_eq!(succeeds(&format!("{broadcast} --latency 1us")).column(2), ["1.80"]);
}

#[test]
fn the_settings_act_as_in_a_job() {
    for (setting, machine, phrase) in [
        ("TRANSPORT=shm", "-n 4", "# all ranks on one node;"),
        ("TRANSPORT=tcp", "-N 2 --ranks-per-node 2", "tcp, on which each rank counts as a node"),
        ("TRANSPORT=tcp", "-n 4", "between nodes: latency 5 us"),
        ("TRANSPORT=tcp", "-n 4 --transport auto", "between nodes: latency 1.5 us"),
        ("ALGORITHM=scan=chain", "-n 4", " chain\n"),
        ("TOPOLOGY=core:4", "-n 4", "ALLFOLD_TOPOLOGY is not used"),
    ] {
        let stdout =
            succeeds(&format!("ALLFOLD_{setting} allfold simulate scan {machine} -s 8")).stdout;
        assert!(stdout.contains(phrase), "{setting}: {stdout}");
    }
}

#[test]
fn a_barrier_has_one_size() {
    assert_eq!(succeeds("allfold simulate barrier -n 5").column(1), ["0"]);
}

#[test]
fn a_cell_that_is_too_large_is_marked() {
    let ran = succeeds(
        "allfold simulate reduce -n 4 -b 8 -e 8G -f 1073741824 --piece 8 --algorithm flat",
    );
    assert_ne!(ran.rows()[0][2], "-");
    assert_eq!(ran.rows()[1], ["4", "8589934592", "-", "-"]);
    assert!(ran.stdout.contains("# -: flat is too large to simulate"), "{}", ran.stdout);
}
