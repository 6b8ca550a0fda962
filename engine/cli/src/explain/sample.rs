//! The ranks' schedules: all of them, or a sample if they are long.

use std::collections::BTreeMap;

use allfold_schedule::cost::Traffic;
use allfold_schedule::{Rank, Schedule, schedule};

use super::Section;
use super::case::Case;
use super::words::{self, counted};

/// No further rank's schedule is built after this many steps and messages. A higher limit would
/// give exact figures for longer schedules, but a slower answer.
const MOST_ITEMS: usize = 1 << 19;

/// A prime above any number of ranks. Its multiples visit every rank once, and the first ones lie
/// far apart.
const STRIDE: usize = 104_729;
const _: () = assert!(STRIDE > allfold::MAX_RANKS);

pub(super) struct Sample {
    pub(super) schedules: BTreeMap<Rank, Schedule>,
    /// The rank that the user asks about, or else the root. The sample always includes it.
    pub(super) focus: Rank,
    pub(super) is_complete: bool,
}

impl Sample {
    pub(super) fn of(case: &Case<'_>) -> Self {
        let (size, root) = (case.shape.size, case.shape.root);
        let focus = case.rank.unwrap_or(root);
        let spread = (0..size).map(|index| index * STRIDE % size);
        let (mut schedules, mut items) = (BTreeMap::new(), 0);
        let neighbours = case.placement().map_or(&[][..], |of| of.ranks_on(of.node_of(focus)));
        let first = [focus, root, 0, 1 % size, size - 1].into_iter();
        for rank in first.chain(neighbours.iter().copied()).chain(spread) {
            if items > MOST_ITEMS {
                break;
            }
            schedules.entry(rank).or_insert_with(|| {
                let schedule = schedule(&case.method, case.shape, rank);
                items += schedule.steps.iter().map(|step| 1 + step.receives.len()).sum::<usize>();
                schedule
            });
        }
        Self { is_complete: schedules.len() == size, schedules, focus }
    }

    /// The number of blocks in a piece.
    pub(super) fn blocks(&self) -> usize {
        self.schedules[&self.focus].blocks
    }

    pub(super) fn rounds(&self) -> usize {
        self.schedules[&self.focus].rounds
    }

    pub(super) fn outline(&self, case: &Case<'_>) -> Section {
        let pieces = counted(case.vector.pieces(case.piece_bytes), "piece");
        let most = words::bytes(case.piece_bytes as u64);
        let (blocks, rounds) = (counted(self.blocks(), "block"), counted(self.rounds(), "round"));
        let mut lines = vec![
            format!("{pieces} of at most {most}"),
            format!("a piece has {blocks} and takes {rounds}"),
        ];
        if self.schedules[&self.focus].turn.is_some() {
            lines.push("all pieces go in before the first comes back out".to_owned());
        }
        if self.schedules[&self.focus].pipeline.is_some()
            && case.vector.pieces(case.piece_bytes) > 1
        {
            lines.push(
                "while a piece crosses the fabric, the nodes work on other pieces".to_owned(),
            );
        }
        Section { title: "schedule".to_owned(), lines }
    }

    /// The traffic of `rank`, if the sample includes it.
    pub(super) fn traffic_of(&self, case: &Case<'_>, rank: Rank) -> Option<Traffic> {
        let schedule = self.schedules.get(&rank)?;
        Some(Traffic::of(schedule, &case.vector, |peer| case.are_apart(rank, peer)))
    }

    pub(super) fn traffic(&self, case: &Case<'_>) -> Section {
        let all = Vec::from_iter(self.schedules.keys().filter_map(|&x| self.traffic_of(case, x)));
        let own = self.traffic_of(case, self.focus).expect("the sample includes the focus");
        let measure = |name, part: fn(&Traffic) -> u64, words: &dyn Fn(u64) -> String| {
            let (least, most) = (all.iter().map(part).min(), all.iter().map(part).max());
            row(name, [least, most, Some(part(&own))].map(|x| words(x.unwrap_or(0))))
        };
        let pieces = case.vector.pieces(case.piece_bytes) as u64;
        let mut lines = vec![
            row("", ["least".to_owned(), "most".to_owned(), format!("rank {}", self.focus)]),
            measure("sent", |traffic| traffic.sent, &words::bytes),
            measure("received", |traffic| traffic.received, &words::bytes),
            measure("combined or copied", |traffic| traffic.joined, &words::bytes),
            measure("messages awaited", |traffic| traffic.awaited, &|n| (n * pieces).to_string()),
        ];
        if !case.job.platform.used_tiers().network {
            lines.push("a message is written once, however many ranks read it".to_owned());
        } else if case.placement().is_some() {
            lines.push(
                "a message is written once for its own node, and once for each other reader"
                    .to_owned(),
            );
        }
        if !self.is_complete {
            let (read, size) = (self.schedules.len(), case.shape.size);
            lines.push(format!(
                "from a sample of {read} of the {size} ranks, as the schedules are long"
            ));
        }
        Section { title: "work per rank, for the whole call".to_owned(), lines }
    }
}

/// A line of a table of traffic.
pub(super) fn row(name: &str, [least, most, own]: [String; 3]) -> String {
    format!("{name:18} {least:>10} {most:>10} {own:>10}")
}
