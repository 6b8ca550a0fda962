//! The section that lists the messages, round by round.

use std::collections::BTreeMap;

use allfold::transport::support::ranges;
use allfold_bench::first_few;
use allfold_schedule::{Blocks, Expr, Form, Rank};

use super::Section;
use super::case::Case;
use super::sample::Sample;
use super::words::{self, counted};
use crate::plot::lanes::{Message, Round};

/// The limits on the list's length. No new round starts after `MOST_LINES` lines.
const MOST_LINES: usize = 100;
const LINES_PER_ROUND: usize = 8;
const ITEMS_PER_LINE: usize = 6;

/// The rounds in which any rank sends or combines, by number. With `only`, just that rank's rounds.
pub(super) fn gather(sample: &Sample, only: Option<Rank>) -> BTreeMap<usize, Round> {
    let mut rounds = BTreeMap::<_, Round>::new();
    let ranks = sample.schedules.iter().filter(|&(&rank, _)| only.is_none_or(|only| only == rank));
    for (&rank, schedule) in ranks {
        for step in &schedule.steps {
            let round = rounds.entry(step.round).or_default();
            round.messages.extend(step.sends.iter().map(|send| Message {
                writer: rank,
                readers: send.readers.clone(),
                blocks: send.blocks.clone(),
                form: send.form,
            }));
            // If all ranks are listed, every receive already appears as another rank's send.
            round.messages.extend(step.receives.iter().filter(|_| only.is_some()).map(|receive| {
                let (writer, blocks) = (receive.writer, receive.blocks.clone());
                Message { writer, readers: vec![rank], blocks, form: receive.form }
            }));
            if step.folds.iter().any(|fold| matches!(fold.expr, Expr::Join(..))) {
                round.combiners.push(rank);
            }
        }
    }
    rounds.retain(|_, round| !(round.messages.is_empty() && round.combiners.is_empty()));
    rounds
}

/// The one rank whose messages are listed, or `None` for all ranks.
pub(super) fn listed_rank(case: &Case<'_>, sample: &Sample) -> Option<Rank> {
    case.rank.or((!sample.is_complete).then_some(sample.focus))
}

pub(super) fn section(case: &Case<'_>, sample: &Sample) -> Section {
    let only = listed_rank(case, sample);
    let mut rounds = gather(sample, only).into_iter();
    let mut lines = Vec::new();
    while lines.len() < MOST_LINES
        && let Some((number, round)) = rounds.next()
    {
        let labels = std::iter::once(format!("round {}", number + 1))
            .chain(std::iter::repeat(String::new()));
        let described = describe(case, sample.blocks(), &round);
        lines.extend(labels.zip(described).map(|(label, line)| format!("{label:10} {line}")));
    }
    if lines.is_empty() {
        lines.push("nothing is sent".to_owned());
    }
    if rounds.len() > 0 {
        lines.push(format!("and {}", counted(rounds.len(), "more round")));
    }
    let whose = only.map_or(String::new(), |rank| format!(" of rank {rank}"));
    let title = format!("messages{whose}, as writer>readers, with their bytes over all pieces");
    Section { title, lines }
}

/// One line for each group of messages that carry the same blocks, and one for the ranks that
/// combine.
fn describe(case: &Case<'_>, blocks: usize, round: &Round) -> Vec<String> {
    let bytes = |carried: &Blocks, form: Form| case.vector.bytes_in(carried, form, blocks);
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for message @ Message { blocks, form, .. } in &round.messages {
        alike.entry((blocks.start, blocks.end, bytes(blocks, *form))).or_default().push(message);
    }
    let mut groups = alike.into_iter();
    let line = |((start, end, bytes), messages): (_, Vec<&Message>)| {
        let carried: Blocks = start..end;
        let what = match carried.len() {
            all if all == blocks => "all".to_owned(),
            1 => format!("block {start}"),
            _ => format!("blocks {}", words::range(&carried)),
        };
        let arrows =
            messages.iter().map(|one| format!("{}>{}", one.writer, runs(&one.readers).join("+")));
        format!("{what:16} {:>10}  {}", words::bytes(bytes), first_few(arrows, ITEMS_PER_LINE))
    };
    let mut lines = Vec::from_iter(groups.by_ref().take(LINES_PER_ROUND).map(line));
    match groups.map(|(_, messages)| messages.len()).sum() {
        0 => {}
        more => lines.push(format!("and {}", counted(more, "more message"))),
    }
    if !round.combiners.is_empty() {
        lines.push(format!("combines on {}", first_few(runs(&round.combiners), ITEMS_PER_LINE)));
    }
    lines
}

/// `ranks` in rising order, with neighbours written as one run.
fn runs(ranks: &[Rank]) -> Vec<String> {
    let mut ranks = ranks.to_vec();
    ranks.sort_unstable();
    ranges(&ranks, 0)
}
