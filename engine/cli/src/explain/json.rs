//! The JSON document of `allfold explain`. `docs/simulation.md` describes its fields.

use allfold_schedule::Reach;
use allfold_schedule::cost::Estimate;
use serde_json::{Value, json};

use super::case::Case;
use super::sample::Sample;
use super::words::micros;
use super::{choice, counts, order, rounds};
use crate::plot::lanes::Message;

/// Fields may be added under one version, but none is ever renamed, removed or given a new meaning.
const FORMAT_VERSION: u32 = 1;

pub(super) fn document(case: &Case<'_>, sample: &Sample) -> Value {
    let estimate = |(algorithm, estimate, remark): (allfold::Algorithm, Estimate, &str)| {
        json!({
            "algorithm": algorithm.to_string(),
            "total_us": micros(estimate.total()),
            "latency_us": micros(estimate.latency),
            "transfer_us": micros(estimate.transfer),
            "operator_us": micros(estimate.operator),
            "remark": remark,
        })
    };
    let exchange = counts::Exchange::of(case).map(|exchange| {
        json!({
            "collective": exchange.collective.to_string(),
            "algorithm": exchange.algorithm.to_string(),
            "record_bytes": exchange.record_bytes,
            "total_us": micros(exchange.time),
            "carries_blocks": exchange.carries_blocks,
        })
    });
    let subcube = match case.shape.reach {
        Reach::Subcube(dimension) => Some(dimension),
        _ => None,
    };
    json!({
        "version": FORMAT_VERSION,
        "allfold_version": env!("CARGO_PKG_VERSION"),
        "command": "explain",
        "call": case.call.json(case.any_order),
        "size_bytes": case.vector.bytes(),
        "subcube": subcube,
        "job": case.job.json(),
        "algorithm": case.method.algorithm.to_string(),
        "forced_by": case.forced_by,
        "automatic": case.automatic.to_string(),
        "estimates": Vec::from_iter(choice::ranking(case).into_iter().map(estimate)),
        "exchange_of_counts": exchange,
        "order": order::json(case, sample.blocks()),
        "schedule": {
            "pieces": case.vector.pieces(case.piece_bytes),
            "piece_bytes": case.piece_bytes,
            "blocks": sample.blocks(),
            "rounds": sample.rounds(),
        },
        "work": work(case, sample),
        "rounds_of_rank": rounds::listed_rank(case, sample),
        "rounds": messages(case, sample),
    })
}

/// An entry for each rank of the sample.
fn work(case: &Case<'_>, sample: &Sample) -> Vec<Value> {
    let pieces = case.vector.pieces(case.piece_bytes) as u64;
    let entry = |&rank: &usize| {
        let traffic = sample.traffic_of(case, rank)?;
        Some(json!({
            "rank": rank,
            "node": case.job.nodes.node_of(rank),
            "sent_bytes": traffic.sent,
            "received_bytes": traffic.received,
            "combined_bytes": traffic.joined,
            "messages_awaited": traffic.awaited * pieces,
            "sent_across_bytes": traffic.sent_across,
            "received_across_bytes": traffic.received_across,
        }))
    };
    sample.schedules.keys().filter_map(entry).collect()
}

fn messages(case: &Case<'_>, sample: &Sample) -> Vec<Value> {
    let message = |Message { writer, readers, blocks, form }: &Message| {
        json!({
            "from": writer,
            "to": readers,
            "first_block": blocks.start,
            "blocks": blocks.len(),
            "bytes": case.vector.bytes_in(blocks, *form, sample.blocks()),
        })
    };
    let rounds = rounds::gather(sample, rounds::listed_rank(case, sample)).into_iter();
    Vec::from_iter(rounds.map(|(number, round)| {
        let messages = Vec::from_iter(round.messages.iter().map(message));
        json!({ "round": number + 1, "messages": messages, "combining_ranks": round.combiners })
    }))
}
