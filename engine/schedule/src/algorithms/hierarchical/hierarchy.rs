//! The reduction tree, cut into merges. It is computed once for all ranks.
//!
//! A *merge* combines the totals of a few subtrees, its *children*, into the total of the subtree
//! that they form. The merges of one *stage* run in parallel. All merges inside parts come before
//! any merge between nodes. A subtree that lies in one socket or cache is merged there first, so
//! only its total leaves that domain.

use super::shares::{Interleaving, Owners};
use super::tree::ResultTree;
use super::{long, short};
use crate::totals::Span;
use crate::{MAX_FAN, Placement, Variant};
use std::sync::OnceLock;

/// The hierarchies of one placement, each built at its first use. The indices are the variant, the
/// kind of tree, and whether the vector has a block for each rank.
#[derive(Default)]
pub(crate) struct Hierarchies([[[OnceLock<Box<Hierarchy>>; 2]; 3]; Variant::COUNT]);

impl Hierarchies {
    pub(super) fn get(&self, tree: ResultTree<'_>, variant: Variant) -> &Hierarchy {
        let kind = if tree.is_scan() { 2 } else { usize::from(tree.by_node) };
        let has_blocks = variant.is_sliced() && tree.collective.has_blocks();
        self.0[variant.index()][kind][usize::from(has_blocks)]
            .get_or_init(|| Box::new(Hierarchy::new(tree, variant)))
    }
}

/// A subtree whose total is computed and sent as a whole.
pub(super) struct Subtree {
    pub(super) span: Span,
    /// The merge that computes the total. `None` for a single rank.
    merge: Option<Box<Merge>>,
}

pub(super) struct Merge {
    /// Whether all its ranks are on one node.
    pub(super) is_local: bool,
    /// The number of levels of merges below this one that are also local, or also not local.
    height: usize,
    pub(super) children: Vec<Subtree>,
    /// The order of the owners, in the long form between nodes.
    interleaving: Option<Interleaving>,
}

impl Subtree {
    /// The subtree's ranks, as the owners of its total in the long form.
    pub(super) fn owners<'a>(&'a self, tree: ResultTree<'a>) -> Owners<'a> {
        let by_node = tree.by_node.then_some(tree.placement);
        Owners { positions: self.span.clone(), interleaving: self.interleaving(), by_node }
    }

    pub(super) fn is_local(&self) -> bool {
        self.merge.as_ref().is_none_or(|merge| merge.is_local)
    }

    fn interleaving(&self) -> Option<&Interleaving> {
        self.merge.as_ref()?.interleaving.as_ref()
    }

    /// The least height of a merge that has this subtree as a child, and `is_local` or is not.
    fn height_above(&self, is_local: bool) -> usize {
        let alike = self.merge.as_ref().filter(|merge| merge.is_local == is_local);
        alike.map_or(0, |merge| merge.height + 1)
    }

    /// Calls `visit` on this subtree and on all below it, in pre-order.
    fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.merge.iter().flat_map(|merge| &merge.children).for_each(|one| one.walk(visit));
    }
}

/// A subtree, and the merge that computes its total.
pub(super) type MergeAt<'a> = (&'a Subtree, &'a Merge);

pub(super) struct Hierarchy {
    /// The whole tree.
    pub(super) top: Subtree,
    pub(super) local_stages: usize,
    pub(super) stages: usize,
    /// Each node's largest part. Results enter the node there.
    pub(super) entry_parts: Vec<Span>,
    /// The first positions of the entry parts, in rising order. In a scan, those of all parts.
    pub(super) leaders: Vec<usize>,
    pub(super) short: short::Rounds,
    pub(super) long: long::Rounds,
}

impl Hierarchy {
    fn new(tree: ResultTree<'_>, variant: Variant) -> Self {
        // A line takes about as long to another NUMA node of its socket as to another cache. A stage
        // for NUMA nodes therefore helps only long vectors.
        let mut domains = tree.placement.domains(variant.is_sliced());
        domains.push(tree.placement);
        let (partitioner, all) = (Partitioner { tree, variant, domains }, 0..tree.placement.size());
        let top = partitioner.close(partitioner.open(&all));
        let mut parts = vec![Vec::new(); tree.placement.nodes()];
        let (mut covered, mut local_stages) = (0, 0);
        top.walk(&mut |child| {
            if child.span.start == covered && child.is_local() {
                covered = child.span.end;
                local_stages = local_stages.max(child.height_above(true));
                parts[tree.node_at(child.span.start)].push(child.span.clone());
            }
        });

        // Among equal parts, as under round-robin, spread the entry parts evenly over the tree.
        let entry_part = |(node, own): (usize, &Vec<Span>)| {
            let most = own.iter().map(Span::len).max();
            let largest = Vec::from_iter(own.iter().filter(|part| Some(part.len()) == most));
            largest[node * largest.len() / parts.len()].clone()
        };
        let entry_parts = Vec::from_iter(parts.iter().enumerate().map(entry_part));
        let led_parts = if tree.is_scan() { parts.concat() } else { entry_parts.clone() };
        let mut leaders = Vec::from_iter(led_parts.iter().map(|part| part.start));
        leaders.sort_unstable();

        let stages = local_stages + top.height_above(false);
        let (short, long) = Default::default();
        let mut this = Self { top, local_stages, stages, entry_parts, leaders, short, long };
        this.short = short::Rounds::new(tree, variant, &this, &led_parts);
        if variant.is_sliced() {
            this.long = long::Rounds::new(tree, &this);
        }
        this
    }

    fn stage_of(&self, merge: &Merge) -> usize {
        merge.height + if merge.is_local { 0 } else { self.local_stages }
    }

    /// All merges, each with its stage.
    pub(super) fn merges(&self) -> Vec<(usize, MergeAt<'_>)> {
        let mut merges = Vec::new();
        self.top.walk(&mut |child| {
            let merge = child.merge.as_deref();
            merges.extend(merge.map(|merge| (self.stage_of(merge), (child, merge))));
        });
        merges
    }

    /// For each stage, the merge that `position` takes part in, if any.
    pub(super) fn path(&self, position: usize) -> Vec<Option<MergeAt<'_>>> {
        let (mut path, mut subtree) = (vec![None; self.stages], &self.top);
        while let Some(merge) = subtree.merge.as_deref() {
            path[self.stage_of(merge)] = Some((subtree, merge));
            subtree = &merge.children[merge.child_with(position)];
        }
        path
    }
}

impl Merge {
    /// The index of the child that contains `position`.
    pub(super) fn child_with(&self, position: usize) -> usize {
        self.children.partition_point(|child| child.span.end <= position)
    }
}

/// The `leaders` that lie in `span`. `leaders` is sorted.
pub(super) fn leaders_in<'a>(leaders: &'a [usize], span: &Span) -> &'a [usize] {
    let [start, end] = [span.start, span.end].map(|at| leaders.partition_point(|&one| one < at));
    &leaders[start..end]
}

/// Builds the hierarchy from the ranks upwards. A merge is closed only when it can take no more
/// children.
struct Partitioner<'a> {
    tree: ResultTree<'a>,
    variant: Variant,
    /// Each way in which the ranks are grouped, the nodes included.
    domains: Vec<&'a Placement>,
}

impl Partitioner<'_> {
    /// The children that a merge for `span` would have.
    fn open(&self, span: &Span) -> Vec<Subtree> {
        if span.len() == 1 {
            return vec![Subtree { span: span.clone(), merge: None }];
        }
        let is_local = self.tree.is_on_one_node(span);
        let close = |children| vec![self.close(children)];
        let sides = self.tree.sides(span).map(|side| {
            let children = self.open(&side);
            let is_part = self.domains.iter().any(|domains| {
                self.tree.is_within_one(domains, &side) && !self.tree.is_within_one(domains, span)
            });
            // Each rank of a child has about `span.len() / child.span.len()` peers in the merge.
            let is_tiny = |child: &Subtree| child.span.len() * MAX_FAN < span.len();
            let is_unbalanced = self.variant.is_sliced() && children.iter().any(is_tiny);
            if is_part || is_unbalanced { close(children) } else { children }
        });
        // The lower side is ready sooner, so a merge of its own costs no time.
        let highest = sides.iter().map(|side| height(side, is_local)).max();
        let sides = sides.map(|side| match Some(height(&side, is_local)) < highest {
            true => close(side),
            false => side,
        });
        let most = if is_local { MAX_FAN } else { self.variant.fan() };
        let [mut left, right] = match sides[0].len() + sides[1].len() > most {
            true => sides.map(close),
            false => sides,
        };
        left.extend(right);
        left
    }

    fn close(&self, mut children: Vec<Subtree>) -> Subtree {
        if children.len() == 1 {
            return children.remove(0);
        }
        let span = children[0].span.start..children[children.len() - 1].span.end;
        let is_local = self.tree.is_on_one_node(&span);
        let owner_sets = children.iter().map(|child| (&child.span, child.interleaving()));
        let interleaving =
            (self.variant.is_sliced() && !is_local).then(|| Interleaving::interleave(owner_sets));
        let merge = Merge { is_local, height: height(&children, is_local), children, interleaving };
        Subtree { span, merge: Some(Box::new(merge)) }
    }
}

fn height(children: &[Subtree], is_local: bool) -> usize {
    children.iter().map(|child| child.height_above(is_local)).max().unwrap_or(0)
}
