//! Decides which links are slow.
//!
//! Shared memory is faster than any fabric, so a link is compared only with links of its own kind.
//! The reference is the best quarter of those links. The median would not do: among four hosts, one
//! bad host slows half the links.

use super::{Row, Settings, figure};
use crate::machine::Machine;
use crate::statistics::Samples;
use crate::{Error, Report, Result};
use std::collections::BTreeMap;

/// The share of the usual bandwidth below which a link is slow. A link that has lost half its lanes
/// must fall well below this share, and noise must stay well above it.
pub(super) const SLOW_BANDWIDTH: f64 = 0.7;

/// The multiple of the usual latency above which a link is slow. A lower multiple would mark
/// healthy links that merely cross more switches.
pub(super) const SLOW_LATENCY: f64 = 2.0;

/// The most links that an error names. With more, the error's first line would scroll away.
const NAMED_LINKS: usize = 10;

/// A transport, and whether both ends are on one host.
pub(super) type Kind<'a> = (&'a str, bool);

/// A link's figures divided by the usual figures of its kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Relative {
    /// The relative bandwidth. Less is worse.
    pub bandwidth: f64,
    /// The relative latency. More is worse.
    pub latency: f64,
}

impl Relative {
    /// Whether the bandwidth makes the link slow.
    pub fn has_low_bandwidth(self) -> bool {
        self.bandwidth < SLOW_BANDWIDTH
    }

    /// Whether the latency makes the link slow.
    pub fn has_high_latency(self) -> bool {
        self.latency > SLOW_LATENCY
    }

    /// How bad the worse of the two figures is. Above 1, the link is slow.
    pub(super) fn badness(self) -> f64 {
        (SLOW_BANDWIDTH / self.bandwidth).max(self.latency / SLOW_LATENCY)
    }
}

/// The figures of all links of one kind.
pub(super) struct KindSamples {
    pub(super) bandwidths: Samples,
    pub(super) latencies: Samples,
}

impl KindSamples {
    /// The bandwidth and the latency that the best quarter reach.
    pub(super) fn usual(&self) -> [f64; 2] {
        [self.bandwidths.percentile(75), self.latencies.percentile(25)]
    }
}

pub(super) fn kind<'a>(row: &'a Row, machine: &Machine) -> Kind<'a> {
    (&row.transport, machine.ranks[row.from].host == machine.ranks[row.to].host)
}

pub(super) fn by_kind(report: &Report<Settings, Row>) -> BTreeMap<Kind<'_>, KindSamples> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for row in &report.rows {
        kinds.entry(kind(row, &report.machine)).or_default().push(row);
    }
    let samples = |rows: Vec<&Row>| KindSamples {
        bandwidths: Samples::new(rows.iter().map(|row| row.bandwidth_gb_per_s)),
        latencies: Samples::new(rows.iter().map(|row| row.latency_us)),
    };
    kinds.into_iter().map(|(kind, rows)| (kind, samples(rows))).collect()
}

/// The relative figures of each row of the report.
pub fn relatives(report: &Report<Settings, Row>) -> Vec<Relative> {
    let kinds = by_kind(report);
    let relative = |row: &Row| {
        let [bandwidth, latency] = kinds[&kind(row, &report.machine)].usual();
        Relative {
            bandwidth: row.bandwidth_gb_per_s / bandwidth,
            latency: row.latency_us / latency,
        }
    };
    report.rows.iter().map(relative).collect()
}

pub(super) fn mark(report: &mut Report<Settings, Row>) {
    let (relatives, minimum) = (relatives(report), report.settings.min_bandwidth_gb_per_s);
    for (row, relative) in report.rows.iter_mut().zip(relatives) {
        row.slow = relative.has_low_bandwidth() || relative.has_high_latency();
        row.below_minimum = minimum.is_some_and(|minimum| row.bandwidth_gb_per_s < minimum);
    }
}

/// Fails if any link is below `--min-bandwidth`, and names the worst.
pub fn check_minimum(report: &Report<Settings, Row>) -> Result<()> {
    let mut failed = Vec::from_iter(report.rows.iter().filter(|row| row.below_minimum));
    let (Some(minimum), 1..) = (report.settings.min_bandwidth_gb_per_s, failed.len()) else {
        return Ok(());
    };
    failed.sort_by(|a, b| a.bandwidth_gb_per_s.total_cmp(&b.bandwidth_gb_per_s));
    let mut text = format!(
        "{} of {} links {} below --min-bandwidth, {} GB/s:",
        failed.len(),
        report.rows.len(),
        if failed.len() == 1 { "is" } else { "are" },
        figure(minimum)
    );
    for row in failed.iter().take(NAMED_LINKS) {
        let [from, to] = [row.from, row.to].map(|rank| report.machine.name(rank));
        text += &format!("\n  from {from} to {to}: {} GB/s", figure(row.bandwidth_gb_per_s));
    }
    if failed.len() > NAMED_LINKS {
        text += &format!("\n  and {} more, which --json records", failed.len() - NAMED_LINKS);
    }
    Err(Error::TooSlow(text))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A marked report in which shared memory is far better than the fabric, and `flaw` gives the
    /// factors on a link's bandwidth and latency.
    pub(in crate::links) fn example(
        hosts: &str,
        minimum: Option<f64>,
        flaw: impl Fn(usize, usize) -> [f64; 2],
    ) -> Report<Settings, Row> {
        let machine = Machine::example(hosts);
        let ranks = machine.ranks.len();
        let row = |(from, to): (usize, usize)| {
            let (transport, bandwidth, latency) =
                match machine.ranks[from].host == machine.ranks[to].host {
                    true => ("shm", 40.0, 0.1),
                    false => ("ofi", 10.0, 2.0),
                };
            Row {
                from,
                to,
                transport: transport.to_owned(),
                round: 0,
                latency_us: latency * flaw(from, to)[1],
                bandwidth_gb_per_s: bandwidth * flaw(from, to)[0],
                latency_noise_us: None,
                message_noise_us: None,
                slow: false,
                below_minimum: false,
                wrong: 0,
            }
        };
        let links = (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to)));
        let rows = links.filter(|(from, to)| from != to).map(row).collect();
        let settings = Settings {
            ranks,
            size_bytes: 1 << 20,
            window: 16,
            iters: None,
            warmup_iters: None,
            min_bandwidth_gb_per_s: minimum,
        };
        let mut report =
            Report { rows, ..Report::new("links", machine, &Default::default(), settings) };
        mark(&mut report);
        report
    }

    fn slow(hosts: &str, flaw: impl Fn(usize, usize) -> [f64; 2]) -> Vec<(usize, usize)> {
        let rows = example(hosts, None, flaw).rows;
        rows.iter().filter(|row| row.slow).map(|row| (row.from, row.to)).collect()
    }

    #[test]
    fn a_healthy_fabric_is_not_slow_beside_shared_memory_or_for_its_noise() {
        let noise = |from, to| [1.0, 1.5].map(|by| 1.0 + by * ((from * 7 + to) % 5) as f64 / 20.0);
        assert_eq!(slow("a a a a a a b", noise), []);
    }

    #[test]
    fn one_direction_of_one_link_is_found_in_either_kind_by_either_figure() {
        for link in [(0, 1), (4, 2)] {
            for factors in [[0.5, 1.0], [1.0, 3.0]] {
                let flaw = |from, to| if (from, to) == link { factors } else { [1.0; 2] };
                assert_eq!(slow("a a a b b", flaw), [link]);
            }
        }
        assert_eq!(slow("a b", |from, _| [1.0 + from as f64, 1.0]), [(0, 1)]);
    }

    #[test]
    fn a_bad_host_is_found_even_if_it_spoils_most_links() {
        let flaw = |from, to| if from == 1 || to == 1 { [0.5, 1.0] } else { [1.0; 2] };
        assert_eq!(slow("a b c", flaw), [(0, 1), (1, 0), (1, 2), (2, 1)]);
    }

    #[test]
    fn the_minimum_fails_the_links_below_it_and_names_the_worst_first() {
        let flaw = |from, to| [if (from, to) == (3, 1) { 0.9 } else { 1.0 }, 1.0];
        let outcome = |minimum| check_minimum(&example("a b c d", minimum, flaw));
        assert!(outcome(None).is_ok() && outcome(Some(9.0)).is_ok());
        let worst = "\n  from rank 3 (d) to rank 1 (b): 9.00 GB/s";
        let [one, all] =
            [10.0, 11.0].map(|minimum| outcome(Some(minimum)).unwrap_err().to_string());
        assert_eq!(one, format!("1 of 12 links is below --min-bandwidth, 10.0 GB/s:{worst}"));
        assert!(all.contains(&format!("11.0 GB/s:{worst}")) && all.contains("and 2 more"), "{all}");
    }
}
