//! Finds what differs between two runs, apart from their times.

use super::Run;
use crate::hosts::{self, first_few};
use crate::machine::{RankInfo, cpu_list};
use crate::ranks;
use serde_json::Value;
use std::collections::BTreeSet;

/// The most values in one description. More would wrap the line.
const MOST_VALUES: usize = 8;

const NOT_RECORDED: &str = "not recorded";

/// The name of each fact that differs, and its value in each run.
pub(super) fn differences(runs: &[Run; 2]) -> Vec<(String, [String; 2])> {
    let mut found = Vec::new();
    let mut add = |name: &str, describe: &dyn Fn(&Run) -> String| {
        let [a, b] = runs.each_ref().map(describe);
        if a != b {
            found.push((name.to_owned(), [a, b]));
        }
    };
    add("benchmark", &|run| run.report.benchmark.clone());
    add("allfold", &|run| run.report.allfold_version.clone());
    add("ranks", &|run| run.report.machine.ranks.len().to_string());
    add("hosts", &|run| hosts::list(run.report.machine.ranks.iter().map(|info| &*info.host)));
    add("processor", &|run| distinct(run, |info| info.cpu_model.clone()));
    add("instruction set", &|run| distinct(run, |info| info.simd.clone()));
    add("CPUs of the ranks", &|run| distinct(run, |info| cpu_list(&info.cpus)));
    add("transport", &|run| run.report.machine.transport.clone());
    add("fabric", &|run| {
        distinct(run, |info| info.fabric.as_ref().map_or("none".into(), ToString::to_string))
    });
    add("tuning", &|run| tuning(run, runs));
    let settings = BTreeSet::from_iter(runs.iter().flat_map(|run| run.report.settings.keys()));
    for name in settings.into_iter().filter(|&name| name != "ranks") {
        add(name, &|run| run.report.settings.get(name).map_or(NOT_RECORDED.into(), setting));
    }
    found
}

/// What makes a run's times suspect: wrong results, and slow ranks.
pub(super) fn warnings(run: &Run) -> Vec<String> {
    let mut lines = ranks::verdict(&run.report.machine, &run.report.rank_speeds);
    lines.retain(|_| run.report.rank_speeds.iter().any(|speed| !speed.slow.is_empty()));
    lines.extend((run.wrong > 0).then(|| format!("{} elements were wrong", run.wrong)));
    lines
}

/// The values that the ranks have, in rank order, each once.
fn distinct(run: &Run, value: fn(&RankInfo) -> String) -> String {
    let mut seen = BTreeSet::new();
    let values = run.report.machine.ranks.iter().map(value);
    first_few(values.filter(|value| seen.insert(value.clone())), MOST_VALUES)
}

/// If both runs have a tuning file, this shows the lines that the other file lacks. A file may have
/// been rewritten under the same name.
fn tuning(run: &Run, runs: &[Run; 2]) -> String {
    let Some(tuning) = &run.report.tuning else {
        // The date and the tuning came into the format together.
        return if run.report.date.is_some() { "built-in costs" } else { NOT_RECORDED }.to_owned();
    };
    let all = Vec::from_iter(runs.iter().filter_map(|run| run.report.tuning.as_ref()));
    let is_own = |line: &&str| all.iter().any(|other| !other.text.lines().any(|x| x == *line));
    match &*first_few(tuning.text.lines().filter(is_own), MOST_VALUES) {
        "" => tuning.file.clone(),
        own => format!("{} ({own})", tuning.file),
    }
}

fn setting(value: &Value) -> String {
    match value {
        Value::Null => "not set".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => first_few(items.iter().map(setting), MOST_VALUES),
        Value::Object(fields) if fields.contains_key("from") => {
            format!("{}:{}", value["from"], value["to"])
        }
        other => other.to_string(),
    }
}
