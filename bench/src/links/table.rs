//! Formats the links as text. The text fits a screen or two, however many ranks there are.

use super::slow::{self, Relative, SLOW_BANDWIDTH, SLOW_LATENCY};
use super::{LATENCY_BYTES, Row, Settings};
use crate::Report;
use crate::hosts::first_few;
use std::cmp::Reverse;

/// The most ranks for which every link is shown. A matrix of more would be wider than 100 columns.
const MATRIX_RANKS: usize = 11;

/// The most marked links that are listed, and the most ranks that are named as the likely cause.
const LISTED_LINKS: usize = 20;
const NAMED_SUSPECTS: usize = 8;

type Links = Report<Settings, Row>;

/// Formats a positive value with three significant digits, so that a slow network's figures do not
/// round to 0.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - (value * 1.0005).log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}

pub(super) fn header(report: &Links, rounds: usize) -> String {
    let Settings { ranks, size_bytes, window, .. } = report.settings;
    format!(
        "{}\n# method: {} links in {rounds} round{} of disjoint pairs, each direction by itself\n\
         # latency: half a round trip of {LATENCY_BYTES} B; \
         bandwidth: windows of {window} messages of {size_bytes} B; medians",
        report.heading(),
        ranks * (ranks - 1),
        if rounds == 1 { "" } else { "s" },
    )
}

impl Links {
    /// What the marks mean: `*` for a slow link and, if there is a minimum, `!` for one below it.
    pub fn key(&self) -> [Option<String>; 2] {
        let slow = format!(
            "slow: under {:.0}% of the bandwidth that is usual for its kind, or over \
             {SLOW_LATENCY} times the latency",
            100.0 * SLOW_BANDWIDTH
        );
        let minimum = self.settings.min_bandwidth_gb_per_s;
        [Some(slow), minimum.map(|rate| format!("below the minimum, {} GB/s", figure(rate)))]
    }

    /// The text that follows the header. Only rank 0 has the rows for it.
    pub fn table(&self) -> String {
        let relatives = slow::relatives(self);
        let mut parts = Vec::new();
        if self.settings.ranks <= MATRIX_RANKS {
            parts.push(self.matrix("bandwidth (GB/s)", &relatives, |row, relative| {
                (row.bandwidth_gb_per_s, mark(relative.has_low_bandwidth(), row.below_minimum))
            }));
            parts.push(self.matrix("latency (us)", &relatives, |row, relative| {
                (row.latency_us, mark(relative.has_high_latency(), false))
            }));
        }
        parts.extend([self.kinds(), self.marked(&relatives)]);
        parts.iter().map(|lines| format!("#\n{}\n", lines.join("\n"))).collect()
    }

    fn matrix(
        &self,
        title: &str,
        relatives: &[Relative],
        cell: fn(&Row, Relative) -> (f64, char),
    ) -> Vec<String> {
        let ranks = self.settings.ranks;
        let columns = String::from_iter((0..ranks).map(|to| format!(" {to:6} ")));
        let mut lines = vec![
            format!("# {title}, from the row's rank to the column's"),
            format!("#    {}", columns.trim_end()),
        ];
        for (rows, relatives) in self.rows.chunks(ranks - 1).zip(relatives.chunks(ranks - 1)) {
            let cells = rows.iter().zip(relatives).map(|(row, &relative)| cell(row, relative));
            let mut cells =
                Vec::from_iter(cells.map(|(value, mark)| format!(" {:>6}{mark}", figure(value))));
            cells.insert(rows[0].from, format!(" {:>6} ", "-"));
            lines.push(format!("{:5}{}", rows[0].from, cells.concat().trim_end()));
        }
        lines
    }

    fn kinds(&self) -> Vec<String> {
        let mut lines = vec![
            format!("#{:41}{:^27}{:^27}", "", "bandwidth (GB/s)", "latency (us)").trim_end().into(),
            format!(
                "# {:22}{:>9}{:>9}{}",
                "kind",
                "links",
                "slow",
                "    worst    usual     best".repeat(2)
            ),
        ];
        for (kind, samples) in slow::by_kind(self) {
            let rows = self.rows.iter().filter(|row| slow::kind(row, &self.machine) == kind);
            let (links, slow) = (rows.clone().count(), rows.filter(|row| row.slow).count());
            let ([least_rate, most_rate], [least_us, most_us]) =
                (samples.bandwidths.range(), samples.latencies.range());
            let [bandwidth, latency] = samples.usual();
            let figures = [least_rate, bandwidth, most_rate, most_us, latency, least_us];
            let figures = figures.map(|value| format!(" {:>8}", figure(value))).concat();
            let name =
                format!("{} {}", kind.0, if kind.1 { "within hosts" } else { "across hosts" });
            lines.push(format!("  {name:22}{links:9}{slow:9}{figures}"));
        }
        lines
    }

    /// Lists the marked links, worst first.
    fn marked(&self, relatives: &[Relative]) -> Vec<String> {
        let all = self.rows.iter().zip(relatives);
        let mut marked = Vec::from_iter(all.filter(|(row, _)| row.slow || row.below_minimum));
        marked.sort_by(|(a, a_relative), (b, b_relative)| {
            b.below_minimum
                .cmp(&a.below_minimum)
                .then(b_relative.badness().total_cmp(&a_relative.badness()))
        });
        let counts = [|row: &&Row| row.slow, |row: &&Row| row.below_minimum]
            .map(|is_marked| self.rows.iter().filter(is_marked).count());
        let keys = ['*', '!'].into_iter().zip(counts).zip(self.key());
        let mut lines = Vec::from_iter(keys.filter_map(|((mark, count), meaning)| {
            Some(format!("# {mark} {count} of {} {}", self.rows.len(), meaning?))
        }));
        lines.extend(self.suspects(relatives));
        lines.extend(marked.iter().take(LISTED_LINKS).map(|(row, relative)| {
            let [from, to] = [row.from, row.to].map(|rank| self.machine.name(rank));
            format!(
                "  {} from {from} to {to}: {} GB/s ({:.0}%), {} us ({:.1} times)",
                mark(row.slow, row.below_minimum),
                figure(row.bandwidth_gb_per_s),
                100.0 * relative.bandwidth,
                figure(row.latency_us),
                relative.latency
            )
        }));
        if marked.len() > LISTED_LINKS {
            let more = marked.len() - LISTED_LINKS;
            lines.push(format!("# and {more} more, which --json and --plot show"));
        }
        lines
    }

    /// Names the ranks that are more likely at fault than their links, because most of their
    /// outgoing or incoming links are slow. In a job that spans hosts, only the links across hosts
    /// count. Latency has a line of its own, since a busy CPU raises it on healthy links too.
    fn suspects(&self, relatives: &[Relative]) -> Vec<String> {
        let spans_hosts = self.machine.ranks_by_host().len() > 1;
        let counts = |(row, _): &(&Row, _)| slow::kind(row, &self.machine).1 != spans_hosts;
        let line = |how: &str, end: fn(&Row) -> usize, is_slow: fn(Relative) -> bool| {
            let mut tallies = Vec::from_iter((0..self.settings.ranks).map(|rank| (rank, 0, 0)));
            for (row, &relative) in self.rows.iter().zip(relatives).filter(counts) {
                let (_, slow, links) = &mut tallies[end(row)];
                (*slow, *links) = (*slow + usize::from(is_slow(relative)), *links + 1);
            }
            tallies.retain(|&(_, slow, links)| slow > 1 && 2 * slow > links);
            tallies.sort_by_key(|&(_, slow, _)| Reverse(slow));
            let names = tallies.iter().map(|&(rank, ..)| self.machine.name(rank));
            let names = first_few(names, NAMED_SUSPECTS);
            (!tallies.is_empty()).then(|| format!("# mostly slow {how}: {names}"))
        };
        [
            line("when sending", |row| row.from, Relative::has_low_bandwidth),
            line("when receiving", |row| row.to, Relative::has_low_bandwidth),
            line("in latency", |row| row.from, Relative::has_high_latency),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

fn mark(is_slow: bool, is_below_minimum: bool) -> char {
    match (is_below_minimum, is_slow) {
        (true, _) => '!',
        (false, true) => '*',
        (false, false) => ' ',
    }
}

#[cfg(test)]
mod tests {
    use super::super::slow::tests::example;
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        let figures = [0.001234, 0.9999, 1.0, 12.34, 1234.5].map(figure);
        assert_eq!(figures, ["0.00123", "1.00", "1.00", "12.3", "1234"]);
    }

    #[test]
    fn a_small_job_s_matrices_mark_the_figure_that_is_at_fault() {
        let flaw = |from, to| match (from, to) {
            (0, 2) => [0.6, 1.0],
            (1, 2) => [0.1, 1.0],
            (2, 1) => [1.0, 4.0],
            _ => [1.0; 2],
        };
        let table = example("a a b", Some(5.0), flaw).table();
        let rows = table.lines().filter(|line| !line.starts_with('#'));
        let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
        let expected = [
            "0 - 40.0 6.00*",
            "1 40.0 - 1.00!",
            "2 10.0 10.0 -",
            "0 - 0.100 2.00",
            "1 0.100 - 2.00",
            "2 2.00 8.00* -",
            "ofi across hosts 4 3 1.00 10.0 10.0 8.00 2.00 2.00",
            "shm within hosts 2 0 40.0 40.0 40.0 0.100 0.100 0.100",
            "! from rank 1 (a) to rank 2 (b): 1.00 GB/s (10%), 2.00 us (1.0 times)",
            "* from rank 2 (b) to rank 1 (a): 10.0 GB/s (100%), 8.00 us (4.0 times)",
            "* from rank 0 (a) to rank 2 (b): 6.00 GB/s (60%), 2.00 us (1.0 times)",
        ];
        assert_eq!(rows, expected);
    }

    #[test]
    fn long_latencies_do_not_hide_the_rank_with_low_bandwidth() {
        let flaw = |from, _| [if from == 2 { 0.2 } else { 1.0 }, if from < 2 { 5.0 } else { 1.0 }];
        let text = example("a b c d", None, flaw).table();
        assert!(text.contains("when sending: rank 2 (c)\n"), "{text}");
        assert!(text.contains("in latency: rank 0 (a), rank 1 (b)\n"), "{text}");
    }

    #[test]
    fn a_large_job_s_table_is_short_and_names_the_ranks_at_fault() {
        let hosts = String::from_iter((0..128).map(|rank| format!("node{:02} ", rank / 2)));
        let report = example(&hosts, None, |from, _| [if from / 2 == 20 { 0.5 } else { 1.0 }, 1.0]);
        let text = header(&report, 1) + "\n" + &report.table();
        assert!(text.lines().count() < 40 && text.lines().all(|line| line.len() <= 110), "{text}");
        assert!(text.contains("when sending: rank 40 (node20), rank 41 (node20)\n"), "{text}");
        assert!(text.contains("and 234 more") && !text.contains("receiving"), "{text}");
    }
}
