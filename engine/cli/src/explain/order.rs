//! The section on a call's reduction order, and on whether it is the default order.

use allfold::{Algorithm, Collective};
use allfold_schedule::{
    Brackets, Method, Reach, brackets, brackets_vary_by_block, takes_arrival_order,
};
use serde_json::{Value, json};

use super::Section;
use super::case::Case;

/// The most operands that are written out. More would not fit on a line or two.
const MOST_OPERANDS: usize = 32;

/// How many levels of the tree are shown if there are more operands.
const LEVELS: usize = 3;

/// The rank whose result is shown.
fn shown_rank(case: &Case<'_>) -> usize {
    case.rank.unwrap_or(match case.shape.collective {
        Collective::Scan | Collective::Exscan => case.shape.size - 1,
        _ => case.shape.root,
    })
}

/// Whether the call's method has the default order on every rank.
fn is_default(Case { method, shape, .. }: &Case<'_>) -> bool {
    let is_regrouped = method.regrouping(shape.collective).is_some();
    method.algorithm.keeps_default_bits() && !is_regrouped || shape.reach != Reach::All
}

/// The order's part of the JSON document. `None` if the call combines nothing.
pub(super) fn json(case: &Case<'_>, blocks: usize) -> Option<Value> {
    let rank = case.call.reduces().then(|| shown_rank(case))?;
    let first = case.shape.output_blocks(rank, blocks).next();
    let expression = first.map(|block| written(&brackets(&case.method, case.shape, rank, block)));
    Some(json!({ "rank": rank, "expression": expression, "is_default": is_default(case) }))
}

/// `blocks` is the number of blocks in a piece.
pub(super) fn section(case: &Case<'_>, blocks: usize) -> Section {
    let (method, algorithm, shape) = (&case.method, case.method.algorithm, case.shape);
    let rank = shown_rank(case);
    let title = format!("reduction order of rank {rank}'s result");
    let output = shape.output_blocks(rank, blocks);
    if output.is_empty() {
        return Section { title, lines: vec![format!("rank {rank} gets no result")] };
    }

    let varies = brackets_vary_by_block(algorithm) && shape.size > 1;
    let of = |method: &Method, block| brackets(method, shape, rank, block);
    let mut lines = Vec::from_iter(output.clone().take(if varies { 2 } else { 1 }).map(|block| {
        let text = written(&of(method, block));
        if varies { format!("block {block}: {text}") } else { text }
    }));
    lines.push(match shape.span(rank, output.start).len() > MOST_OPERANDS {
        true => {
            "[i..j] combines ranks i to j in order, [n ranks] others; x26 is rank 26".to_owned()
        }
        false => "a is rank 0's input, b is rank 1's, and so on; + is the operator".to_owned(),
    });
    if varies {
        lines.push("the order varies by block".to_owned());
    }
    let follows_arrival =
        case.any_order && case.call.is_commutative() && takes_arrival_order(algorithm);
    if follows_arrival {
        lines.push(
            "under ALLFOLD_ORDER=any, a rank combines its children as they arrive".to_owned(),
        );
    }
    let remark = if is_default(case) {
        "this is the default reduction order"
    } else if case.vector.may_reorder(false) {
        "the operator is exact, so every order gives the same bits"
    } else if follows_arrival {
        "the bits may differ from the default order's, and from run to run"
    } else if !varies && of(method, output.start) == of(&Algorithm::Flat.into(), output.start) {
        "for this rank and these ranks, this happens to be the default order"
    } else {
        "this is not the default reduction order, so the bits may differ"
    };
    lines.push(remark.to_owned());
    Section { title, lines }
}

fn written(brackets: &Brackets) -> String {
    match brackets {
        Brackets::Join(left, right) if brackets.operands().len() > MOST_OPERANDS => {
            format!("{}+{}", abridged(left, LEVELS - 1), abridged(right, LEVELS - 1))
        }
        _ => brackets.to_string(),
    }
}

fn abridged(brackets: &Brackets, levels: usize) -> String {
    match (brackets, levels.checked_sub(1)) {
        (Brackets::Input(_), _) => brackets.to_string(),
        (Brackets::Join(left, right), Some(levels)) => {
            format!("({}+{})", abridged(left, levels), abridged(right, levels))
        }
        (Brackets::Join(..), None) => match &brackets.operands()[..] {
            all @ [first, .., last] if all.iter().copied().eq(*first..=*last) => {
                format!("[{first}..{last}]")
            }
            all => format!("[{} ranks]", all.len()),
        },
    }
}
