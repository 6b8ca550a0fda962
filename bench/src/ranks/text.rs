//! Says which ranks are slow.

use super::{RESOURCES, RankSpeed, Resource, usual};
use crate::links::figure;
use crate::machine::Machine;
use crate::statistics::Samples;
use allfold::transport::support::ranges;

/// The most lines about slow ranks. More would push the table off the screen.
const MOST_LINES: usize = 16;

/// A line for each host and figure with slow ranks, or one line that says that no rank is slow.
/// Without `speeds` there is no line.
pub fn verdict(machine: &Machine, speeds: &[RankSpeed]) -> Vec<String> {
    if speeds.is_empty() {
        return Vec::new();
    }
    let usuals = RESOURCES.map(|of| usual(speeds.iter().map(|x| x.figure(of).unwrap_or(0.0))));
    let mut lines = Vec::new();
    for on_host in machine.ranks_by_host() {
        for (resource, usual) in RESOURCES.into_iter().zip(usuals) {
            let is_slow = |&rank: &usize| speeds[rank].slow.contains(&resource);
            let slow = Vec::from_iter(on_host.iter().copied().filter(is_slow));
            let Some(&first) = slow.first() else { continue };
            let own = slow.iter().map(|&rank| speeds[rank].figure(resource).unwrap_or(0.0));
            lines.push(format!(
                "slow: rank{} {} on {}: {}",
                if slow.len() == 1 { "" } else { "s" },
                ranges(&slow, 0).join(","),
                machine.ranks[first].host,
                cause(resource, Samples::new(own).median(), usual)
            ));
        }
    }
    match lines.len() {
        0 => lines.push(match machine.is_oversubscribed() {
            true => "no rank is slow by itself, apart from its waits for a CPU".to_owned(),
            false => "no rank is slow by itself; `allfold bench links` checks the links".to_owned(),
        }),
        1..=MOST_LINES => {}
        all => {
            lines.truncate(MOST_LINES);
            lines.push(format!("and {} more; --per-rank lists all ranks", all - MOST_LINES));
        }
    }
    lines
}

fn cause(resource: Resource, own: f64, usual: f64) -> String {
    let speed = |place| format!("{} GB/s {place}, where {} is usual", figure(own), figure(usual));
    match resource {
        Resource::Cpu => {
            format!("{:.0}% of a CPU's time, where {:.0}% is usual", 100.0 * own, 100.0 * usual)
        }
        Resource::Cache => speed("in the cache"),
        Resource::Memory => speed("from memory"),
    }
}
