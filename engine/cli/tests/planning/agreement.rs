//! `explain` and `simulate` choose what a real job with the same settings chooses. `on_nodes.rs` has the jobs
//! that need namespaces or libfabric.

use allfold::transport::{Exchange, thread_exchanges};
use allfold::{Builder, Config};

use super::real_job::{check_explained, write_tuning};
use crate::support::succeeds;

fn on_four_ranks(settings: &str) -> Vec<String> {
    check_explained(settings, "allfold run -n 4 --", "-n 4", "allreduce")
}

#[test]
fn on_this_machine() {
    check_explained("", "allfold run -n 2 --", "-n 2", "allreduce");
    check_explained("", "allfold run -n 3 --", "-n 3", "reduce -d bf16");
}

#[test]
fn with_each_setting_that_changes_the_choice() {
    let roomy = "export ALLFOLD_TOPOLOGY=core:4;";
    let usual = on_four_ranks(roomy);
    for settings in [
        "export ALLFOLD_TRANSPORT=tcp;".to_owned(),
        "export ALLFOLD_TOPOLOGY=core:1;".to_owned(),
        "export ALLFOLD_TOPOLOGY='l3:2 core:2';".to_owned(),
        write_tuning(r#"ranks = 64, transport = "shm""#, &[("costs", 1, 100.0)]) + roomy,
    ] {
        assert_ne!(on_four_ranks(&settings), usual, "{settings} changes nothing");
    }
}

#[test]
fn with_a_file_for_two_tiers_on_either_tier() {
    let tables = [("costs", 1, 100.0), ("node_costs", 100_000_000, 0.01)];
    let file = write_tuning(r#"ranks = 8, oversubscribed = false, transport = "shm+tcp""#, &tables);
    let with = |settings| on_four_ranks(&format!("{file} export {settings};"));
    let on_shm = with("ALLFOLD_TOPOLOGY=core:4");
    assert_eq!(on_shm, ["flat"; 4]);
    assert_ne!(with("ALLFOLD_TOPOLOGY=core:4 ALLFOLD_TRANSPORT=tcp")[1], "flat");
    assert_ne!(with("ALLFOLD_TOPOLOGY=core:1"), on_shm, "the file is for ranks with a CPU each");
}

#[test]
fn pieces_are_as_long_as_in_a_job() {
    for transport in ["shm", "tcp"] {
        let settings = [&format!("ALLFOLD_TRANSPORT={transport}"), "ALLFOLD_INTERFACE=lo"];
        let config = Config::from_assignments(false, &settings).unwrap();
        let in_a_job = std::thread::scope(|threads| {
            let ranks = thread_exchanges(2).into_iter().enumerate().map(|(rank, mut exchange)| {
                let builder = Builder::new(rank, 2).config(config.clone());
                threads.spawn(move || builder.connect(|mine| exchange.allgather(mine)).unwrap())
            });
            let ranks = Vec::from_iter(ranks).into_iter().map(|rank| rank.join().unwrap());
            Vec::from_iter(ranks)[0].platform().piece_bytes
        });
        for (command, job) in [("explain", "/job"), ("simulate", "/jobs/0")] {
            let script = format!("{} allfold {command} scan -n 2 -s 8 --json -", settings[0]);
            let document = succeeds(&script).json();
            assert_eq!(document.pointer(job).unwrap()["max_piece_bytes"], in_a_job, "{script}");
        }
    }
}

#[test]
fn simulate_picks_what_explain_picks() {
    let file = |transport: &str, tables: &[_]| {
        write_tuning(&format!("ranks = 2, transport = \"{transport}\""), tables)
    };
    let both = [("costs", 1, 100.0), ("node_costs", 100_000, 0.01)];
    for (settings, flags) in [
        (String::new(), "--ranks-per-node 3,3 --network tcp"),
        ("export ALLFOLD_TRANSPORT=tcp ALLFOLD_ORDER=any;".to_owned(), "-n 6"),
        (file("shm", &both[..1]), "-n 6"),
        (file("shm", &both[..1]), "--ranks-per-node 4,2 --network rdma"),
        (file("shm+ofi", &both), "--ranks-per-node 4,2 --network rdma"),
    ] {
        for size in ["64", "4M"] {
            let run = |command| {
                succeeds(&format!(
                    "{settings} allfold {command} allreduce {flags} -s {size} --json -"
                ))
                .json()
            };
            let (explained, simulated) =
                (run("explain --cpus 6"), run("simulate --algorithm auto"));
            assert_eq!(
                simulated["rows"][0]["algorithm"], explained["algorithm"],
                "{settings} {flags}"
            );
            for field in ["transport", "network_costs", "max_piece_bytes"] {
                assert_eq!(
                    simulated["jobs"][0][field], explained["job"][field],
                    "{settings} {flags}"
                );
            }
        }
    }
}
