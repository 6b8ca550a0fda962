//! Traffic as data. Every rank builds the same rounds and picks out its own part.

use crate::{Envelope, Rank, Tag};

/// SplitMix64, so that a pattern depends on its seed alone.
pub(super) struct Random(pub(super) u64);

impl Random {
    pub(super) fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }

    pub(super) fn route(&mut self) -> Route {
        ROUTES[self.below(ROUTES.len())]
    }
}

/// Which ends of a message use the caller's memory, if the transport is `DIRECT`.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) send: bool,
    pub(super) landing: bool,
}

impl Route {
    pub(super) const SLOT: Self = Self::new(false, false);
    pub(super) const DIRECT: Self = Self::new(true, true);

    const fn new(send: bool, landing: bool) -> Self {
        Self { send, landing }
    }
}

pub(super) const ROUTES: [Route; 4] =
    [Route::SLOT, Route::DIRECT, Route::new(true, false), Route::new(false, true)];

pub(super) struct Message {
    pub(super) envelope: Envelope,
    pub(super) writer: Rank,
    pub(super) readers: Vec<Rank>,
    pub(super) route: Route,
}

impl Message {
    /// Bytes that no other message has, in this group or another.
    pub(super) fn payload(&self, group: u64) -> Vec<u8> {
        let Envelope { tag, len, .. } = self.envelope;
        let mut random = Random(Random(tag).word() ^ Random(self.writer as u64 ^ !group).word());
        let mut bytes = vec![0; len.next_multiple_of(8)];
        for word in bytes.as_chunks_mut().0 {
            *word = random.word().to_le_bytes();
        }
        bytes.truncate(len);
        bytes
    }
}

pub(super) struct Round {
    pub(super) first: Tag,
    pub(super) next: Tag,
    pub(super) messages: Vec<Message>,
    /// Whether its slots are reserved during the round before, if that ends where this one starts.
    pub(super) early: bool,
}

impl Round {
    pub(super) fn new(first: Tag, tags: usize) -> Self {
        Self { first, next: first.wrapping_add(tags as u64), messages: Vec::new(), early: false }
    }

    /// A round in which rank 0 writes to rank 1.
    pub(super) fn one_way(tag: Tag, len: usize, route: Route) -> Self {
        let mut round = Self::new(tag, 1);
        round.add(0, 0, vec![1], len, route);
        round
    }

    /// A round in which every rank writes to its neighbour, all under one tag.
    pub(super) fn shift(tag: Tag, size: usize, len: usize, route: Route) -> Self {
        let mut round = Self::new(tag, 1);
        for writer in 0..size {
            round.add(0, writer, vec![(writer + 1) % size], len, route);
        }
        round
    }

    /// Adds a message with the round's `index`-th tag.
    pub(super) fn add(
        &mut self,
        index: usize,
        writer: Rank,
        readers: Vec<Rank>,
        len: usize,
        route: Route,
    ) {
        let envelope = Envelope {
            tag: self.first.wrapping_add(index as u64),
            // Several writers may use one tag, and equal signatures promise equal lengths.
            signature: Random(Random(self.first).word() ^ len as u64).word(),
            len,
        };
        self.messages.push(Message { envelope, writer, readers, route });
    }

    pub(super) fn written_by(&self, rank: Rank) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.writer == rank)
    }

    pub(super) fn read_by(&self, rank: Rank) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.readers.contains(&rank))
    }

    pub(super) fn involves(&self, rank: Rank) -> bool {
        self.written_by(rank).chain(self.read_by(rank)).next().is_some()
    }
}
