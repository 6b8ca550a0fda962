//! `allfold bench`, `tune` and `info` over libfabric's tcp provider, on the loopback interface.

#[path = "planning/on_nodes.rs"]
mod on_nodes;
#[path = "planning/real_job.rs"]
mod real_job;
#[path = "bench/support.rs"]
mod support;

use allfold::Tuning;
use serde_json::Value;
use support::{BRIEFLY, refused, shell, succeeds, texts};

/// Keeps every command that follows off all other interfaces.
const ON_LOOPBACK: &str = "export FI_TCP_IFACE=lo ALLFOLD_INTERFACE=lo;";

/// How a header goes on after `provider tcp`, and any provider that is layered over that.
const DEVICE: &str = ", device lo, interface lo, libfabric ";

#[test]
fn every_benchmark_runs_over_the_provider_and_says_so() {
    for benchmark in [
        "latency -b 0 -e 3M -f 1500",
        "bandwidth -n 3 -e 300K -f 190 --window 4",
        "message-rate -n 4 -e 8",
        "links -n 3 --size 300K --window 2",
        "allreduce -n 3 -e 8",
        "scan --compare -e 8",
    ] {
        let ran = succeeds(&format!(
            "{ON_LOOPBACK} allfold bench {benchmark} --provider tcp --iters 2 --json -"
        ));
        let line = ran.stderr.lines().find(|line| line.starts_with("# provider tcp"));
        assert!(line.is_some_and(|line| line.contains(DEVICE)), "{}", ran.stderr);
        let document = ran.json();
        assert_eq!(document["machine"]["transport"], "ofi");
        for place in document["machine"]["ranks"].as_array().unwrap() {
            assert!(place["fabric"]["provider"].as_str().unwrap().starts_with("tcp"), "{place}");
            assert_eq!([&place["fabric"]["device"], &place["fabric"]["interface"]], ["lo"; 2]);
        }
    }
}

#[test]
fn each_flag_wins_over_its_variable_and_takes_the_pairs_onto_the_fabric() {
    for (variable, flag) in [
        ("ALLFOLD_PROVIDER=nosuch", "--provider tcp"),
        ("ALLFOLD_DEVICE=nosuch", "--device lo"),
        ("ALLFOLD_INTERFACE=nosuch", "--interface lo"),
        ("ALLFOLD_DEVICE=nosuch", "--device auto"),
        ("", "--transport ofi"),
    ] {
        let ran = succeeds(&format!(
            "{ON_LOOPBACK} ALLFOLD_TRANSPORT=shm {variable} \
             allfold bench links {flag} --size 8 {BRIEFLY} --json out --plot svg"
        ));
        let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
        assert_eq!(document["rows"][0]["transport"], "ofi", "{flag}");
        assert!(texts(&ran.read("svg")).iter().any(|text| text.contains(DEVICE)), "{flag}");
    }
}

#[test]
fn nothing_is_measured_in_place_of_what_was_asked_for() {
    for (command, asked) in [
        ("bench latency --json out", "provider"),
        ("bench allreduce --json out", "device"),
        ("tune", "interface"),
    ] {
        let script = format!("{ON_LOOPBACK} allfold {command} --{asked} nosuch");
        assert_eq!(refused(&script, &format!("{asked} \"nosuch\"")).files(), 0);
    }
}

#[test]
fn tune_writes_a_file_for_the_fabric_that_says_where_it_was_made() {
    let ran = succeeds(&format!(
        "{ON_LOOPBACK} allfold tune --provider tcp -e 100 -o t.toml && ALLFOLD_TUNING=t.toml \
         allfold run -n 2 -- allfold bench allreduce --provider tcp -e 16 {BRIEFLY}"
    ));
    assert_eq!(ran.read("t.toml").parse::<Tuning>().unwrap().transport(), "ofi");
    assert!(ran.read("t.toml").contains(DEVICE) && ran.stderr.contains(DEVICE), "{}", ran.stderr);
    assert_eq!(ran.column(0), ["8", "16"]);
}

#[test]
fn info_shows_the_choice_or_why_there_is_none() {
    let lines = |script: &str| {
        let text = succeeds(&format!("{ON_LOOPBACK} {script}")).stdout;
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    let chosen = lines("allfold info --provider tcp");
    for start in ["provider tcp", "device lo", "interface lo", "ALLFOLD_TRANSPORT ofi", "on offer"]
    {
        assert!(chosen.iter().any(|line| line.starts_with(start)), "{start}: {chosen:#?}");
    }
    let none = lines("ALLFOLD_DEVICE=nosuch allfold info");
    let says_why = |line: &String| line.starts_with("unavailable") && line.contains("\"nosuch\"");
    assert!(none.iter().any(says_why), "{none:#?}");
}

/// libfabric logs each variable that it reads.
#[test]
fn beside_ucx_libfabric_is_told_not_to_patch_munmap() {
    let log = |preload| {
        let ucx = "cc -shared -Wl,-soname,libucm.so.0 -o ucm.so -xc /dev/null";
        let info = "FI_LOG_LEVEL=info allfold info --provider tcp";
        succeeds(&format!("{ON_LOOPBACK} {ucx} && LD_PRELOAD={preload} {info}")).stderr
    };
    assert!(log("./ucm.so").contains("mr_cache_monitor=userfaultfd"));
    assert!(log("").contains("mr_cache_monitor=<not set>"));
}

const RMA: [&str; 4] = ["write-latency", "write-bandwidth", "read-latency", "read-bandwidth"];

#[test]
fn writes_and_reads_are_timed_checked_and_drawn() {
    let flags = ["", "-n 3 --between 2:0 --window 3", "-n 4 --between 0:1,3:2", "--window 300"];
    for (benchmark, flags) in RMA.into_iter().zip(flags) {
        let ran = succeeds(&format!(
            "{ON_LOOPBACK} allfold bench {benchmark} {flags} -b 0 -e 90000 -f 300 {BRIEFLY} \
             --json out --plot svg"
        ));
        assert_eq!(ran.column(0), ["0", "1", "300", "90000"], "{benchmark}");
        assert_eq!(ran.column(6), ["0"; 4], "{benchmark}");
        assert!(ran.stdout.contains(DEVICE) && ran.stdout.contains("RDMA"), "{}", ran.stdout);
        let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
        assert!(document["version"] == 1 && document["benchmark"] == benchmark, "{document}");
        assert!(document["rows"][3]["bandwidth_gb_per_s"].as_f64().unwrap() > 0.0, "{document}");
        assert!(texts(&ran.read("svg")).iter().any(|text| text.contains(benchmark)));
    }
}

#[test]
fn writes_and_reads_need_a_pair_on_libfabric() {
    refused("allfold bench write-latency --transport shm", "add --transport ofi");
    refused(&format!("{ON_LOOPBACK} allfold bench read-bandwidth -n 1"), "needs a pair");
}

/// No launcher ends the other rank here. The first batch is far too long to finish.
#[test]
fn a_rank_that_dies_among_writes_or_reads_fails_its_peer() {
    for (benchmark, victim) in RMA.into_iter().zip([0, 1, 1, 0]) {
        let ran = shell(&format!(
            "{ON_LOOPBACK} ALLFOLD_SILENCE=0 allfold run -n 2 -- sh -c '
                timeout 30 allfold bench {benchmark} -e 8 -w 0 --iters 9000000 > table.$ALLFOLD_RANK &
                if [ $ALLFOLD_RANK = {victim} ]; then
                    until grep -qs method table.0 || ! kill -0 $!; do sleep 0.05; done
                    sleep 0.1; pkill -KILL -P $!
                else
                    wait $!; echo $?
                fi'"
        ));
        assert_eq!(ran.stdout, "1\n", "{benchmark}: {}", ran.stderr);
        assert!(ran.stderr.contains(&format!("rank {victim}")), "{benchmark}: {}", ran.stderr);
    }
}
