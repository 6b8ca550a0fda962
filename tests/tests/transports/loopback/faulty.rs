//! The conformance suite rejects transports that have been broken on purpose, each in one way.

use allfold_loopback::{Loopback, LoopbackConnector, Options};
use allfold_transport::conformance::Suite;
use allfold_transport::{
    Bell, Board, Capabilities, ConnectError, Connector, Envelope, Exchange, Group, Limits, Poll,
    Presence, Rank, Stall, Tag, Transport,
};
use std::ptr::NonNull;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    FlipsLastByte,
    MisalignsViews,
    ChangesHeldViews,
    OverrunsLandings,
    ShortSignatures,
    LosesWrappedTags,
    BuffersOneRound,
    BuffersEndlessly,
    SettlesAtOnce,
    KeepsSources,
    NeverRings,
    LeavesAsDead,
    BlocksInPost,
}

#[derive(Clone)]
struct FaultyConnector(LoopbackConnector, Fault);

impl Connector for FaultyConnector {
    type Transport = Faulty;

    fn connect(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<Faulty, ConnectError> {
        Ok(Faulty {
            inner: self.0.connect(group, exchange)?,
            fault: self.1,
            held: None,
            next: group.first_tag,
            spare: vec![0; 1 << 14],
        })
    }
}

struct Faulty {
    inner: Loopback,
    fault: Fault,
    /// The last view of this round, unless it is empty.
    held: Option<NonNull<u8>>,
    next: Tag,
    spare: Vec<u64>,
}

// SAFETY: a view is not tied to a thread.
unsafe impl Send for Faulty {}

impl Faulty {
    fn label(&self, mut message: Envelope) -> Envelope {
        if self.fault == Fault::ShortSignatures {
            message.signature &= u64::MAX >> 1;
        }
        message
    }
}

// SAFETY: it breaks the contract, which is its purpose, but stays within memory that is allocated
// and that one thread at a time uses in the check which each fault is put through.
unsafe impl Transport for Faulty {
    type Connector = FaultyConnector;

    fn name(&self) -> &'static str {
        "faulty"
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    fn connector(&self) -> FaultyConnector {
        FaultyConnector(self.inner.connector(), self.fault)
    }

    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        match self.fault {
            Fault::BuffersOneRound if self.held.is_some() => Err(Stall::Waiting(readers[0])),
            Fault::BuffersEndlessly if message.tag > 0 => {
                Ok(NonNull::from(&mut self.spare[..]).cast())
            }
            _ => self.inner.reserve(self.label(message), readers),
        }
    }

    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        match self.fault {
            Fault::BuffersEndlessly if message.tag > 0 => {}
            Fault::BlocksInPost => loop {
                thread::park();
            },
            _ => self.inner.post(self.label(message), readers),
        }
    }

    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.send(self.label(message), readers, data) }
    }

    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        if let (Fault::OverrunsLandings, Some(landing)) = (self.fault, landing) {
            // SAFETY: the suite keeps a guard after each landing.
            unsafe { landing.add(message.len).write(0) };
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.expect(self.label(message), writer, landing) }
    }

    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        if self.fault == Fault::LosesWrappedTags && message.tag < self.next {
            return Err(Stall::Waiting(writer));
        }
        let view = self.inner.receive(self.label(message), writer)?;
        self.held = (message.len > 0).then_some(view);
        // SAFETY: the view has `len` bytes. Nothing reads through the misaligned pointer.
        unsafe {
            match self.fault {
                Fault::FlipsLastByte if message.len == 257 => *view.add(256).as_ptr() ^= 1,
                Fault::MisalignsViews if message.len == 64 => return Ok(view.add(32)),
                _ => {}
            }
        }
        Ok(view)
    }

    fn release(&mut self, next: Tag) {
        (self.held, self.next) = (None, self.next.max(next));
        self.inner.release(next);
    }

    fn settle(&mut self) -> Poll<()> {
        match (self.fault, self.held) {
            (Fault::SettlesAtOnce, _) => return Ok(()),
            // SAFETY: the check's first view has 8 bytes, and has not been released.
            (Fault::ChangesHeldViews, Some(view)) => unsafe { view.write_bytes(0, 8) },
            _ => {}
        }
        self.inner.settle()
    }

    fn attach(&mut self, regions: &[NonNull<[u8]>]) {
        self.inner.attach(regions);
    }

    fn detach(&mut self) {
        if self.fault != Fault::SettlesAtOnce {
            self.inner.detach();
        }
    }

    fn ring(&mut self) {
        if self.fault != Fault::NeverRings {
            self.inner.ring();
        }
    }

    fn bell(&self) -> Arc<dyn Bell> {
        self.inner.bell()
    }

    fn board(&self) -> &Board {
        self.inner.board()
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        match self.inner.inspect(peer, first, words) {
            Presence::Left if self.fault == Fault::LeavesAsDead => Presence::Dead,
            presence => presence,
        }
    }

    fn close(&mut self) {
        if self.fault != Fault::KeepsSources {
            self.inner.close();
        }
    }
}

/// The faults that show as a wait get little patience, and the others plenty.
macro_rules! rejections {
    ($($name:ident: $fault:ident, $check:ident, $seconds:literal, $text:literal;)*) => {$(
        #[test]
        #[should_panic(expected = $text)]
        fn $name() {
            let mut options = Options::default();
            options.fabric = true;
            let connector = FaultyConnector(LoopbackConnector::new(options), Fault::$fault);
            Suite::new(connector).patience(Duration::from_secs($seconds)).$check();
        }
    )*};
}

rejections! {
    a_wrong_byte: FlipsLastByte, lengths, 30, "byte 256 of";
    a_misaligned_view: MisalignsViews, lengths, 30, "is not aligned to 64";
    a_view_that_changes: ChangesHeldViews, running_ahead, 30, "is wrong before its release";
    an_overrun: OverrunsLandings, lengths, 30, "wrote outside a landing";
    a_short_signature: ShortSignatures, signature_mismatch, 30, "differ in bit 63 gave Ok";
    endless_buffering: BuffersEndlessly, running_ahead, 30, "ahead, and no stall";
    an_early_settle: SettlesAtOnce, settled_messages_outlive_the_writer, 1, "waited 1s";
    a_source_read_after_close: KeepsSources, close_revokes_sources, 30, "is wrong on arrival";
    a_death_that_is_none: LeavesAsDead, leaving, 30, "seems Dead";
    a_lost_wrap_around: LosesWrappedTags, wrapping_tags, 1, "waited 1s";
    too_little_buffering: BuffersOneRound, two_rounds_fit, 1, "in reserve of";
    no_ring_for_a_post: NeverRings, bell_rings_for_a_post, 2, "the bell did not ring";
    no_ring_for_a_release: NeverRings, bell_rings_for_a_release, 2, "the bell did not ring";
    a_call_that_blocks: BlocksInPost, lengths, 1, "hang inside a call";
}
