//! JSON documents of version 1 must stay readable, and every field in them must still be written.
//!
//! The samples show the format only: their times come from a development build.

use allfold_bench::{Report, compare, limits, links, messages, sweep};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

fn assert_kept(old: &Value, new: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, old)| {
            assert_kept(old, new.get(name).unwrap_or_else(|| panic!("{name} is gone")));
        }),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, old)| assert_kept(old, &new[index]));
        }
        _ => assert_eq!(old, new),
    }
}

fn assert_round_trip<T: Serialize + DeserializeOwned>(sample: &str) {
    let report: T = serde_json::from_str(sample).unwrap();
    assert_kept(&serde_json::from_str(sample).unwrap(), &serde_json::to_value(report).unwrap());
}

#[test]
fn a_sweep_of_version_1_is_read_and_written() {
    assert_round_trip::<Report<sweep::Settings, sweep::Row>>(include_str!("sweep-v1.json"));
}

#[test]
fn a_sweep_with_a_date_a_tuning_and_a_slow_rank_is_read_and_written() {
    assert_round_trip::<Report<sweep::Settings, sweep::Row>>(include_str!("slow-rank-v1.json"));
}

#[test]
fn a_comparison_of_version_1_is_read_and_written() {
    assert_round_trip::<Report<sweep::Settings, compare::Row>>(include_str!("compare-v1.json"));
}

#[test]
fn limits_of_version_1_are_read_and_written() {
    assert_round_trip::<Report<limits::Settings, limits::Row>>(include_str!("limits-v1.json"));
}

#[test]
fn messages_of_version_1_are_read_and_written() {
    let samples = [
        include_str!("latency-v1.json"),
        include_str!("bandwidth-v1.json"),
        include_str!("message-rate-v1.json"),
    ];
    samples.into_iter().for_each(assert_round_trip::<Report<messages::Settings, messages::Row>>);
}

#[test]
fn links_of_version_1_are_read_and_written() {
    assert_round_trip::<Report<links::Settings, links::Row>>(include_str!("links-v1.json"));
}
