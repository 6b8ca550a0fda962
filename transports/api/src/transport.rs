//! The [`Transport`] trait.

use crate::support::SharedBoard;
use crate::{Allocator, Channels, Connector, Envelope, Memory, Poll, Rank, Tag};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

bitflags::bitflags! {
    /// What a back end offers. The same on all ranks of a communicator.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// All readers of a message see one slot, so a further reader costs the writer nothing.
        const SHARED_SLOTS = 1;
        /// [`Transport::send`] may read the caller's memory later, and [`Transport::expect`] may write to the
        /// caller's memory. Without this flag the engine calls neither, and uses only slots and views.
        const DIRECT = 1 << 1;
        /// The transport may match messages by signature as well as by tag. A message with another signature
        /// is then never seen, and gives no [`Stall::Mismatch`](crate::Stall::Mismatch).
        const MATCHES_SIGNATURES = 1 << 2;
        /// Messages between nodes go through the kernel's sockets, so each costs microseconds.
        const SOCKETS = 1 << 3;
    }
}

/// The sizes that a back end can take. The same on all ranks of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most bytes that a rank writes in one round, and so the largest message; at least 64.
    /// The engine cuts vectors, and even elements, to fit.
    pub round_bytes: usize,
    /// A message that is longer than this arrives in segments of this length, and the engine folds
    /// each while the next is on its way. At least 64; by default messages arrive whole.
    pub segment_bytes: usize,
}

impl Limits {
    /// Limits with the given [`round_bytes`](Self::round_bytes).
    pub const fn new(round_bytes: usize) -> Self {
        Self { round_bytes, segment_bytes: usize::MAX }
    }
}

/// The length of a [`Board`].
pub const BOARD_WORDS: usize = 1024;

/// A rank's status words, which the rank writes and its peers copy to diagnose a stalled call. All words are
/// zero at first.
#[doc(alias("status", "state", "status_words"))]
pub type Board = [AtomicU64; BOARD_WORDS];

/// Whether a peer is still in the communicator. Presence says nothing of messages that are on their way: the
/// peer's board shows whether the peer has done its part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// As far as is known, the peer still has its transport. The peer may be busy elsewhere or stopped.
    Present,
    /// The peer has closed or dropped its transport.
    Left,
    /// The peer's process has ended without closing its transport.
    Dead,
    /// The peer has ended, or its host cannot be reached. The copy of the peer's board may be out of date,
    /// which it never is for `Left` and `Dead`. The peer is present again if its host answers again.
    Lost,
}

/// A wake-up signal, which lets a rank sleep until a peer posts or releases a message. The bell is a separate
/// object so that another thread can use the transport during the sleep. The bell may outlive the transport.
///
/// To wait without losing a wake-up: [`arm`](Self::arm), try the stalled method once more, then
/// [`sleep`](Self::sleep).
#[doc(alias("doorbell", "wakeup", "futex", "notification"))]
pub trait Bell: Send + Sync {
    /// Asks `peer` for a wake-up at its next post or release. Returns a ticket for `sleep`.
    fn arm(&self, peer: Rank) -> u32;

    /// Returns once `peer` has [rung](Transport::ring) since `ticket` was given, after `limit`, or
    /// spuriously. With manual progress a stall can end without a post or release, and the sleep must end
    /// then too.
    fn sleep(&self, peer: Rank, ticket: u32, limit: Duration);

    /// Ends this rank's sleeps on `peer` whose tickets have been given, from another thread of this rank. A
    /// bell that cannot do that lets the sleep reach its limit.
    fn interrupt(&self, peer: Rank) {
        let _ = peer;
    }

    /// How long the transport can now do without calls. The question is asked once before each sleep on
    /// another transport's bell, so the answer may grow while nothing happens.
    fn next_nap(&self) -> Duration {
        Duration::ZERO
    }
}

/// One rank's end of a communicator. The [crate's documentation](crate) has the terms and the
/// order of calls. A rank is never its own peer.
///
/// # Buffering
///
/// A write may wait for the release of this rank's messages from two or more rounds before, and for nothing
/// else. A writer must get only a bounded way ahead of its readers, so at some point a write, or the end of
/// its round, must wait. Leaving does not count as a release.
///
/// # Safety
///
/// The engine reads and writes through the pointers that it gets here, and passes in pointers to its caller's
/// memory. An implementation must keep each method's promises: the lifetime, length and alignment of slots
/// and views, and when the caller's memory is accessed.
///
/// Every byte of a view, a landing included, must be initialised as far as the compiler knows, even where the
/// writer's byte was not. Ranks can differ in their element types, so one rank's padding may be another's
/// data. Bytes from a device, the kernel or another mapping count as initialised. A transport that copies
/// bytes in Rust must hide the copy from the compiler, for example with an empty `asm!` that is given the
/// view.
pub unsafe trait Transport: Send + Sized + 'static {
    /// The connector for this transport's sub-groups.
    type Connector: Connector<Transport = Self>;

    /// The transport's name, as users see it.
    fn name(&self) -> &'static str;

    /// The features that the transport offers.
    fn capabilities(&self) -> Capabilities;

    /// The sizes that the transport can carry.
    fn limits(&self) -> Limits;

    /// Each rank's node, for a transport that works differently within and between nodes. Nodes are numbered
    /// from 0 in the order of their lowest ranks, alike on all ranks. [`Capabilities::SHARED_SLOTS`] then
    /// holds for the readers on the writer's node.
    fn nodes(&self) -> Option<&[usize]> {
        None
    }

    /// Whether a round between [nodes](Self::nodes) may be *started* early. The engine then expects that
    /// round's messages and sends those that only other nodes read. Before it goes on with the round, it
    /// runs rounds with lower tags that stay inside the nodes. Their `release` and `reclaim` do not apply
    /// to the started round.
    #[doc(hidden)]
    fn overlaps_tiers(&self) -> bool {
        false
    }

    /// A connector for groups of this transport's ranks. The new transports may outlive `self`.
    fn connector(&self) -> Self::Connector;

    /// Returns a slot of `message.len` bytes, aligned to [`Envelope::align`] and valid until it is posted.
    /// Slots are reserved in the order of their rounds, and posted in the round of their tag.
    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>>;

    /// Like [`reserve`](Self::reserve) for a message of the next round that only `peer` reads, but the slot starts
    /// where the view of this round's message from `peer` does. The two messages are equally long. The view's
    /// bytes stay until the engine overwrites them, and the engine does not receive that message again. This
    /// method never waits: `None` reserves nothing.
    #[doc(hidden)]
    #[inline]
    fn reserve_reply(&mut self, message: Envelope, peer: Rank) -> Option<NonNull<u8>> {
        let _ = (message, peer);
        None
    }

    /// Hands a reserved slot to its readers. The arguments are those given to `reserve`.
    fn post(&mut self, message: Envelope, readers: &[Rank]);

    /// Sends `message.len` bytes from `data`; by default, through a slot.
    ///
    /// # Safety
    ///
    /// `data` lies in [attached](Self::attach) memory, and stays valid and unchanged until
    /// [`settle`](Self::settle) or [`reclaim`](Self::reclaim) succeeds, or the transport is closed.
    #[inline]
    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        let slot = self.reserve(message, readers)?;
        // SAFETY: both hold `len` bytes, and a slot is never the caller's memory.
        unsafe { data.copy_to_nonoverlapping(slot.as_ptr(), message.len) };
        self.post(message, readers);
        Ok(())
    }

    /// The allocator of shared buffers, from which the transport can send without a copy. Either all ranks
    /// have an allocator or none has. Without one, shared buffers are private memory.
    fn allocator(&self) -> Option<Box<dyn Allocator>> {
        None
    }

    /// Tells the transport of a new shared buffer, between calls. All ranks are told of the same allocations,
    /// in the same order. A fabric may register the buffer. A transport that keeps a clone of `memory` should
    /// drop the clone once no other is left.
    #[doc(alias = "register")]
    fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        let _ = memory;
    }

    /// Sends the `message.len` bytes at `data` without a copy, if they lie in a shared buffer. Otherwise this
    /// method does nothing and returns false. The readers all [share slots](Capabilities::SHARED_SLOTS) with
    /// this rank, and their views are aligned only as `data` is.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    #[doc(alias("zero_copy", "send_by_reference"))]
    unsafe fn lend(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<bool> {
        let _ = (message, readers, data);
        Ok(false)
    }

    /// Checks that this round's views held the bytes that were sent for as long as they were read. A loan may
    /// have changed if its writer has closed its transport. This method then stalls on that writer for good.
    #[inline]
    #[doc(alias = "validate")]
    fn confirm(&mut self) -> Poll<()> {
        Ok(())
    }

    /// Posts a receive for a message of this round, so that the transfer can start before `receive` is
    /// called. The transport may put the message at `landing`, which is then the message's view.
    ///
    /// # Safety
    ///
    /// `landing` has room for `message.len` bytes in [attached](Self::attach) memory. That memory stays valid
    /// and unused until the message is received or the transport is closed.
    #[inline]
    #[doc(alias("irecv", "post_receive"))]
    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        let _ = (message, writer, landing);
        Ok(())
    }

    /// Returns a view of `message.len` bytes, valid until the next release. The view is aligned to
    /// [`Envelope::align`], unless it is a [loan](Self::lend) or the landing given to
    /// [`expect`](Self::expect).
    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>>;

    /// A hint that the engine will soon receive `message`, which may not have been posted yet.
    #[doc(hidden)]
    #[inline]
    fn prefetch(&self, message: Envelope, writer: Rank) {
        let _ = (message, writer);
    }

    /// A hint that the engine will post a short message with `tag` a few rounds from now.
    #[doc(hidden)]
    #[inline]
    fn prefetch_slot(&self, tag: Tag) {
        let _ = tag;
    }

    /// Like [`receive`](Self::receive), but only the view's first `bytes` need have arrived. The
    /// engine asks for ever more of a message that is longer than [`Limits::segment_bytes`], and then
    /// receives it. The view is the same each time.
    #[inline]
    fn receive_part(&mut self, message: Envelope, writer: Rank, bytes: usize) -> Poll<NonNull<u8>> {
        let _ = bytes;
        self.receive(message, writer)
    }

    /// Gives all views back to the transport, and promises to receive no message with a tag before `next`.
    fn release(&mut self, next: Tag);

    /// Completes this rank's sends. It succeeds once the messages sent or posted so far need neither the
    /// caller's memory nor any further call from this rank. It may wait until the readers have released the
    /// messages and settled.
    #[inline]
    #[doc(alias("flush", "complete", "local_completion"))]
    fn settle(&mut self) -> Poll<()> {
        Ok(())
    }

    /// Succeeds once the messages sent so far no longer need the caller's memory. The engine calls this
    /// method instead of `settle` in the middle of a collective call, and only if the transport is `DIRECT`
    /// or has sent a loan. It may wait until the readers have released the messages, but not until the
    /// readers have settled.
    #[inline]
    #[doc(alias = "wait_for_buffers")]
    fn reclaim(&mut self) -> Poll<()> {
        self.settle()
    }

    /// Names the memory that one collective call may pass to `send` and `expect`, so that a fabric can
    /// register the memory once. The regions may overlap or be empty, and each message lies within one
    /// region. Attaching allows no access: only `send` and `expect` do.
    #[inline]
    fn attach(&mut self, regions: &[NonNull<[u8]>]) {
        let _ = regions;
    }

    /// Ends [`attach`](Self::attach), after `settle`. The addresses may mean other memory next time.
    #[inline]
    fn detach(&mut self) {}

    /// The channels for sends and receives. Either all ranks have channels or none has. Without channels, a
    /// send or a receive is an error.
    #[inline]
    fn channels(&mut self) -> Option<&mut dyn Channels> {
        None
    }

    /// Wakes the peers that sleep until this rank posts or releases. Called before this rank yields, sleeps
    /// or returns to its caller.
    #[doc(alias("notify", "wake"))]
    fn ring(&mut self);

    /// The wake-up signal on which this rank sleeps.
    fn bell(&self) -> Arc<dyn Bell>;

    /// This rank's board. Peers can still copy the board after this rank has left or died, unless this rank
    /// is [lost](Presence::Lost) to them.
    fn board(&self) -> &Board;

    /// This rank's board, if peers read it directly and another transport may serve it too.
    #[doc(hidden)]
    fn share_board(&self) -> Option<SharedBoard> {
        None
    }

    /// Makes `board` this rank's board, and returns whether the transport can do so. Called after
    /// connecting, while both boards are all zero.
    #[doc(hidden)]
    fn take_board(&mut self, board: SharedBoard) -> bool {
        let _ = board;
        false
    }

    /// Returns `peer`'s presence, and copies its board from word `first` on into `words`. The presence is
    /// determined first. The words are then copied in ascending order, each with acquire ordering. Over a
    /// network both are the latest that have arrived, and this method sends nothing.
    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence;

    /// The peers that are known to have raised an alarm or to be no longer [present](Presence::Present),
    /// in ascending order. A waiting rank inspects only these peers and those that it waits for. The
    /// engine asks about ten times a second, and a peer's end should be listed within half a second.
    ///
    /// A transport that returns a list also promises that one peer never holds up the traffic with
    /// another. [`Stall::Waiting`](crate::Stall::Waiting) names the peer that has to act, and a posted message
    /// reaches a waiting reader whatever other ranks do. The engine can then tell a broken connection
    /// from a late rank.
    ///
    /// By default the result is `None`, and a waiting rank inspects all its peers.
    fn departed(&mut self) -> Option<Vec<Rank>> {
        None
    }

    /// Over a network, asks for `peer`'s presence and board. Later calls of [`inspect`](Self::inspect) show
    /// the answer. The answer must not depend on the peer making any call.
    ///
    /// Returns false while the previous inquiry is unanswered. No new inquiry need be sent then.
    fn inquire(&mut self, peer: Rank) -> bool {
        let _ = peer;
        true
    }

    /// Whether a [lost](Presence::Lost) `peer` is known to have ended, and not while this rank was cut off from it.
    /// Otherwise the peer may have gone on, and ranks go on without it only if they outnumber such peers.
    fn has_ended(&mut self, peer: Rank) -> bool {
        let _ = peer;
        false
    }

    /// Over a network, broadcasts this rank's board to all peers, unless another rank's alarm has reached
    /// them before. Called once, just before `close`, when this rank gives up.
    fn raise_alarm(&mut self) {}

    /// What went wrong, after [`Stall::Failed`](crate::Stall::Failed).
    fn failure(&self) -> Option<String> {
        None
    }

    /// The peer at the other end of the transfer that has failed, if the [`failure`](Self::failure)
    /// has one. The error then names both ranks.
    fn failed_peer(&self) -> Option<Rank> {
        None
    }

    /// Leaves the communicator without waiting for any peer. Afterwards the caller's memory is not accessed,
    /// except by readers of loans that will not be confirmed. Settled messages still reach their readers.
    /// Only `board`, `bell` and `close` are called afterwards. Dropping a transport closes it.
    fn close(&mut self);
}
