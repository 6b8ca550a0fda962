//! Limits on the resources of a process, however many communicators its program makes.

use crate::job::job;
use allfold_shm::{Geometry, ShmConnector};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Engines with full use of shared memory. Each takes a descriptor, and up to 2 MiB for each rank.
static SHM_ENGINES: Quota = Quota::new(64);

/// Further engines with the least shared memory and no descriptor, in a job that has no private communicator.
/// There are as many as MPICH has communicators.
static SMALL_ENGINES: Quota = Quota::new(2048);

/// Engines that are set aside for duplicates which have not been used, and perhaps never will be.
pub(crate) static RESERVED_ENGINES: Quota = Quota::new(4);

/// The bytes of this rank's outboxes and pair slots.
static SHM_BYTES: Quota = Quota::new(usize::MAX);

/// The engines of a node take at most one part in this many of the space that `/dev/shm` would have free without
/// them, and one engine takes that part of what is left. The rest is for the program and its MPI library.
const SHM_PARTS: usize = 4;

pub(crate) struct Quota {
    limit: usize,
    /// The units in use. The count guards no data, so it pairs with nothing.
    taken: AtomicUsize,
}

/// Some units of a quota, which are given back on drop.
pub(crate) struct Permit(&'static Quota, usize);

impl Quota {
    const fn new(limit: usize) -> Self {
        Self { limit, taken: AtomicUsize::new(0) }
    }

    pub(crate) fn take(&'static self, units: usize) -> Option<Permit> {
        let more = |taken: usize| taken.checked_add(units).filter(|&sum| sum <= self.limit);
        self.taken.fetch_update(Relaxed, Relaxed, more).ok().map(|_| Permit(self, units))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(self.1, Relaxed);
    }
}

fn tuned_geometry(is_one_node: bool) -> Geometry {
    if is_one_node { Geometry::tuned(2) } else { Geometry::on_two_tiers() }
}

fn least_outbox() -> usize {
    tuned_geometry(true).within(0).outbox_bytes()
}

/// The bytes of shared memory that this rank may still take.
fn spare_bytes(ranks_on_node: usize) -> usize {
    let taken = SHM_BYTES.taken.load(Relaxed);
    ((allfold_shm::free_bytes() / ranks_on_node).saturating_add(taken) / SHM_PARTS)
        .saturating_sub(taken)
}

/// Whether every communicator that MPICH can make could have an engine in shared memory.
pub(crate) fn has_memory_for_all(ranks_on_node: usize) -> bool {
    let full = SHM_ENGINES.limit * tuned_geometry(true).part_bytes(2);
    spare_bytes(ranks_on_node) >= full + SMALL_ENGINES.limit * least_outbox()
}

/// Whether there is room for as many engines with full use of shared memory as a rank may have.
pub(crate) fn has_room_to_spare(ranks_on_node: usize) -> bool {
    spare_bytes(ranks_on_node) >= room_for_full_engines()
}

fn room_for_full_engines() -> usize {
    SHM_ENGINES.limit * tuned_geometry(true).outbox_bytes()
}

/// What a rank can give a new engine. The engine gets the least of its ranks' offers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Offer {
    /// 1 if the engine may keep a descriptor.
    has_descriptor: u32,
    /// 0 if the engine may not use shared memory.
    outbox_bytes: u32,
}

/// An engine's share of the shared memory.
pub(crate) struct Share {
    pub(crate) offer: Offer,
    _permits: Option<[Permit; 2]>,
}

impl Share {
    pub(crate) const NONE: Self =
        Self { offer: Offer { has_descriptor: 0, outbox_bytes: 0 }, _permits: None };

    /// The most that this rank can give.
    pub(crate) fn largest(is_one_node: bool) -> Self {
        let spare = spare_bytes(job().ranks_on_node);
        let geometry = tuned_geometry(is_one_node).within(spare / SHM_PARTS);
        // Pair slots only add speed, so they must not cost a later engine its shared memory.
        let has_pair_slots = spare >= room_for_full_engines();
        let full = if has_pair_slots { geometry.part_bytes(2) } else { geometry.outbox_bytes() };
        let offer = |has_descriptor, bytes| Offer { has_descriptor, outbox_bytes: bytes as u32 };
        let small = job().private.is_none().then(|| offer(0, least_outbox()));
        let offers = [offer(1, full)].into_iter().chain(small);
        offers
            .filter(|offer| offer.outbox_bytes as usize <= spare)
            .find_map(Self::take)
            .unwrap_or(Self::NONE)
    }

    fn take(offer: Offer) -> Option<Self> {
        let engines = if offer.has_descriptor == 1 { &SHM_ENGINES } else { &SMALL_ENGINES };
        Some(Self {
            offer,
            _permits: Some([engines.take(1)?, SHM_BYTES.take(offer.outbox_bytes as usize)?]),
        })
    }

    /// This share, cut down to the `least` offer of all ranks.
    pub(crate) fn cut_to(self, least: Offer) -> Self {
        match least.outbox_bytes {
            0 => Self::NONE,
            _ => Self {
                offer: least,
                _permits: Self::take(least).map_or(self._permits, |less| less._permits),
            },
        }
    }

    pub(crate) fn connector(&self) -> Option<ShmConnector> {
        let connector = ShmConnector::default().within(self.offer.outbox_bytes as usize);
        let connector =
            if self.offer.has_descriptor == 1 { connector } else { connector.without_descriptor() };
        (self.offer.outbox_bytes > 0).then_some(connector)
    }
}
