//! The sections on which algorithm a call gets, and why the others were not chosen.

use allfold::Algorithm;
use allfold_bench::first_few;
use allfold_schedule::cost::{ByTier, Estimate, Model};
use allfold_schedule::{Reach, check};

use super::Section;
use super::case::Case;
use super::job::Job;
use super::words::{self, time};

pub(super) fn algorithm(case: &Case<'_>) -> Section {
    let Case { method, automatic, link, .. } = case;
    let why = match case.forced_by {
        Some(what) => format!("forced by {what}; automatic selection would take {automatic}"),
        None => "chosen automatically, by the estimates below".to_owned(),
    };
    let mut lines = vec![why];
    if method.algorithm == Algorithm::Hierarchical {
        lines.push(match (&case.nodes, method.variant.is_sliced()) {
            (None, _) => "there is one tier, so all ranks count as one node".to_owned(),
            (_, true) => format!("{}: every rank carries a slice", method.variant),
            (_, false) => format!("{}: whole vectors travel between few ranks", method.variant),
        });
    }
    lines.push(format!("transport: {}", case.job.transport));
    lines.extend(case.assumptions.iter().map(|assumption| format!("  {assumption}")));
    lines.push(format!("costs: {}", origin(&case.job)));
    lines.extend(case.job.warning.iter().map(|warning| format!("  WARNING: {warning}")));
    let costs =
        format!("{}; operator {} per byte", words::link(&link.costs), time(link.costs.operator));
    match &case.nodes {
        Some((_, inside)) => lines.extend([
            format!("  inside a node: {}", words::link(inside)),
            format!("  between nodes: {costs}"),
        ]),
        None => lines.push(format!("  {costs}")),
    }
    Section { title: format!("algorithm: {}", method.algorithm), lines }
}

/// Where the costs come from.
fn origin(job: &Job) -> String {
    let network = if job.platform.has_sockets { "TCP" } else { "a fabric" };
    let [node, network] = [(job.is_tuned.node, "shared memory"), (job.is_tuned.network, network)]
        .map(|(is_tuned, link)| {
            format!("{}, for {link}", if is_tuned { "from ALLFOLD_TUNING" } else { "built in" })
        });
    match job.platform.used_tiers() {
        ByTier { network: false, .. } => node,
        ByTier { node: false, .. } => network,
        _ => format!("{node}; {network}"),
    }
}

/// Each algorithm that can do the call, with its estimate and a remark on its eligibility. The fastest
/// comes first.
pub(super) fn ranking(case: &Case<'_>) -> Vec<(Algorithm, Estimate, &'static str)> {
    let Case { shape, vector, link, .. } = case;
    let unlisted = Some(&case.method.algorithm).filter(|forced| !Algorithm::ALL.contains(forced));
    let all = Algorithm::ALL.iter().chain(unlisted).copied();
    let eligible = all.filter(|&one| case.call.check_algorithm(one, *shape).is_ok());

    let mut model = case.model();
    let mut estimate = |one| {
        let method = model.method(one, *shape, vector, case.any_order, link);
        model.estimate(method, *shape, vector, link)
    };
    let chosen = estimate(case.automatic);
    let mut rows = Vec::from_iter(eligible.map(|one| {
        let estimate = estimate(one);
        (one, estimate, remark(case, one, &estimate, &chosen))
    }));
    rows.sort_by_key(|(_, estimate, _)| estimate.total());
    rows
}

pub(super) fn estimates(case: &Case<'_>) -> Section {
    let shape = case.shape;
    let unfit =
        Algorithm::ALL.iter().filter(|&&one| case.call.check_algorithm(one, shape).is_err());
    let (reordering, others): (Vec<Algorithm>, Vec<_>) =
        unfit.partition(|&&one| check(one, shape, true).is_ok());

    let mut lines = vec![row("", ["total", "latency", "transfer", "operator"], "")];
    for (one, estimate @ Estimate { latency, transfer, operator }, remark) in ranking(case) {
        let times = [estimate.total(), latency, transfer, operator].map(time);
        lines.push(row(&one.to_string(), times.each_ref().map(String::as_str), remark));
    }
    let call = match shape.reach {
        Reach::All => shape.collective.to_string(),
        _ => "a sub-cube allreduce".to_owned(),
    };
    for (names, obstacle) in [
        (reordering, "need a commutative operator".to_owned()),
        (others, format!("cannot do {call}")),
    ] {
        if !names.is_empty() {
            lines.push(format!("{obstacle}: {}", first_few(names, usize::MAX)));
        }
    }
    Section { title: "estimates of the cost model, not measurements".to_owned(), lines }
}

fn remark(case: &Case<'_>, one: Algorithm, estimate: &Estimate, chosen: &Estimate) -> &'static str {
    let is_candidate = |any_order| {
        Model::candidates(case.shape, &case.vector, any_order).any(|other| other == one)
    };
    let weight = |algorithm, estimate| Model::weight(algorithm, case.shape, estimate);
    match case.forced_by {
        Some(_) if one == case.method.algorithm => "forced",
        Some(_) if one == case.automatic => "the automatic choice",
        None if one == case.automatic => "chosen",
        _ if one == Algorithm::Hierarchical => match case.nodes {
            Some(_) => "",
            None => "chosen only on two tiers",
        },
        _ if !is_candidate(true) => "own reduction order: runs only if forced",
        _ if !is_candidate(case.any_order) => "own reduction order: needs ALLFOLD_ORDER=any",
        // Automatic selection skips an algorithm if pricing its schedule may take longer than the
        // call.
        _ if weight(one, estimate) < weight(case.automatic, chosen) => {
            "not considered for so short a call"
        }
        _ if estimate.total() < chosen.total() => match case.automatic {
            Algorithm::Hierarchical => "not enough ahead of hierarchical",
            _ => "not enough ahead to pay for passing blocks on",
        },
        _ => "",
    }
}

fn row(name: &str, cells: [&str; 4], remark: &str) -> String {
    let cells = cells.map(|cell| format!(" {cell:>10}")).concat();
    format!("{name:18}{cells}  {remark}").trim_end().to_owned()
}
