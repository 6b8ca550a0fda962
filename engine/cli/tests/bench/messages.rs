//! `allfold bench latency`, `bandwidth` and `message-rate`.

use serde_json::{Value, json};

use super::support::{BRIEFLY, succeeds, texts};

#[test]
fn each_has_its_default_pairs_and_right_payloads() {
    let route = |from, to| json!({ "from": from, "to": to, "transport": "shm" });
    for (benchmark, window, between) in [
        ("latency", json!(null), vec![route(0, 4)]),
        ("bandwidth --window 3", json!(3), vec![route(0, 4)]),
        ("message-rate", json!(64), vec![route(0, 3), route(1, 4)]),
        ("latency --between 2:1,0:3", json!(null), vec![route(2, 1), route(0, 3)]),
    ] {
        let ran = succeeds(&format!(
            "allfold bench {benchmark} -n 5 -b 0 -e 70001 -f 70001 --json out {BRIEFLY}"
        ));
        assert_eq!([ran.column(0), ran.column(6)], [["0", "1", "70001"], ["0"; 3]]);
        let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
        assert_eq!(document["benchmark"], benchmark.split(' ').next().unwrap());
        assert_eq!(document["settings"]["window"], window);
        assert_eq!(document["settings"]["between"], json!(between));

        let figure = |name: &str| document["rows"][2][name].as_f64().unwrap();
        let bytes = figure("bandwidth_gb_per_s") * figure("mean_us") * 1e3;
        assert_eq!((bytes.round() as usize, figure("iters")), (70001 * between.len(), 2.0));
    }
}

#[test]
fn a_plot_can_take_stdout_and_the_clock_can_set_the_length() {
    let ran = succeeds("allfold bench latency -e 8 --plot - --json out");
    assert!(texts(&ran.stdout).contains(&"99th percentile".to_owned()), "{}", ran.stdout);
    assert!(ran.stderr.contains("half a round trip"), "{}", ran.stderr);
    let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
    assert!(document["rows"][0]["iters"].as_u64().unwrap() >= 20);
}
