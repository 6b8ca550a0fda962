//! What a communicator's plans have in common.

use crate::engine::Context;
use crate::roster::Roster;
use crate::{Algorithm, Collective, Order};
use allfold_schedule::cost::{Costs, Link};
use allfold_transport::{Capabilities, Transport};
use std::collections::BTreeMap;

#[derive(Debug)]
pub(crate) struct Setting {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) link: Link,
    /// Whether the transport reads and writes the caller's memory itself.
    pub(crate) direct: bool,
    /// The length of the parts in which a long message arrives.
    pub(crate) segment_bytes: usize,
    pub(crate) any_order: bool,
    pub(crate) forced: BTreeMap<Collective, Algorithm>,
}

impl Setting {
    pub(crate) fn new(context: &Context, roster: &Roster, transport: &impl Transport) -> Self {
        let config = &context.config;
        let shared_slots = transport.capabilities().contains(Capabilities::SHARED_SLOTS);
        let built_in = Costs::built_in(shared_slots, context.is_crowded);
        Self {
            rank: roster.rank,
            size: roster.size(),
            link: Link {
                costs: config.tuning.as_ref().map_or(built_in, |tuning| tuning.costs),
                shared_slots,
                piece_bytes: config.cap_round_bytes(transport.limits().round_bytes),
            },
            direct: transport.capabilities().contains(Capabilities::DIRECT),
            segment_bytes: transport.limits().segment_bytes,
            any_order: config.order == Order::Any,
            forced: config.algorithms.clone(),
        }
    }
}
