//! The section on the traffic between nodes, for jobs with several ranks on a node.

use allfold::Collective;
use allfold_schedule::cost::{Traffic, Vector};
use allfold_schedule::{Placement, Reach};

use super::Section;
use super::call::Call;
use super::case::Case;
use super::sample::{Sample, row};
use super::words::{self, counted};

pub(super) fn section(case: &Case<'_>, sample: &Sample, placement: &Placement) -> Section {
    let on_node = |node: usize| -> Option<Vec<Traffic>> {
        placement.ranks_on(node).iter().map(|&rank| sample.traffic_of(case, rank)).collect()
    };
    let read = Vec::from_iter((0..placement.nodes()).filter_map(on_node));
    let home = placement.node_of(sample.focus);
    let mut lines = Vec::new();
    if let Some(own) = on_node(home) {
        let measure = |name, part: fn(&Traffic) -> u64, show: fn(u64) -> String| {
            let sum = |ranks: &Vec<Traffic>| ranks.iter().map(part).fold(0, u64::saturating_add);
            let (least, most) = (read.iter().map(sum).min(), read.iter().map(sum).max());
            row(name, [least, most, Some(sum(&own))].map(|x| show(x.unwrap_or(0))))
        };
        lines.extend([
            row("", ["least".to_owned(), "most".to_owned(), format!("node {home}")]),
            measure("sent", |traffic| traffic.sent_across, words::bytes),
            measure("received", |traffic| traffic.received_across, words::bytes),
            measure(
                "ranks that send",
                |traffic| (traffic.sent_across > 0).into(),
                |n| n.to_string(),
            ),
            measure("messages per piece", |traffic| traffic.messages_across, |n| n.to_string()),
        ]);
    }
    if read.len() < placement.nodes() {
        let (read, nodes) = (read.len(), placement.nodes());
        lines.push(format!("{read} of the {nodes} nodes are added up, as the schedules are long"));
    }
    if case.call.reduces() && case.shape.reach == Reach::All {
        let placement_warning =
            placement_warning(&case.call, &case.vector, case.any_order, placement);
        lines.extend(if placement_warning.is_empty() {
            vec![folding(case, placement)]
        } else {
            placement_warning
        });
    }
    Section { title: "across the fabric, per node, for the whole call".to_owned(), lines }
}

fn is_scan(call: &Call<'_>) -> bool {
    matches!(call.collective(), Collective::Scan | Collective::Exscan)
}

/// Says how much a node can fold before it sends anything over the fabric.
fn folding(case: &Case<'_>, placement: &Placement) -> String {
    if !is_scan(&case.call) && case.vector.may_reorder(case.any_order) {
        return "any reduction order is allowed, so hierarchical folds all ranks of a node first"
            .to_owned();
    }
    let most = placement.parts(case.shape.collective).iter().map(Vec::len).max().unwrap_or(0);
    format!(
        "hierarchical first folds the subtrees that lie wholly on a node, which leaves {}{} on each",
        if most > 1 { "up to " } else { "" },
        counted(most, "total")
    )
}

/// A warning and its remedy, if the placement leaves no node a subtree that it can fold alone.
pub(crate) fn placement_warning(
    call: &Call<'_>,
    vector: &Vector,
    any_order: bool,
    placement: &Placement,
) -> Vec<String> {
    let regroups = |any_order| !is_scan(call) && vector.may_reorder(any_order);
    let is_scattered = call.reduces()
        && placement.has_two_tiers()
        && !regroups(any_order)
        && placement.parts(call.collective()).iter().flatten().all(|part| part.len() == 1);
    let or_else = if regroups(true) { ", or allow any order" } else { "" };
    let lines = [
        "no node has a subtree to itself, so in the default order every rank's vector crosses"
            .to_owned(),
        format!("to send less, put neighbouring ranks on the same node{or_else}"),
    ];
    if is_scattered { lines.into() } else { Vec::new() }
}
