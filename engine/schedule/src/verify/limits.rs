//! The static checks: each step must be one that a transport can carry out.

use super::Flaw;
use crate::pipeline::{Group, Pipeline, Run};
use crate::step::overlap;
use crate::{Blocks, Expr, Fold, MAX_FAN, Method, Place, Rank, Reach, Schedule, Shape, Step};

pub(super) fn check(method: &Method, shape: Shape, schedules: &[Schedule]) -> Result<(), Flaw> {
    let flaw = |rank, step, problem: &str| Flaw { rank, step, problem: problem.to_owned() };
    if schedules.len() != shape.size {
        return Err(flaw(schedules.len(), 0, "there is not one schedule for each rank"));
    }
    for (rank, schedule) in schedules.iter().enumerate() {
        let common = |of: &Schedule| (of.blocks, of.tags, of.rounds, of.turn.is_some());
        if common(schedule) != common(&schedules[0]) || schedule.pipeline != schedules[0].pipeline {
            return Err(flaw(rank, 0, "its blocks or rounds differ from rank 0's"));
        }
        // Only a message can tell a rank that its peers made a different call. A sub-cube of one
        // rank is exempt, since its result needs no peer.
        let talks = |step: &Step| !step.sends.is_empty() || !step.receives.is_empty();
        if shape.size > 1 && shape.reach == Reach::All && !schedule.steps.iter().any(talks) {
            return Err(flaw(rank, 0, "it neither sends nor receives"));
        }
        for index in 0..schedule.steps.len() {
            if let Some(problem) = problem(shape, rank, schedule, index) {
                return Err(flaw(rank, index, problem));
            }
        }
        if let Some(pipeline) = &schedule.pipeline {
            check_pipeline(method, rank, schedule, pipeline)
                .map_err(|(index, problem)| flaw(rank, index, problem))?;
        }
    }
    Ok(())
}

/// Each tier must see whole rounds, in the order of their tags. An error has the index of a step.
fn check_pipeline(
    method: &Method,
    rank: Rank,
    schedule: &Schedule,
    pipeline: &Pipeline,
) -> Result<(), (usize, &'static str)> {
    let is_last = |run: &Run| run.rounds.end == schedule.rounds && !run.only_starts;
    let placement = (method.tiers())
        .filter(|_| schedule.turn.is_none() && pipeline.runs.iter().any(is_last))
        .ok_or((0, "a pipeline needs two tiers, one phase, and a run that ends the piece"))?;
    let mut free_tag = 0;
    for run in pipeline.runs.iter().filter(|run| !run.only_starts) {
        for index in run.steps(&schedule.steps) {
            let step = &schedule.steps[index];
            let [start, end] =
                [step.tags.start, step.tags.end].map(|tag| tag.wrapping_add(run.tag_shift));
            if start < std::mem::replace(&mut free_tag, end) || end > schedule.tags {
                return Err((index, "the pipeline puts its tags out of order"));
            }
            let writers = step.receives.iter().map(|receive| &receive.writer);
            let mut peers = step.sends.iter().flat_map(|send| &send.readers).chain(writers);
            if run.group != Group::Across && peers.any(|&peer| placement.are_remote(rank, &[peer]))
            {
                return Err((index, "it uses the fabric while another round is under way there"));
            }
        }
    }
    Ok(())
}

fn problem(shape: Shape, rank: Rank, schedule: &Schedule, index: usize) -> Option<&'static str> {
    let (step, next) = (&schedule.steps[index], schedule.steps.get(index + 1));
    let lanes = step.tags.end.saturating_sub(step.tags.start);
    let are_peers = |ranks: &[Rank]| {
        let is_peer = |&peer: &Rank| peer != rank && peer < shape.size;
        ranks.len() <= MAX_FAN && ranks.iter().all(is_peer) && distinct(ranks)
    };
    let writers: Vec<_> = step.receives.iter().map(|receive| receive.writer).collect();
    let sent_lanes: Vec<_> = step.sends.iter().map(|send| send.lane).collect();
    let all_lanes = step.receives.iter().map(|receive| &receive.lane).chain(&sent_lanes);
    let fills_a_slot_in_time = |place| match place {
        Place::Outgoing(send) => next.is_some_and(|next| {
            next.tags.start == step.tags.end
                && send < next.sends.len()
                && !schedule.pipeline.as_ref().is_some_and(|of| of.interrupts(next.round))
        }),
        _ => true,
    };

    let rules = [
        (
            step.tags.end <= next.map_or(schedule.tags, |next| next.tags.start)
                && next.is_none_or(|next| step.round < next.round || lanes == 0),
            "its rounds are out of order",
        ),
        (lanes <= MAX_FAN as u64, "the round has too many lanes"),
        (
            all_lanes.clone().all(|&lane| lane < lanes) && distinct(&sent_lanes),
            "a lane is out of range or used twice",
        ),
        (are_peers(&writers), "its writers are not a few distinct peers"),
        (
            step.sends.iter().all(|send| !send.readers.is_empty() && are_peers(&send.readers)),
            "a message's readers are not a few distinct peers",
        ),
        (
            step.sends.iter().map(|send| send.blocks.len()).sum::<usize>() <= schedule.blocks,
            "it sends more than a piece",
        ),
        (
            step.folds.iter().all(|fold| fills_a_slot_in_time(fold.target)),
            "it fills a slot that is not one of the very next round",
        ),
        (!overwrites_a_source(step), "it folds into what the transport may still be sending"),
        (!uses_a_landing(step), "it uses a place that a message may have landed in by then"),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, problem)| problem)
}

/// Whether `fold` overwrites `blocks` of `place`. A register holds one range of blocks at a time.
fn writes(fold: &Fold, place: Place, blocks: &Blocks) -> bool {
    match (fold.target, place) {
        (Place::Output, Place::Output) => overlap(&fold.blocks, blocks),
        (Place::Scratch { register, .. }, Place::Scratch { register: other, .. }) => {
            register == other
        }
        _ => false,
    }
}

fn overwrites_a_source(step: &Step) -> bool {
    let mut sources = step.sends.iter().flat_map(|send| &send.sources);
    sources.any(|(place, blocks)| step.folds.iter().any(|fold| writes(fold, *place, blocks)))
}

/// A message that is only copied may be delivered to the copy's target as soon as the step begins.
/// No earlier fold may use that target.
fn uses_a_landing(step: &Step) -> bool {
    step.folds.iter().enumerate().any(|(index, copy)| {
        let is_in_the_way = |earlier: &Fold| {
            writes(copy, earlier.target, &earlier.blocks)
                || earlier.expr.reads(&|place| writes(copy, place, &earlier.blocks_read()))
        };
        matches!((&copy.expr, copy.finish), (Expr::Read(Place::Received(_), _), None))
            && step.folds[..index].iter().any(is_in_the_way)
    })
}

fn distinct<T: PartialEq>(items: &[T]) -> bool {
    items.iter().enumerate().all(|(index, item)| !items[..index].contains(item))
}
