//! The text of `ALLFOLD_REPORT`, for one rank or for a whole job.

use super::statistics::Statistics;
use allfold_transport::Rank;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

/// The ranks that are named as waited for.
const NAMED_RANKS: usize = 3;

/// Ranks that wait for less than this part of the time are not ranked, since the order would be chance.
const LEAST_WAITING_SHARE: u32 = 100;

/// The waits that each rank contributes, its longest. With all of them, rank 0 would gather P² figures.
const WAITS_PER_RANK: usize = 32;

/// What one rank contributes to a report.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    rank: Rank,
    host: String,
    elapsed: Duration,
    /// With each kind's label and algorithm.
    calls: Vec<([String; 2], Sums)>,
    waited_for: Vec<(Rank, Duration)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Sums {
    ranks: u32,
    count: u64,
    bytes: u64,
    time: Duration,
    waiting: Duration,
}

impl Sums {
    fn plus(self, other: Self) -> Self {
        Self {
            ranks: self.ranks + other.ranks,
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            time: self.time + other.time,
            waiting: self.waiting + other.waiting,
        }
    }
}

impl Summary {
    pub(super) fn new(rank: Rank, host: &str, statistics: &Statistics) -> Self {
        let calls = statistics.calls.iter().map(|kind| {
            let algorithm = kind.algorithm.map_or("-".to_owned(), |it| it.to_string());
            let sums = Sums {
                ranks: 1,
                count: kind.count,
                bytes: kind.bytes,
                time: kind.time,
                waiting: kind.waiting,
            };
            ([kind.label(), algorithm], sums)
        });
        Self {
            rank,
            host: host.to_owned(),
            elapsed: statistics.elapsed,
            calls: calls.collect(),
            waited_for: statistics.waited_for.iter().take(WAITS_PER_RANK).copied().collect(),
        }
    }

    fn total(&self) -> Sums {
        self.calls.iter().map(|&(_, sums)| sums).fold(Sums::default(), Sums::plus)
    }
}

/// Prints with one write, so that ranks' lines do not mix.
pub(super) fn print(ranks: &[Summary]) {
    let text = String::from_iter(lines(ranks).iter().map(|line| format!("allfold: {line}\n")));
    let _ = io::stderr().write_all(text.as_bytes());
}

/// `ranks` has one rank, or all ranks in order.
fn lines(ranks: &[Summary]) -> Vec<String> {
    let size = ranks.len() as u32;
    let spans_hosts = ranks.iter().any(|rank| rank.host != ranks[0].host);
    let name = |rank: Rank| match ranks.get(rank).filter(|_| spans_hosts) {
        Some(summary) => format!("rank {rank} on {}", summary.host),
        None => format!("rank {rank}"),
    };
    let elapsed = ranks.iter().map(|rank| rank.elapsed).sum::<Duration>() / size;
    let total = ranks.iter().map(Summary::total).fold(Sums::default(), Sums::plus);
    let who = if size == 1 { name(ranks[0].rank) } else { format!("the mean of {size} ranks") };
    let (time, waiting) = (total.time / size, total.waiting / size);
    let mut lines = vec![format!(
        "{who} spent {time:.2?} of {elapsed:.2?} in calls, and {waiting:.2?} of that waiting"
    )];
    lines.extend(table(ranks));
    if waiting * LEAST_WAITING_SHARE < elapsed {
        return lines;
    }

    let mut waited_for = FxHashMap::<Rank, Duration>::default();
    for &(peer, time) in ranks.iter().flat_map(|rank| &rank.waited_for) {
        *waited_for.entry(peer).or_default() += time;
    }
    let mut list = |title: &str, times: Vec<(Rank, Duration)>| {
        let named = times
            .iter()
            .take(NAMED_RANKS)
            .map(|&(rank, time)| format!("{} ({time:.2?})", name(rank)));
        lines.extend(
            (!times.is_empty()).then(|| format!("{title}: {}", Vec::from_iter(named).join(", "))),
        );
    };
    let mut waited_for = Vec::from_iter(waited_for);
    waited_for.sort_unstable_by_key(|&(rank, time)| (Reverse(time), rank));
    list("waited for most", waited_for);
    if size > 1 {
        // A rank that passes on a late rank's data is waited for too. Only the late rank itself waits little.
        let mut waits = Vec::from_iter(ranks.iter().map(|rank| (rank.rank, rank.total().waiting)));
        waits.sort_unstable_by_key(|&(rank, time)| (time, rank));
        list("waited least", waits);
    }
    lines
}

/// A row for each kind of call, with the means over the ranks that made such calls.
fn table(ranks: &[Summary]) -> Vec<String> {
    let mut kinds = FxHashMap::<&[String; 2], Sums>::default();
    for (names, sums) in ranks.iter().flat_map(|rank| &rank.calls) {
        kinds.entry(names).and_modify(|all| *all = all.plus(*sums)).or_insert(*sums);
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_unstable_by_key(|&(names, sums)| (Reverse(sums.time), names));
    let row = |([call, algorithm], sums): (&[String; 2], Sums)| {
        let [count, bytes] =
            [sums.count, sums.bytes].map(|sum| sum.div_ceil(sums.ranks.into()).to_string());
        let [time, waiting] =
            [sums.time, sums.waiting].map(|sum| format!("{:.2?}", sum / sums.ranks));
        [call.clone(), algorithm.clone(), sums.ranks.to_string(), count, bytes, time, waiting]
    };
    let mut rows =
        vec![["call", "algorithm", "ranks", "count", "bytes", "time", "waiting"].map(String::from)];
    rows.extend(kinds.into_iter().map(row));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 7] = std::array::from_fn(width);
    let cell = |(column, (text, width)): (usize, (&String, usize))| match column {
        0 | 1 => format!("  {text:<width$}"),
        _ => format!("  {text:>width$}"),
    };
    rows.iter().map(|row| row.iter().zip(widths).enumerate().map(cell).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(rank: Rank, waited_for: &[(Rank, u64)], also_sends: bool) -> Summary {
        let waited_for =
            Vec::from_iter(waited_for.iter().map(|&(peer, it)| (peer, Duration::from_millis(it))));
        let waiting = waited_for.iter().map(|&(_, time)| time).sum();
        let sums = Sums {
            ranks: 1,
            count: 10,
            bytes: 80,
            time: waiting + Duration::from_millis(1),
            waiting,
        };
        let mut calls = vec![(["allreduce(sum, f64)", "tree:2"].map(String::from), sums)];
        let send = Sums { time: Duration::from_micros(3), waiting: Duration::ZERO, ..sums };
        calls.extend(also_sends.then(|| (["send", "-"].map(String::from), send)));
        Summary {
            rank,
            host: format!("n{}", rank / 2),
            elapsed: Duration::from_secs(2),
            calls,
            waited_for,
        }
    }

    #[test]
    fn a_late_rank_is_told_apart_from_the_rank_that_passes_its_data_on() {
        let job = [
            summary(0, &[(1, 900)], true),
            summary(1, &[(0, 4)], false),
            summary(2, &[(0, 896)], false),
        ];
        assert_eq!(
            lines(&job),
            [
                "the mean of 3 ranks spent 601.00ms of 2.00s in calls, and 600.00ms of that waiting",
                "  call                 algorithm  ranks  count  bytes      time   waiting",
                "  allreduce(sum, f64)  tree:2         3     10     80  601.00ms  600.00ms",
                "  send                 -              1     10     80    3.00µs    0.00ns",
                "waited for most: rank 0 on n0 (900.00ms), rank 1 on n0 (900.00ms)",
                "waited least: rank 1 on n0 (4.00ms), rank 2 on n1 (896.00ms), rank 0 on n0 (900.00ms)",
            ]
        );
        assert_eq!(lines(&job[1..2]).len(), 3, "4 ms in 2 s point at nobody");
        let alone = lines(&job[2..]);
        assert!(
            alone[0].starts_with("rank 2 spent 897.00ms")
                && alone[3] == "waited for most: rank 0 (896.00ms)"
        );
    }
}
