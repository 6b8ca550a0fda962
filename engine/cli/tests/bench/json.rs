//! `--json`.

use serde_json::{Value, json};

use super::support::{BRIEFLY, shell, succeeds};

#[test]
fn the_file_records_the_settings_and_the_table_s_rows() {
    let ran = succeeds(&format!(
        "allfold bench reduce -n 3 -r 1 -d int32 -o max -e 16 --algorithm binomial --json out {BRIEFLY}"
    ));
    let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
    for (field, expected) in [
        ("/version", json!(1)),
        ("/allfold_version", json!(env!("CARGO_PKG_VERSION"))),
        ("/benchmark", json!("reduce")),
        ("/machine/transport", json!("shm")),
        ("/settings/ranks", json!(3)),
        ("/settings/algorithm", json!("binomial")),
        ("/rows/1/size_bytes", json!(16)),
        ("/rows/1/count", json!(4)),
        ("/rows/1/datatype", json!("i32")),
        ("/rows/1/op", json!("max")),
        ("/rows/1/root", json!(1)),
        ("/rows/1/iters", json!(2)),
        ("/rows/1/algorithm", json!("binomial")),
        ("/tuning", json!(null)),
    ] {
        assert_eq!(document.pointer(field), Some(&expected), "{field}");
    }
    let mean = document["rows"][1]["mean_us"].as_f64().unwrap();
    assert!((mean - ran.column(5)[1].parse::<f64>().unwrap()).abs() < 1e-3);
    assert_eq!(ran.files(), 1);
}

#[test]
fn the_file_records_the_date_and_the_tuning() {
    let tuning = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/tests/tuning-v1.toml");
    let ran = succeeds(&format!(
        "cp '{tuning}' t.toml; date -u +%FT%TZ > times; \
         ALLFOLD_TUNING=t.toml allfold bench barrier -n 4 --json - {BRIEFLY} && date -u +%FT%TZ >> times"
    ));
    let (document, times) = (ran.json(), ran.read("times"));
    let (before, after) = times.trim().split_once('\n').unwrap();
    assert!((before..=after).contains(&document["date"].as_str().unwrap()), "{document}");
    assert_eq!(document["tuning"]["file"], "t.toml");
    let recorded: allfold::Tuning = document["tuning"]["text"].as_str().unwrap().parse().unwrap();
    assert_eq!(recorded, allfold::Tuning::load(tuning).unwrap());
}

#[test]
fn json_on_stdout_sends_the_table_to_stderr() {
    for target in ["-", "/dev/stdout"] {
        let ran = succeeds(&format!("allfold bench barrier --json {target}"));
        assert!(ran.json()["rows"][0]["iters"].as_u64().unwrap() >= 20);
        assert_eq!(ran.json()["rank_speeds"].as_array().unwrap().len(), 2);
        assert!(ran.stderr.contains("busbw"), "{}", ran.stderr);
    }
}

#[test]
fn an_old_file_survives_a_run_that_is_cut_short() {
    let ran = shell(&format!(
        "echo old > out; allfold bench scan -d u8 -i 1 -e 1M --json out {BRIEFLY} | head -n 20"
    ));
    assert!(!ran.rows().is_empty(), "{}", ran.stderr);
    assert_eq!((&*ran.read("out"), ran.files()), ("old\n", 1));
}
