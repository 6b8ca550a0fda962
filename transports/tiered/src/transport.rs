//! Routing each message to the tier that reaches its readers.

use crate::TieredConnector;
use crate::connect::ByNode;
use allfold_transport::{
    Allocator, Bell, Board, Capabilities, Channels, Envelope, Limits, MAX_FAN, Memory, Poll,
    Presence, Rank, Stall, Tag, Transport,
};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// The longest sleep on a rank of the same node, since the far tier may need calls meanwhile. The far tier
/// can allow a longer sleep.
const NEAR_SLEEP: Duration = Duration::from_millis(1);

/// While a round is under way on the far tier, that tier gets a call after near messages of this many bytes.
/// More calls would move a far message on sooner, and each may be a system call.
const BYTES_BETWEEN_FAR_CALLS: usize = 64 << 10;

/// One rank's end of a communicator that spans nodes.
pub struct Tiered<N, F> {
    pub(crate) near: N,
    pub(crate) far: F,
    /// Each rank's node.
    nodes: Vec<usize>,
    /// The ranks of this node, and for each of them its rank in the near tier.
    locals: Vec<Rank>,
    pub(crate) local_ranks: Arc<[Option<Rank>]>,
    /// For messages with readers on both tiers: the slots of each, from `reserve` to `post`.
    slot_pairs: Vec<SlotPair>,
    /// The tag of a `send` that the far tier has had, while the near one stalls.
    half_sent: Option<Tag>,
    /// A tag of the round that is under way on the far tier.
    far_tag: Option<Tag>,
    /// Whether that round was started early, and lies after the round that was released last.
    is_far_ahead: bool,
    /// The bytes of near messages since the far tier's last call for progress.
    near_bytes: usize,
    /// The views of this round's near messages for which `receive_part` has been called. Near messages arrive
    /// whole.
    held: Vec<(Rank, NonNull<u8>)>,
    /// Whether both tiers serve one board, so that the near tier can report on the ranks of this node.
    shares_board: bool,
    job: (Arc<[usize]>, &'static str),
}

struct SlotPair {
    tag: Tag,
    near: NonNull<u8>,
    far: Option<NonNull<u8>>,
}

// SAFETY: the pointers are into memory of the tiers, which move with them.
unsafe impl<N: Send, F: Send> Send for Tiered<N, F> {}

/// A message's readers: first the near ones, as the near tier numbers them, then the far ones.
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
        mut far: F,
        (nodes, locals): (Vec<usize>, Vec<Rank>),
        job: (Arc<[usize]>, &'static str),
    ) -> Self {
        let local_ranks = (0..nodes.len()).map(|rank| locals.binary_search(&rank).ok()).collect();
        let (slot_pairs, held) = Default::default();
        let shares_board = near.share_board().is_some_and(|board| far.take_board(board));
        Self {
            near,
            far,
            nodes,
            locals,
            local_ranks,
            slot_pairs,
            half_sent: None,
            far_tag: None,
            is_far_ahead: false,
            near_bytes: 0,
            held,
            shares_board,
            job,
        }
    }

    /// The tier between nodes.
    pub fn far(&self) -> &F {
        &self.far
    }

    #[inline]
    fn sort(&self, readers: &[Rank]) -> Readers {
        let near = readers.iter().filter_map(|&reader| self.local_ranks[reader]);
        let far = readers.iter().copied().filter(|&reader| self.local_ranks[reader].is_none());
        let mut sorted =
            Readers { ranks: [0; MAX_FAN], near: near.clone().count(), all: readers.len() };
        sorted.ranks.iter_mut().zip(near.chain(far)).for_each(|(entry, rank)| *entry = rank);
        sorted
    }

    /// Runs `step` on the near tier. If the step stalls, the far tier gets a call to make progress.
    #[inline]
    pub(crate) fn on_near<T>(&mut self, step: impl FnOnce(&mut N) -> Poll<T>) -> Poll<T> {
        step(&mut self.near).map_err(|stall| {
            self.far.ring();
            match stall {
                Stall::Waiting(local) => Stall::Waiting(self.locals[local]),
                Stall::Mismatch(local) => Stall::Mismatch(self.locals[local]),
                stall => stall,
            }
        })
    }

    /// Counts a near message, and lets a round on the far tier make progress now and then.
    #[inline]
    fn count_near(&mut self, message: Envelope) {
        if self.far_tag.is_some() {
            self.near_bytes += message.len;
            if self.near_bytes >= BYTES_BETWEEN_FAR_CALLS {
                self.near_bytes = 0;
                self.far.ring();
            }
        }
    }

    fn find_pair(&self, tag: Tag) -> Option<usize> {
        self.slot_pairs.iter().position(|pair| pair.tag == tag)
    }
}

// SAFETY: every slot and view comes from a tier, with that tier's promises. The tiers get the caller's memory
// on the same terms as this transport.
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

    fn overlaps_tiers(&self) -> bool {
        true
    }

    fn connector(&self) -> Self::Connector {
        let (nodes, name) = self.job.clone();
        TieredConnector { near: self.near.connector(), far: self.far.connector(), nodes, name }
    }

    #[inline]
    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        let readers = self.sort(readers);
        match readers.split() {
            (near, []) => self.on_near(|tier| tier.reserve(message, near)),
            ([], far) => self.far.reserve(message, far),
            (near, far) => {
                if self.find_pair(message.tag).is_none() {
                    let near = self.on_near(|tier| tier.reserve(message, near))?;
                    self.slot_pairs.push(SlotPair { tag: message.tag, near, far: None });
                }
                let pair = self.slot_pairs.last_mut().expect("a stalled call is the next one made");
                pair.far = Some(self.far.reserve(message, far)?);
                Ok(pair.near)
            }
        }
    }

    #[inline]
    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        let readers = self.sort(readers);
        let (near, far) = readers.split();
        if let Some(index) = self.find_pair(message.tag) {
            let pair = self.slot_pairs.swap_remove(index);
            let copy = pair.far.expect("a slot is reserved before its post");
            // SAFETY: they are two slots of that length, neither of them posted yet.
            unsafe { pair.near.copy_to_nonoverlapping(copy, message.len) };
        }
        if !near.is_empty() {
            self.near.post(message, near);
            self.count_near(message);
        }
        if !far.is_empty() {
            self.far_tag = Some(message.tag);
            self.far.post(message, far);
        }
    }

    #[inline]
    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        let readers = self.sort(readers);
        let (near, far) = readers.split();
        // The far tier first, since its message takes longer.
        if !far.is_empty() && self.half_sent != Some(message.tag) {
            // SAFETY: passed on from our caller.
            unsafe { self.far.send(message, far, data) }?;
            (self.half_sent, self.far_tag) = (Some(message.tag), Some(message.tag));
        }
        if !near.is_empty() {
            let slot = self.on_near(|tier| tier.reserve(message, near))?;
            // SAFETY: both hold `len` bytes, and a slot is never the caller's memory.
            unsafe { data.copy_to_nonoverlapping(slot.as_ptr(), message.len) };
            self.near.post(message, near);
            self.count_near(message);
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
            (near, []) => self.on_near(|tier| unsafe { tier.lend(message, near, data) }),
            _ => Ok(false),
        }
    }

    #[inline]
    fn confirm(&mut self) -> Poll<()> {
        self.on_near(N::confirm)
    }

    #[inline]
    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        if self.local_ranks[writer].is_some() {
            return Ok(());
        }
        self.far_tag = Some(message.tag);
        // SAFETY: passed on from our caller.
        unsafe { self.far.expect(message, writer, landing) }
    }

    #[inline]
    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        let Some(local) = self.local_ranks[writer] else {
            return self.far.receive(message, writer);
        };
        match self.held.iter().find(|&&(held, _)| held == writer) {
            Some(&(_, view)) => Ok(view),
            None => {
                let view = self.on_near(|tier| tier.receive(message, local))?;
                self.count_near(message);
                Ok(view)
            }
        }
    }

    #[inline]
    fn prefetch(&self, message: Envelope, writer: Rank) {
        if let Some(local) = self.local_ranks[writer] {
            self.near.prefetch(message, local);
        }
    }

    #[inline]
    fn prefetch_slot(&self, tag: Tag) {
        self.near.prefetch_slot(tag);
    }

    fn receive_part(&mut self, message: Envelope, writer: Rank, bytes: usize) -> Poll<NonNull<u8>> {
        if self.local_ranks[writer].is_none() {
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
        self.is_far_ahead =
            self.far_tag.is_some_and(|tag| tag.wrapping_sub(next).cast_signed() >= 0);
        if !self.is_far_ahead {
            self.far_tag = None;
            self.far.release(next);
        }
    }

    #[inline]
    fn settle(&mut self) -> Poll<()> {
        self.on_near(N::settle)?;
        self.far.settle()
    }

    #[inline]
    fn reclaim(&mut self) -> Poll<()> {
        self.on_near(N::reclaim)?;
        // The far tier's earlier rounds have been reclaimed before its current round was started.
        if self.is_far_ahead { Ok(()) } else { self.far.reclaim() }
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
    fn channels(&mut self) -> Option<&mut dyn Channels> {
        self.near.channels().and(self.far.channels())?;
        Some(self)
    }

    #[inline]
    fn ring(&mut self) {
        self.near.ring();
        self.far.ring();
    }

    fn bell(&self) -> Arc<dyn Bell> {
        let local_ranks = Arc::clone(&self.local_ranks);
        Arc::new(Bells { near: self.near.bell(), far: self.far.bell(), local_ranks })
    }

    #[inline]
    fn board(&self) -> &Board {
        self.far.board()
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        match self.local_ranks[peer].filter(|_| self.shares_board) {
            Some(local) => self.near.inspect(local, first, words),
            None => self.far.inspect(peer, first, words),
        }
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        let mut peers = self.far.departed()?;
        if self.shares_board {
            peers.extend(self.near.departed()?.into_iter().map(|local| self.locals[local]));
            peers.sort_unstable();
            peers.dedup();
        }
        Some(peers)
    }

    fn inquire(&mut self, peer: Rank) -> bool {
        match self.local_ranks[peer].filter(|_| self.shares_board) {
            Some(local) => self.near.inquire(local),
            None => self.far.inquire(peer),
        }
    }

    fn has_ended(&mut self, peer: Rank) -> bool {
        self.far.has_ended(peer)
    }

    fn raise_alarm(&mut self) {
        self.far.raise_alarm();
    }

    fn failure(&self) -> Option<String> {
        self.far.failure().or_else(|| self.near.failure())
    }

    fn failed_peer(&self) -> Option<Rank> {
        self.far.failed_peer()
    }

    fn close(&mut self) {
        self.far.close();
        self.near.close();
    }
}

struct Bells {
    near: Arc<dyn Bell>,
    far: Arc<dyn Bell>,
    local_ranks: Arc<[Option<Rank>]>,
}

impl Bell for Bells {
    fn arm(&self, peer: Rank) -> u32 {
        match self.local_ranks[peer] {
            Some(local) => self.near.arm(local),
            None => self.far.arm(peer),
        }
    }

    fn sleep(&self, peer: Rank, ticket: u32, limit: Duration) {
        match self.local_ranks[peer] {
            Some(local) => {
                self.near.sleep(local, ticket, limit.min(self.far.next_nap().max(NEAR_SLEEP)))
            }
            None => self.far.sleep(peer, ticket, limit),
        }
    }

    fn interrupt(&self, peer: Rank) {
        match self.local_ranks[peer] {
            Some(local) => self.near.interrupt(local),
            None => self.far.interrupt(peer),
        }
    }
}
