//! Connects a group of ranks through one shared-memory region.

use crate::buffers::Buffers;
use crate::lifeline::Lifeline;
use crate::mailbox::Mailbox;
use crate::outbox::{HEAD_BYTES, Outboxes};
use crate::pairs::Pairs;
use crate::presence::Membership;
use crate::region::{Needed, folder_bytes};
use crate::{Geometry, Region, Shm};
use allfold_transport::{ConnectError, Connector, Exchange, Group, MAX_FAN};
use std::sync::Arc;

/// Connects ranks that can all map the same POSIX shared memory.
#[derive(Clone, Debug, Default)]
pub struct ShmConnector {
    geometry: Option<Geometry>,
    /// The job's lifeline, once the job's first group is connected.
    pub(crate) lifeline: Option<Arc<Lifeline>>,
    /// The most bytes that an outbox should take, once the job's first group is connected. Smaller groups
    /// inherit the limit, since together they have as many ranks.
    outbox_limit: Option<usize>,
    /// The most bytes that an outbox should take, whatever its geometry.
    budget: Option<usize>,
    /// The bytes of each ring that are made ready while connecting.
    ready_ring_bytes: usize,
}

impl ShmConnector {
    /// A connector that uses `geometry` instead of the tuned one. Ranks that differ are refused.
    pub fn with_geometry(geometry: Geometry) -> Self {
        Self::default().geometry(Some(geometry))
    }

    /// This connector with another geometry, or with the tuned one.
    #[must_use]
    pub fn geometry(self, geometry: Option<Geometry>) -> Self {
        Self { geometry, ..self }
    }

    /// This connector with outboxes that are [within](Geometry::within) `bytes`, and with pair slots only if
    /// they fit too.
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// This connector with the first `bytes` of each ring, and some of the pair slots, made ready while connecting.
    /// Calls that use no more take no page faults.
    #[doc(hidden)]
    #[must_use]
    pub fn with_ready_ring(self, bytes: usize) -> Self {
        Self { ready_ring_bytes: bytes, ..self }
    }

    /// This connector for a job that keeps no descriptor. The job's ranks then notice no death, and cannot send
    /// or receive.
    #[doc(hidden)]
    #[must_use]
    pub fn without_descriptor(self) -> Self {
        Self { lifeline: Some(Arc::new(Lifeline::without_file())), ..self }
    }
}

/// The most bytes that each outbox of a job of `ranks` should take in this machine's `/dev/shm`, or `None` if the
/// folder has no limit.
pub fn outbox_limit(ranks: usize) -> Option<usize> {
    // Half of the folder is left for a split. The folder's free space would differ from rank to rank.
    folder_bytes().map(|bytes| bytes / 2 / ranks)
}

impl Connector for ShmConnector {
    type Transport = Shm;

    fn connect(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<Shm, ConnectError> {
        let outbox_limit = self.outbox_limit.or_else(|| outbox_limit(group.size()));
        let tuned = Geometry::tuned(group.size()).within(outbox_limit.unwrap_or(usize::MAX));
        let geometry = self.geometry.unwrap_or(tuned).within(self.budget.unwrap_or(usize::MAX));
        // Each rank works out for itself where the others' outboxes lie.
        let Geometry { round_bytes, ring_bytes } = geometry;
        exchange.require_same(&format!(
            "shared memory with rounds of {round_bytes} bytes in a ring of {ring_bytes}"
        ))?;
        let with_pair_slots = geometry.part_bytes(group.size());
        let fits = self.budget.is_none_or(|budget| with_pair_slots <= budget);
        let parts =
            vec![if fits { with_pair_slots } else { geometry.outbox_bytes() }; group.size()];
        let at_first = HEAD_BYTES + self.ready_ring_bytes.min(ring_bytes);
        let needed = Needed { at_first, in_all: geometry.outbox_bytes() };
        let (shm, region) =
            Region::share_with(group, (&parts, needed), exchange, |region, name| {
                let region = Arc::new(region);
                let lifeline = match &self.lifeline {
                    Some(lifeline) => Arc::clone(lifeline),
                    None => Arc::new(Lifeline::new(&region, name, group)?),
                };
                #[cfg(debug_assertions)]
                crate::accesses::set_origin(region.part(0));
                let outboxes = Outboxes::new(Arc::clone(&region), geometry, group.rank);
                let mut mailbox = Mailbox::new(outboxes.clone(), group.first_tag);
                mailbox.pair_slots.commit_own(&outboxes, self.ready_ring_bytes / group.size());
                let shm = Shm {
                    mailbox,
                    connector: Self {
                        lifeline: Some(Arc::clone(&lifeline)),
                        outbox_limit,
                        ..*self
                    },
                    buffers: Buffers::default(),
                    pairs: Pairs::default(),
                    geometry,
                    membership: Membership::new(group.clone(), lifeline, outboxes),
                };
                Ok((shm, region))
            })?;
        // In a large group a rank reads only some of its peers' outboxes.
        if self.ready_ring_bytes > 0 && group.size() <= MAX_FAN {
            region.map_for_reading(at_first);
        }
        Ok(shm)
    }
}
