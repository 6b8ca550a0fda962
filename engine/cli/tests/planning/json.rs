//! The JSON documents of `explain`, `simulate` and `info`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{refused, succeeds};

const COMMANDS: [&str; 3] = ["explain allreduce -n 4", "simulate allreduce -n 4 -s 8", "info"];

fn document(command: &str) -> Value {
    succeeds(&format!("allfold {command} --json -")).json()
}

#[test]
fn the_text_goes_to_stderr_only_if_the_document_takes_stdout() {
    for command in COMMANDS {
        let [piped, filed] =
            ["-", "out"].map(|to| succeeds(&format!("allfold {command} --json {to}")));
        for document in [piped.json(), serde_json::from_str(&filed.read("out")).unwrap()] {
            assert_eq!(document["version"], 1);
            assert_eq!(document["command"], command.split(' ').next().unwrap());
        }
        assert_eq!(piped.stderr.lines().next().unwrap(), filed.stdout.lines().next().unwrap());
        assert_eq!((filed.stderr.as_str(), filed.files()), ("", 1));
    }
}

#[test]
fn a_destination_that_cannot_work_is_refused() {
    for command in COMMANDS {
        assert_eq!(refused(&format!("allfold {command} --json no/out"), "cannot write").files(), 0);
    }
    for (command, to) in COMMANDS.into_iter().zip(["-", "out"]) {
        let ran =
            refused(&format!("allfold {command} --json {to} --plot {to}"), "lead to one place");
        assert_eq!(ran.files(), 0);
    }
}

#[test]
fn explain_gives_the_figures_of_its_text() {
    let it = document("explain allreduce -n 13 --cpus 13 --algorithm rabenseifner");
    let call = json!({ "collective": "allreduce", "datatype": "f64", "op": "sum", "root": null, "any_order": false });
    assert_eq!((&it["call"], &it["size_bytes"]), (&call, &json!(65536)));
    assert_eq!([&it["algorithm"], &it["forced_by"]], ["rabenseifner", "--algorithm"]);
    let costs = json!({
        "latency_ns": 150.0, "message_ns": 20.0, "transfer_ns_per_byte": 0.08, "operator_ns_per_byte": 0.015, "tuned": false,
    });
    assert_eq!([&it["job"]["node_costs"], &it["job"]["network_costs"]], [&costs, &Value::Null]);
    let expression = "(((a+b)+(c+d))+((e+f)+(g+h)))+(((i+j)+k)+(l+m))";
    assert_eq!(it["order"], json!({ "rank": 0, "expression": expression, "is_default": true }));
    assert_eq!(
        it["schedule"],
        json!({ "pieces": 1, "piece_bytes": 256 << 10, "blocks": 8, "rounds": 9 })
    );
    assert_eq!(
        [&it["work"][0]["sent_bytes"], &it["work"][0]["received_bytes"]],
        [208 << 10, 176 << 10]
    );
    let first = json!({ "from": 0, "to": [1], "first_block": 4, "blocks": 4, "bytes": 32 << 10 });
    assert_eq!(it["rounds"][0]["messages"][0], first);
    let totals =
        it["estimates"].as_array().unwrap().iter().map(|one| one["total_us"].as_f64().unwrap());
    assert!(totals.len() > 5 && totals.is_sorted());
}

#[test]
fn simulate_gives_a_row_for_each_cell_of_its_table() {
    let costs = "--latency 0 --message 0 --transfer 1GB/s --operator-cost 0";
    let it =
        document(&format!("simulate broadcast -n 2,8 -s 4000 --algorithm binomial,auto {costs}"));
    let row = json!({
        "ranks": 2, "size_bytes": 4000, "algorithm": "binomial", "auto": false,
        "simulated_us": 4.0, "simulated_mb_per_s": 1000.0, "problem": null,
    });
    assert_eq!((&it["rows"][0], &it["rows"][2]["simulated_us"]), (&row, &json!(12.0)));
    assert!(it["rows"][3]["auto"] == true && it["jobs"][1]["ranks"] == 8, "{it}");

    let it = document("simulate reduce -n 4 -b 8 -e 8G -f 1073741824 --piece 8 --algorithm flat");
    assert!(
        it["rows"][1]["simulated_us"].is_null() && it["rows"][1]["problem"].is_string(),
        "{it}"
    );
}

#[test]
fn info_gives_the_settings_as_values() {
    let script = "ALLFOLD_TRANSPORT=tcp ALLFOLD_TIMEOUT=0 ALLFOLD_PROGRESS_CPU=0 ALLFOLD_INTERFACE='a\"b' allfold info --json -";
    let it = succeeds(script).json();
    assert_eq!([&it["settings"]["transport"], &it["settings"]["interface"]], ["tcp", "a\"b"]);
    assert_eq!(it["settings"]["progress_cpu"], 0);
    assert!(it["settings"]["timeout_s"].is_null() && it["fabric"]["chosen"].is_null(), "{it}");
    assert_eq!(it["shm"]["problem"], "the transport tcp is asked for");
    assert!(document("info")["shm"]["problem"].is_null());
}

/// The path of each field of `value`, such as `job/ranks`. The items of a list share their paths.
fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    value.as_array().into_iter().flatten().for_each(|item| fields(item, path, found));
    for (name, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{path}/{name}");
        fields(inner, &path, found);
        found.insert(path);
    }
}

#[test]
fn every_field_of_version_1_is_still_written_and_every_field_is_in_the_manual() {
    let manual = include_str!("../../../../docs/simulation.md");
    let tuned =
        concat!("ALLFOLD_TUNING=", env!("CARGO_MANIFEST_DIR"), "/../../tests/tests/tuning-v2.toml");
    let on_nodes = "--ranks-per-node 2,1 --network tcp -s 8";
    for (command, sample) in [
        (format!("explain allreduce {on_nodes}"), include_str!("explain-v1.json")),
        (format!("explain gatherv {on_nodes}"), "null"),
        (
            format!("simulate allreduce {on_nodes} --algorithm auto"),
            include_str!("simulate-v1.json"),
        ),
        ("info".to_owned(), include_str!("info-v1.json")),
    ] {
        let today =
            succeeds(&format!("{tuned} ALLFOLD_INTERFACE=lo allfold {command} --json -")).json();
        let [mut written, mut frozen] = [BTreeSet::new(), BTreeSet::new()];
        fields(&today, "", &mut written);
        fields(&serde_json::from_str(sample).unwrap(), "", &mut frozen);
        assert_eq!(Vec::from_iter(frozen.difference(&written)), [""; 0], "{command}");
        for name in written.iter().filter_map(|path| path.rsplit('/').next()) {
            assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
        }
    }
}
