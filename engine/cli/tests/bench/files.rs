//! `--csv`, and `--plot` for collectives.

use serde_json::Value;

use super::support::{succeeds, texts};

#[test]
fn every_cell_of_the_csv_is_the_json_field_that_its_column_names() {
    for benchmark in [
        "scan -e 16 --iters 5 -w 0",
        "scan --compare -e 16 --iters 1",
        "latency -e 16 --iters 5 -w 0",
        "links --size 8 --iters 5 -w 0",
        "limits --pairs 1",
    ] {
        let ran = succeeds(&format!("allfold bench {benchmark} --json out --csv -"));
        let document: Value = serde_json::from_str(&ran.read("out")).unwrap();
        let (header, body) = ran.stdout.split_once('\n').unwrap();
        let (rows, json) = (document["rows"].as_array().unwrap(), ran.read("out"));
        assert_eq!((rows.len(), body.lines().count()), (2, 2), "{benchmark}");
        for (row, line) in rows.iter().zip(body.lines()) {
            // Only the variant of `limits` has commas, and is quoted.
            let line = line.replace(&row["variant"].to_string(), "variant");
            assert_eq!(line.split(',').count(), header.split(',').count(), "{line}");
            for (name, cell) in header.split(',').zip(line.split(',')) {
                let is_same = match row.pointer(&format!("/{}", name.replace('.', "/"))).unwrap() {
                    Value::Null => cell.is_empty(),
                    Value::String(text) => text == cell || name == cell,
                    // Reading a float may change its last digit, so look for its text.
                    _ => json.contains(&format!("{}\": {cell}", name.rsplit('.').next().unwrap())),
                };
                assert!(is_same, "{benchmark}: {name} is {cell} in {row}");
            }
        }
    }
}

#[test]
fn a_plot_has_a_curve_for_each_statistic_type_or_algorithm() {
    for (flags, expected) in [
        ("--algorithm flat -w 0", ["minimum", "busbw (GB/s)", "f64 sum; flat from 8 B"]),
        ("-n 1 -d f32,i8 -w 0", ["f32 sum", "i8 sum", "algbw (GB/s)"]),
        ("--compare", ["auto", "rabenseifner", "time / auto's time"]),
    ] {
        let ran = succeeds(&format!("allfold bench allreduce -e 32 --iters 1 {flags} --plot -"));
        let texts = texts(&ran.stdout);
        assert!(expected.iter().all(|&text| texts.contains(&text.to_owned())), "{texts:?}");
    }
}
