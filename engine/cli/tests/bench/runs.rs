//! `allfold compare`, on stored runs.

use serde_json::{Value, json};

use super::support::{BRIEFLY, Ran, refused, succeeds, texts};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/tests");

fn sample(name: &str) -> Value {
    let text = std::fs::read_to_string(format!("{SAMPLES}/{name}-v1.json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

/// The script that compares two documents, as the files `a` and `b`.
fn script(a: &Value, b: &Value, flags: &str) -> String {
    format!("cat > a <<'.'\n{a}\n.\ncat > b <<'.'\n{b}\n.\nallfold compare a b {flags}")
}

/// The table's rows, with single spaces between their words.
fn lines(ran: &Ran) -> Vec<String> {
    ran.rows().iter().map(|row| row.join(" ")).collect()
}

/// A sweep with a row for each size, type and median. The noise is 1 us.
fn sweep(rows: &[(usize, &str, f64)]) -> Value {
    let mut run = sample("slow-rank");
    let row = |&(size, datatype, median): &(usize, &str, f64)| {
        let mut row = run["rows"][0].clone();
        (row["size_bytes"], row["datatype"]) = (size.into(), datatype.into());
        (row["median_us"], row["noise_us"]) = (median.into(), 1.into());
        row
    };
    run["rows"] = rows.iter().map(row).collect();
    run
}

#[test]
fn every_stored_benchmark_equals_itself() {
    for (name, rows) in [
        ("sweep", 2),
        ("compare", 1),
        ("limits", 2),
        ("latency", 2),
        ("bandwidth", 2),
        ("message-rate", 1),
        ("links", 4),
    ] {
        let file = format!("'{SAMPLES}/{name}-v1.json'");
        let ran = succeeds(&format!("allfold compare {file} {file}"));
        let equal = lines(&ran).iter().filter(|line| line.ends_with("1.00 within noise")).count();
        assert_eq!((equal, ran.rows().len()), (rows, rows), "{}", ran.stdout);
        assert!(ran.stdout.contains("the same machine and settings"), "{}", ran.stdout);
    }
}

#[test]
fn rows_match_by_size_and_are_judged_by_the_noise() {
    let a = sweep(&[(8, "f64", 10.0), (32, "f64", 10.0), (64, "f64", 20.0), (128, "f64", 10.0)]);
    let mut b =
        sweep(&[(16, "f32", 5.0), (32, "f32", 12.0), (64, "f32", 10.0), (128, "f32", 40.0)]);
    b["rows"][3]["algorithm"] = "ring".into();
    let ran = succeeds(&script(&a, &b, ""));
    let expected = [
        "8 10.000 10.0 - - - missing",
        "16 - - 5.000 20.0 - new",
        "32 10.000 10.0 12.000 8.3 1.20 within noise",
        "64 20.000 5.0 10.000 10.0 0.50 faster",
        "128 10.000 10.0 40.000 2.5 4.00 slower; flat in A, ring in B",
    ];
    assert_eq!(lines(&ran), expected);
    let summary = "faster: 1; slower: 1; within noise: 1\n# geometric mean of B/A: 1.34\n";
    assert!(ran.stdout.ends_with(summary), "{}", ran.stdout);
}

#[test]
fn with_several_types_a_row_matches_only_its_own() {
    let a = sweep(&[(8, "f32", 10.0), (8, "f64", 20.0)]);
    let ran = succeeds(&script(&a, &sweep(&[(8, "f64", 20.0)]), ""));
    let expected = [
        "8 f32 sum 10.000 10.0 - - - missing",
        "8 f64 sum 20.000 5.0 20.000 5.0 1.00 within noise",
    ];
    assert_eq!(lines(&ran), expected);
}

#[test]
fn what_differs_between_the_runs_is_named_and_stays_text() {
    let (mut a, mut b) = (sample("slow-rank"), sample("slow-rank"));
    a["tuning"] = json!({ "file": "t.toml", "text": "version = 1\nlatency_ns = 1\n" });
    b["tuning"] = json!({ "file": "t.toml", "text": "version = 1\nlatency_ns = 2\n" });
    b["date"] = "2030-02-03T04:05:06Z".into();
    b["machine"]["transport"] = "tcp".into();
    b["machine"]["ranks"][1]["host"] = "<b>\n".into();
    b["settings"]["in_place"] = true.into();
    b["rows"][0]["wrong"] = 3.into();
    let ran = succeeds(&script(&a, &b, "--plot svg"));
    let drawn = texts(&ran.read("svg"));
    for line in [
        "B: b; allfold 0.1.0: allreduce on 2 ranks over tcp; 2030-02-03T04:05:06Z",
        "hosts: node1 in A; <b>?, node1 in B",
        "transport: shm in A; tcp in B",
        "tuning: t.toml (latency_ns = 1) in A; t.toml (latency_ns = 2) in B",
        "in_place: false in A; true in B",
        "in B, 3 elements were wrong",
    ] {
        assert!(ran.stdout.contains(&format!("# {line}\n")), "{line}\n{}", ran.stdout);
        assert!(drawn.contains(&line.to_owned()), "{line}");
    }
    assert!(ran.stdout.contains("# in A, slow: rank 1 on node1: "), "{}", ran.stdout);
}

#[test]
fn a_new_run_compares_with_one_of_the_first_release() {
    let ran = succeeds(&format!(
        "allfold bench reduce -n 3 -s 1K {BRIEFLY} --json b > /dev/null && \
         allfold compare '{SAMPLES}/sweep-v1.json' b"
    ));
    assert_eq!([ran.column(0), ran.column(2)], [["8", "1024"], ["35.9", "5.9"]]);
    for words in [
        "ranks: 2 in A; 3 in B",
        "tuning: not recorded in A; built-in costs in B",
        "A records no noise",
    ] {
        assert!(ran.stdout.contains(words), "{words}\n{}", ran.stdout);
    }
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let a = sample("slow-rank");
    let changed = |pointer, value: Value| {
        let mut run = a.clone();
        *run.pointer_mut(pointer).unwrap() = value;
        run
    };
    for (b, flags, cause) in [
        (json!([]), "", "cannot read b: it is not a file from `allfold bench --json`"),
        (sample("latency"), "", "a measures allreduce and b measures latency"),
        (sweep(&[(3, "u8", 1.0)]), "", "no row in common"),
        (changed("/rows", json!([])), "", "no row in common"),
        (changed("/version", json!(2)), "", "has version 2"),
        (changed("/benchmark", json!("sort")), "", "does not know the benchmark \"sort\""),
        (changed("/rows/0/median_us", json!("fast")), "", "it is damaged"),
        (changed("/rows/0/median_us", json!(-1)), "", "it has a time of -1 us"),
        (changed("/machine/ranks", json!([])), "", "it is damaged"),
        (a.clone(), "--plot ./b", "would overwrite"),
        (a.clone(), "--plot b.png", "draws only SVG"),
    ] {
        refused(&script(&a, &b, flags), cause);
    }
    refused(&script(&sample("links"), &sample("links"), "--plot svg"), "which links lack");
    refused(&format!("allfold compare '{SAMPLES}/race-v1.json' b"), "a race of MPI libraries");
    refused("allfold compare a b", "cannot read a: No such file");
    refused("echo size_bytes,count > a; allfold compare a a", "not whole JSON");
}
