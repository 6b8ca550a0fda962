//! Routing each message to the tier that reaches its readers.

use crate::TieredConnector;
use crate::connect::ByNode;
use allfold_transport::{
    Allocator, Bell, Board, Capabilities, Envelope, Limits, MAX_FAN, Memory, Poll, Presence, Rank,
    Stall, Tag, Transport,
};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// A sleep on a rank of the same node ends after this, since the far tier may need calls meanwhile,
/// unless that can do without them for longer.
const NEAR_SLEEP: Duration = Duration::from_millis(1);

/// One rank's end of a communicator that spans nodes.
pub struct Tiered<N, F> {
    near: N,
    far: F,
    /// Each rank's node.
    nodes: Vec<usize>,
    /// The ranks of this node, and each rank's place among them.
    locals: Vec<Rank>,
    places: Arc<[Option<Rank>]>,
    /// For messages with readers on both tiers: the slots of each, from `reserve` to `post`.
    twins: Vec<Twin>,
    /// The tag of a `send` that the far tier has had, while the near one stalls.
    half_sent: Option<Tag>,
    /// The near messages of this round that a part has been asked of. They arrive whole.
    held: Vec<(Rank, NonNull<u8>)>,
    job: (Arc<[usize]>, &'static str),
}

struct Twin {
    tag: Tag,
    near: NonNull<u8>,
    far: Option<NonNull<u8>>,
}

// SAFETY: the pointers are into memory of the tiers, which move with them.
unsafe impl<N: Send, F: Send> Send for Tiered<N, F> {}

/// A message's readers: the near ones by their places, then the far ones.
struct Readers {
    ranks: [Rank; MAX_FAN],
    near: usize,
    all: usize,
}

impl Readers {
    #[inline]
    fn split(&self) -> (&[Rank], &[Rank]) {
        self.ranks[..self.all].split_at(self.near)
    }
}

impl<N: Transport, F: Transport> Tiered<N, F> {
    pub(crate) fn new(
        near: N,
        far: F,
        (nodes, locals): (Vec<usize>, Vec<Rank>),
        job: (Arc<[usize]>, &'static str),
    ) -> Self {
        let places = (0..nodes.len()).map(|rank| locals.binary_search(&rank).ok()).collect();
        let (twins, held) = Default::default();
        Self { near, far, nodes, locals, places, twins, half_sent: None, held, job }
    }

    /// The tier between nodes.
    pub fn far(&self) -> &F {
        &self.far
    }

    #[inline]
    fn sort(&self, readers: &[Rank]) -> Readers {
        let near = readers.iter().filter_map(|&reader| self.places[reader]);
        let far = readers.iter().copied().filter(|&reader| self.places[reader].is_none());
        let mut sorted =
            Readers { ranks: [0; MAX_FAN], near: near.clone().count(), all: readers.len() };
        sorted.ranks.iter_mut().zip(near.chain(far)).for_each(|(place, rank)| *place = rank);
        sorted
    }

    /// Runs `step` on the near tier. While that stalls, the far one gets its turn.
    #[inline]
    fn nearby<T>(&mut self, step: impl FnOnce(&mut N) -> Poll<T>) -> Poll<T> {
        step(&mut self.near).map_err(|stall| {
            self.far.ring();
            match stall {
                Stall::Waiting(place) => Stall::Waiting(self.locals[place]),
                Stall::Mismatch(place) => Stall::Mismatch(self.locals[place]),
                stall => stall,
            }
        })
    }

    fn twin(&self, tag: Tag) -> Option<usize> {
        self.twins.iter().position(|twin| twin.tag == tag)
    }
}

// SAFETY: every slot and view is one that a tier has lent, for as long as that tier promises. The
// tiers are given the caller's memory on the terms that we were.
unsafe impl<N: Transport, F: Transport> Transport for Tiered<N, F> {
    type Connector = TieredConnector<N::Connector, F::Connector>;

    fn name(&self) -> &'static str {
        self.job.1
    }

    fn capabilities(&self) -> Capabilities {
        self.near.capabilities() | self.far.capabilities().difference(Capabilities::SHARED_SLOTS)
    }

    fn limits(&self) -> Limits {
        let mut limits = self.far.limits();
        limits.round_bytes = limits.round_bytes.min(self.near.limits().round_bytes);
        limits
    }

    fn nodes(&self) -> Option<&[usize]> {
        Some(&self.nodes)
    }

    fn connector(&self) -> Self::Connector {
        let (nodes, name) = self.job.clone();
        TieredConnector { near: self.near.connector(), far: self.far.connector(), nodes, name }
    }

    #[inline]
    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        let readers = self.sort(readers);
        match readers.split() {
            (near, []) => self.nearby(|tier| tier.reserve(message, near)),
            ([], far) => self.far.reserve(message, far),
            (near, far) => {
                if self.twin(message.tag).is_none() {
                    let near = self.nearby(|tier| tier.reserve(message, near))?;
                    self.twins.push(Twin { tag: message.tag, near, far: None });
                }
                let twin = self.twins.last_mut().expect("a stalled call is the next one made");
                twin.far = Some(self.far.reserve(message, far)?);
                Ok(twin.near)
            }
        }
    }

    #[inline]
    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        let readers = self.sort(readers);
        let (near, far) = readers.split();
        if let Some(index) = self.twin(message.tag) {
            let twin = self.twins.swap_remove(index);
            let copy = twin.far.expect("a slot is reserved before its post");
            // SAFETY: they are two slots of that length, neither of them posted yet.
            unsafe { twin.near.copy_to_nonoverlapping(copy, message.len) };
        }
        if !near.is_empty() {
            self.near.post(message, near);
        }
        if !far.is_empty() {
            self.far.post(message, far);
        }
    }

    #[inline]
    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        let readers = self.sort(readers);
        let (near, far) = readers.split();
        // The far one first, since its message has the longer way.
        if !far.is_empty() && self.half_sent != Some(message.tag) {
            // SAFETY: passed on from our caller.
            unsafe { self.far.send(message, far, data) }?;
            self.half_sent = Some(message.tag);
        }
        if !near.is_empty() {
            let slot = self.nearby(|tier| tier.reserve(message, near))?;
            // SAFETY: both hold `len` bytes, and a slot is never the caller's memory.
            unsafe { data.copy_to_nonoverlapping(slot.as_ptr(), message.len) };
            self.near.post(message, near);
        }
        self.half_sent = None;
        Ok(())
    }

    fn allocator(&self) -> Option<Box<dyn Allocator>> {
        Some(Box::new(ByNode { near: self.near.allocator()?, locals: self.locals.clone() }))
    }

    fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        self.near.adopt(memory);
        self.far.adopt(memory);
    }

    #[inline]
    unsafe fn lend(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<bool> {
        match self.sort(readers).split() {
            // SAFETY: passed on from our caller.
            (near, []) => self.nearby(|tier| unsafe { tier.lend(message, near, data) }),
            _ => Ok(false),
        }
    }

    #[inline]
    fn confirm(&mut self) -> Poll<()> {
        self.nearby(N::confirm)
    }

    #[inline]
    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        match self.places[writer] {
            Some(_) => Ok(()),
            // SAFETY: passed on from our caller.
            None => unsafe { self.far.expect(message, writer, landing) },
        }
    }

    #[inline]
    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        let Some(place) = self.places[writer] else { return self.far.receive(message, writer) };
        match self.held.iter().find(|&&(held, _)| held == writer) {
            Some(&(_, view)) => Ok(view),
            None => self.nearby(|tier| tier.receive(message, place)),
        }
    }

    fn receive_part(&mut self, message: Envelope, writer: Rank, bytes: usize) -> Poll<NonNull<u8>> {
        if self.places[writer].is_none() {
            return self.far.receive_part(message, writer, bytes);
        }
        let view = self.receive(message, writer)?;
        self.held.push((writer, view));
        Ok(view)
    }

    #[inline]
    fn release(&mut self, next: Tag) {
        self.held.clear();
        self.near.release(next);
        self.far.release(next);
    }

    #[inline]
    fn settle(&mut self) -> Poll<()> {
        self.nearby(N::settle)?;
        self.far.settle()
    }

    #[inline]
    fn reclaim(&mut self) -> Poll<()> {
        self.nearby(N::reclaim)?;
        self.far.reclaim()
    }

    #[inline]
    fn attach(&mut self, regions: &[NonNull<[u8]>]) {
        self.far.attach(regions);
    }

    #[inline]
    fn detach(&mut self) {
        self.far.detach();
    }

    #[inline]
    fn ring(&mut self) {
        self.near.ring();
        self.far.ring();
    }

    fn bell(&self) -> Arc<dyn Bell> {
        let places = Arc::clone(&self.places);
        Arc::new(Bells { near: self.near.bell(), far: self.far.bell(), places })
    }

    #[inline]
    fn board(&self) -> &Board {
        self.far.board()
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        self.far.inspect(peer, first, words)
    }

    fn inquire(&mut self, peer: Rank) -> bool {
        self.far.inquire(peer)
    }

    fn raise_alarm(&mut self) {
        self.far.raise_alarm();
    }

    fn failure(&self) -> Option<String> {
        self.far.failure().or_else(|| self.near.failure())
    }

    fn close(&mut self) {
        self.far.close();
        self.near.close();
    }
}

struct Bells {
    near: Arc<dyn Bell>,
    far: Arc<dyn Bell>,
    places: Arc<[Option<Rank>]>,
}

impl Bell for Bells {
    fn arm(&self, peer: Rank) -> u32 {
        match self.places[peer] {
            Some(place) => self.near.arm(place),
            None => self.far.arm(peer),
        }
    }

    fn sleep(&self, peer: Rank, ticket: u32, limit: Duration) {
        match self.places[peer] {
            Some(place) => {
                self.near.sleep(place, ticket, limit.min(self.far.next_nap().max(NEAR_SLEEP)))
            }
            None => self.far.sleep(peer, ticket, limit),
        }
    }
}
