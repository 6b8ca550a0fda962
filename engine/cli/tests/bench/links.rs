//! `allfold bench links`.

use serde_json::Value;

use super::support::{BRIEFLY, shell, succeeds, texts};

#[test]
fn every_pair_is_measured_both_ways_in_a_job_of_odd_size() {
    let ran = succeeds(&format!(
        "allfold bench links -n 5 --size 4K --min-bandwidth 1B/s --json - {BRIEFLY}"
    ));
    assert!(ran.stderr.contains("20 links in 5 rounds"), "{}", ran.stderr);
    let document = ran.json();
    let mut rows = document["rows"].as_array().unwrap().iter();
    for (from, to) in (0..25).map(|cell| (cell / 5, cell % 5)).filter(|(from, to)| from != to) {
        let row = rows.next().unwrap();
        assert_eq!([&row["from"], &row["to"], &row["wrong"]], [from, to, 0]);
        assert!(row["transport"] == "shm" && row["below_minimum"] == false, "{row}");
    }
    assert_eq!(rows.next(), None);
}

#[test]
fn a_link_below_the_minimum_fails_the_run_and_the_files_are_still_written() {
    let ran = shell("allfold bench links --size 4K --min-bandwidth 8000Tb/s --json out --plot svg");
    assert_eq!(ran.status, Some(1), "{}", ran.stderr);
    let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
    let host = document["machine"]["ranks"][0]["host"].as_str().unwrap();
    for words in [
        "2 of 2 links are below --min-bandwidth, 1000000 GB/s".to_owned(),
        format!("from rank 0 ({host}) to rank 1 ({host})"),
        format!("from rank 1 ({host}) to rank 0 ({host})"),
    ] {
        assert_eq!(ran.stderr.matches(&words).count(), 1, "{}", ran.stderr);
    }
    assert!(ran.rows()[0][2].ends_with('!'), "{}", ran.stdout);
    assert_eq!(document["rows"][1]["below_minimum"], true);
    assert!(texts(&ran.read("svg")).contains(&format!("{host}: 1")));
}
