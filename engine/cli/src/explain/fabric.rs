//! What crosses the fabric, where there are several ranks on a node.

use allfold::Collective;
use allfold_schedule::cost::{Traffic, Vector};
use allfold_schedule::{Placement, Reach};

use super::Section;
use super::call::Call;
use super::case::Case;
use super::survey::{Survey, row};
use super::words::{self, counted};

pub(super) fn section(case: &Case<'_>, survey: &Survey, placement: &Placement) -> Section {
    let on_node = |node: usize| -> Option<Vec<Traffic>> {
        placement.ranks_on(node).iter().map(|&rank| survey.traffic_of(case, rank)).collect()
    };
    let read = Vec::from_iter((0..placement.nodes()).filter_map(on_node));
    let home = placement.node_of(survey.focus);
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
            measure("messages per piece", |traffic| traffic.messages_across, |n| n.to_string()),
        ]);
    }
    if read.len() < placement.nodes() {
        let (read, nodes) = (read.len(), placement.nodes());
        lines.push(format!("{read} of the {nodes} nodes are added up, as the schedules are long"));
    }
    if case.call.reduces() && case.shape.reach == Reach::All {
        let scattering = scattering(&case.call, &case.vector, case.any_order, placement);
        lines.extend(if scattering.is_empty() {
            vec![folding(case, placement)]
        } else {
            scattering
        });
    }
    Section { title: "across the fabric, per node, for the whole call".to_owned(), lines }
}

fn is_scan(call: &Call<'_>) -> bool {
    matches!(call.collective(), Collective::Scan | Collective::Exscan)
}

/// How much a node can fold before anything crosses.
fn folding(case: &Case<'_>, placement: &Placement) -> String {
    if !is_scan(&case.call) && case.vector.may_reorder(case.any_order) {
        return "any brackets will do, so hierarchical folds all ranks of a node first".to_owned();
    }
    let most = placement.parts(case.shape.collective).iter().map(Vec::len).max().unwrap_or(0);
    format!(
        "hierarchical first folds the subtrees that lie wholly on a node, which leaves {}{} on each",
        if most > 1 { "up to " } else { "" },
        counted(most, "total")
    )
}

/// A warning and its remedy, if the ranks of a node are so scattered that it can fold nothing alone.
pub(crate) fn scattering(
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
        "no node has a subtree to itself, so with the default bits every rank's vector crosses"
            .to_owned(),
        format!("to send less, place neighbouring ranks on the same node{or_else}"),
    ];
    if is_scattered { lines.into() } else { Vec::new() }
}
