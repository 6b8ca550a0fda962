//! `allfold bench limits`.

use allfold_bench::machine::allowed_cpus;

use super::support::{refused, succeeds};

#[test]
fn both_floors_are_measured_and_right() {
    let command = "allfold bench limits --pairs 2 --json -";
    if allowed_cpus().unwrap().len() < 2 {
        refused(command, "needs two CPUs");
        return;
    }
    let document = succeeds(command).json();
    let rows = document["rows"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["size_bytes"])), [8, 1 << 20]);
    for row in rows {
        let ratios = ["ratio_q1", "ratio", "ratio_q3"].map(|name| row[name].as_f64().unwrap());
        assert!(ratios[0] > 0.0 && ratios.is_sorted(), "{row}");
        assert_eq!(row["wrong"], 0);
    }
}

#[test]
fn it_needs_two_ranks_and_two_cpus() {
    refused("allfold bench limits -n 3", "runs on 2 ranks, not 3");
    refused("allfold run -n 3 -- allfold bench limits", "runs on 2 ranks, not 3");
    let on_one = format!("taskset -c {}", allowed_cpus().unwrap()[0]);
    refused(&format!("{on_one} allfold bench limits"), "needs two CPUs");
    refused(&format!("{on_one} allfold run -n 2 -- allfold bench limits"), "needs two CPUs");
}
