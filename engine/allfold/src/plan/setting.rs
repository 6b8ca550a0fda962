//! What a communicator's plans have in common.

use crate::engine::Context;
use crate::roster::Roster;
use crate::{Algorithm, Collective, Order};
use allfold_schedule::Placement;
use allfold_schedule::cost::{Costs, Link};
use allfold_transport::{Capabilities, Transport};
use std::collections::BTreeMap;

/// The ranks that read this one's messages out of shared memory.
#[derive(Clone, Debug)]
pub(super) enum Neighbours {
    None,
    All,
    OnNode(Placement, usize),
}

impl Neighbours {
    pub(super) fn contains(&self, rank: usize) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::OnNode(placement, node) => placement.node_of(rank) == *node,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Setting {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) link: Link,
    /// If the transport has two tiers: where the ranks are, and the costs inside a node.
    pub(crate) nodes: Option<(Placement, Costs)>,
    /// Whether the transport reads and writes the caller's memory itself.
    pub(crate) direct: bool,
    pub(super) neighbours: Neighbours,
    /// The length of the parts in which a long message arrives.
    pub(crate) segment_bytes: usize,
    pub(crate) any_order: bool,
    pub(crate) forced: BTreeMap<Collective, Algorithm>,
}

impl Setting {
    pub(crate) fn new(context: &Context, roster: &Roster, transport: &impl Transport) -> Self {
        let config = &context.config;
        let shared_slots = transport.capabilities().contains(Capabilities::SHARED_SLOTS);
        let is_one_node = shared_slots && transport.nodes().is_none();
        let tuned = config.tuning.as_ref().and_then(|tuning| tuning.costs_on(is_one_node));
        let has_sockets = transport.capabilities().contains(Capabilities::SOCKETS);
        let tuned = tuned.or(has_sockets.then_some(Costs::SOCKETS));
        let (costs, nodes) = match transport.nodes() {
            Some(nodes) => {
                let [inside, between] = Costs::of_two_tiers(tuned, context.is_crowded);
                (between, Some((Placement::new(nodes.iter().copied()), inside)))
            }
            None => (tuned.unwrap_or(Costs::built_in(shared_slots, context.is_crowded)), None),
        };
        let direct = transport.capabilities().contains(Capabilities::DIRECT);
        let neighbours = match &nodes {
            Some((placement, _)) if shared_slots => {
                Neighbours::OnNode(placement.clone(), placement.node_of(roster.rank))
            }
            None if shared_slots && !direct => Neighbours::All,
            _ => Neighbours::None,
        };
        Self {
            rank: roster.rank,
            size: roster.size(),
            link: Link {
                costs,
                shared_slots,
                piece_bytes: config.cap_round_bytes(transport.limits().round_bytes),
            },
            nodes,
            direct,
            neighbours,
            segment_bytes: transport.limits().segment_bytes,
            any_order: config.order == Order::Any,
            forced: config.algorithms.clone(),
        }
    }
}
