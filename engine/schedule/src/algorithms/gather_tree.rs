//! Gather and scatter along the reduction tree, for `flat` and `binomial`.
//!
//! Each subtree has a *leader*, which holds the subtree's blocks. In a scatter, a leader publishes one
//! message for all leaders of the level below, and each takes its own part.
//!
//! Cost for blocks of `n` bytes on `P` ranks: one round for each level. The root moves `(P - 1) n`, and a
//! block is copied once at each level.

use super::flat::leader;
use super::pairwise::block;
use crate::builder::Builder;
use crate::groups::{Group, Radix};
use crate::step::hull;

pub(super) fn gather(b: &mut Builder, radix: Radix) {
    let (me, root) = (b.rank, b.shape.root);
    let mut parts = vec![(block(me), b.input())];
    for group in Group::at_each_level(b.size, me, radix) {
        b.round(1);
        if me == leader(&group.span, root) {
            for other in group.others {
                let part = b.receive(leader(&other.span, root), 0, other.span.clone(), 1);
                parts.push((other.span, part));
            }
        } else if me == leader(&group.own.span, root) {
            b.send_parts([leader(&group.span, root)], 0, std::mem::take(&mut parts));
        }
    }
    parts.into_iter().for_each(|(blocks, part)| _ = b.output(blocks, part));
}

pub(super) fn scatter(b: &mut Builder, radix: Radix) {
    let (me, root, mut held) = (b.rank, b.shape.root, b.input());
    for group in Group::at_each_level(b.size, me, radix).iter().rev() {
        b.round(1);
        let writer = leader(&group.span, root);
        let spans = group.others.iter().chain([&group.own]).map(|member| &member.span);
        let spans = spans.filter(|span| !span.contains(&writer));
        let Some(blocks) = hull(spans.clone()) else { continue };
        if me == writer {
            b.send(spans.map(|span| leader(span, root)), 0, blocks, held);
        } else if me == leader(&group.own.span, root) {
            held = b.receive(writer, 0, blocks, 1);
        }
    }
    b.output(block(me), held);
}
