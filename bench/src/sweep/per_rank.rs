//! The table of `--per-rank`. Its lines are comments, so that a script reads only the sweep's rows.

use super::{Row, Settings};
use crate::Report;
use crate::machine::cpu_list;
use crate::ranks::Resource;

/// A line for each rank: its speed by itself, and its mean time in the first and the last row.
pub(super) fn table(report: &Report<Settings, Row>) -> String {
    let shown = match &report.rows[..] {
        [first, .., last] => vec![first, last],
        one => Vec::from_iter(one),
    };
    let hosts = report.machine.ranks.iter().map(|info| info.host.chars().count());
    let width = hosts.fold("host".len(), usize::max);
    let mut names = format!("#  rank  {:width$}  CPU time     cache    memory ", "host");
    let mut units = format!("#        {:width$}       (%)    (GB/s)    (GB/s) ", "");
    for row in &shown {
        names += &format!(" {:>12}", format!("{} B", row.size_bytes));
        units += &format!(" {:>12}", "(us in call)");
    }
    let mut lines = vec![names + "  CPUs", units];
    for (rank, (info, speed)) in report.machine.ranks.iter().zip(&report.rank_speeds).enumerate() {
        let mut line = format!("# {rank:5}  {:width$} ", info.host);
        for (resource, figure) in [
            (Resource::Cpu, format!("{:.0}", 100.0 * speed.cpu_share)),
            (Resource::Cache, format!("{:.1}", speed.cache_gb_per_s)),
            (Resource::Memory, speed.memory_gb_per_s.map_or("-".into(), |x| format!("{x:.1}"))),
        ] {
            let mark = if speed.slow.contains(&resource) { '*' } else { ' ' };
            line += &format!("{figure:>9}{mark}");
        }
        line.extend(shown.iter().map(|row| format!(" {:12.3}", row.rank_mean_us[rank])));
        lines.push(format!("{line}  {}", cpu_list(&info.cpus)));
    }
    lines.push("# the time in a call includes waits for other ranks; * marks a slow figure".into());
    lines.join("\n")
}
