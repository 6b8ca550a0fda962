//! How a vector is cut into pieces, and a piece into blocks. All ranks cut in the same way.

use super::extent::EdgeRule;
use super::program::LONG_BYTES;
use crate::base::{Purpose, Task};
use allfold_schedule::{Blocks, MAX_FAN};
use std::ops::RangeInclusive;

/// Blocks start on multiples of this many bytes where they can, so that vector loads do not
/// straddle cache lines.
const LINE_BYTES: usize = 64;

/// Among many ranks, a piece that had a chunk of every block would have very short chunks, each on
/// another page. A piece then takes chunks of about this many bytes from every second, third or
/// further block. Longer chunks would leave more ranks idle in a piece's last rounds.
const LEAST_CHUNK_BYTES: usize = 1 << 10;

/// The fewest blocks that a piece covers, which keeps the ranks of a node busy in the first rounds.
const LEAST_BLOCKS: usize = 64;

#[derive(Debug)]
enum Cut {
    /// A piece is a chunk of consecutive elements. Its blocks are multiples of the grain.
    Even,
    /// The vector has an equal block for each rank, and a piece takes the next chunk of each.
    Equal,
    /// The vector's blocks differ in length, or are so many that a piece skips some. The segments of
    /// a segmented allreduce count as blocks. One more block marks the end.
    Uneven(Box<[UnevenBlock]>),
}

#[derive(Clone, Copy, Debug, Default)]
struct UnevenBlock {
    /// Where the block starts in the caller's buffer.
    start: usize,
    len: usize,
    /// The block's elements in each piece, from `first_piece` on.
    chunk: usize,
    first_piece: usize,
    /// Where the block starts in the selected piece, when the piece's blocks are packed end to end.
    packed: usize,
}

/// The way to cut all vectors in a range of counts. It is sized for one vector at a time, and one
/// of that vector's pieces is selected.
#[derive(Debug)]
pub(super) struct Layout {
    cut: Cut,
    blocks: usize,
    /// A power of two.
    grain: usize,
    rank: usize,
    /// Whether the blocks have displacements.
    is_displaced: bool,
    /// Whether each block has a whole chunk in each piece, for as long as the block lasts. The two ends of a
    /// message then cut it alike, whatever they know of other blocks.
    is_by_pairs: bool,
    /// Whether the vectors are too long for one round.
    is_long: bool,
    /// Whether the vectors fit one round, and are all shorter than a long message.
    is_short: bool,
    /// The distance between the blocks that a piece takes chunks from, unless the vector has fewer pieces than that.
    stride: usize,
    /// The most elements in a chunk. With an uneven cut that is not by pairs: in all chunks of a piece, before
    /// rounding.
    chunk: usize,
    fragments: usize,
    /// The elements that are cut into chunks: the vector's, or with an equal cut those of a block.
    len: usize,
    pieces: usize,
    selected: usize,
}

impl Layout {
    /// Cuts vectors so that a piece fits in `round_bytes`, unless its elements are too large. If
    /// the schedule `repeats` blocks, a round may send the longest block once for every block, and
    /// must still fit.
    ///
    /// `counts` is narrowed to the counts that are cut like `task`'s. The ranks may differ in
    /// `counts`, so nothing that they must agree on depends on it.
    pub(super) fn new(
        task: &Task<'_>,
        (blocks, repeats): (usize, bool),
        (rank, size): (usize, usize),
        round_bytes: usize,
        counts: &mut RangeInclusive<usize>,
    ) -> Self {
        let element_bytes = task.kernel.element_size();
        let widest = element_bytes.max(task.kernel.partial_size());
        let room = round_bytes / widest;
        let is_by_pairs = task.collective.exchange_of_counts().is_some();
        // An alltoallv has twice the blocks on the ranks whose output is separate.
        let common_blocks = if is_by_pairs { size } else { blocks };
        let grain = match LINE_BYTES >> (element_bytes | LINE_BYTES).trailing_zeros() {
            grain if room >= 4 * common_blocks * grain => grain,
            _ => 1,
        };
        let row = if repeats { blocks * grain } else { 1 };
        let room = if room >= row { room - room % row } else { room };

        let short = room.min((LONG_BYTES - 1) / widest);
        let (is_short, is_long) =
            (task.count <= short && !is_by_pairs, task.count > room || is_by_pairs);
        let (least, most) = counts.clone().into_inner();
        *counts = match (is_short, is_long) {
            _ if is_by_pairs => least..=most,
            (true, _) => least..=most.min(short),
            (_, true) => least.max(room + 1)..=most,
            _ => least.max(short + 1)..=most.min(room),
        };
        let stride =
            match is_long && task.collective.has_blocks() && !task.collective.is_personalised() {
                true => (blocks * LEAST_CHUNK_BYTES)
                    .div_ceil(round_bytes)
                    .min(blocks / LEAST_BLOCKS)
                    .max(1),
                false => 1,
            };
        let cut = match task.cuts.is_some() || stride > 1 {
            true => Cut::Uneven(vec![UnevenBlock::default(); blocks + 1].into()),
            false if task.collective.has_blocks() => Cut::Equal,
            false => Cut::Even,
        };
        let whole_grains = |len: usize| (len - len % grain).max(1);
        let chunk = match (&cut, is_long) {
            _ if is_by_pairs => whole_grains(room / size),
            (Cut::Equal, false) => counts.end() / blocks,
            (_, false) => *counts.end(),
            (Cut::Even, true) => whole_grains(room),
            (Cut::Equal, true) => whole_grains(room / blocks),
            // A round may send each of its ranges of blocks to several ranks. If the piece skips blocks,
            // each range may hold one chunk more than its part.
            (Cut::Uneven(_), true) if stride > 1 => {
                (room.saturating_sub(blocks * grain).max(room / 2) * LEAST_BLOCKS
                    / (LEAST_BLOCKS + MAX_FAN))
                    .max(1)
            }
            // Rounding a block's chunk up adds less than a grain.
            (Cut::Uneven(_), true) => room.saturating_sub(blocks * grain).max(room / 2).max(1),
        };
        let (fragments, len, pieces, selected) = (1, 0, 1, 0);
        let layout = Self {
            cut,
            blocks,
            grain,
            rank,
            is_displaced: task.lists.is_some(),
            is_by_pairs,
            is_long,
            is_short,
            stride,
            chunk,
            fragments,
            len,
            pieces,
            selected,
        };
        let longest = if is_long { layout.most(&(0..blocks)) } else { room };
        match longest.next_multiple_of(row) * widest {
            bytes if bytes <= round_bytes || is_by_pairs => layout,
            // Each of a round's messages may round its fragment up by a byte.
            bytes => Self { fragments: bytes.div_ceil(round_bytes - MAX_FAN), ..layout },
        }
    }

    /// The most elements that any piece of any vector has in `blocks`.
    pub(super) fn most(&self, blocks: &Blocks) -> usize {
        let &Self { chunk, grain, .. } = self;
        match self.cut {
            _ if blocks.is_empty() => 0,
            Cut::Even => {
                chunk.min((chunk.div_ceil(grain) * blocks.len()).div_ceil(self.blocks) * grain)
            }
            Cut::Equal => chunk * blocks.len(),
            Cut::Uneven(_) if self.is_by_pairs => chunk * blocks.len(),
            Cut::Uneven(_) if self.is_long => chunk + blocks.len() * grain - 1,
            Cut::Uneven(_) => chunk,
        }
    }

    /// The number of blocks in a piece.
    pub(super) fn blocks(&self) -> usize {
        self.blocks
    }

    /// Whether the vectors may take several pieces.
    pub(super) fn is_long(&self) -> bool {
        self.is_long
    }

    /// Whether the vectors take one piece, and none of their messages is long.
    pub(super) fn is_short(&self) -> bool {
        self.is_short
    }

    /// Whether a piece's blocks may lie apart in the caller's vector.
    pub(super) fn is_scattered(&self) -> bool {
        self.is_displaced || self.is_long && !matches!(self.cut, Cut::Even)
    }

    /// Into how many rounds each round of the schedule is split, to fit the transport.
    pub(super) fn fragments(&self) -> usize {
        self.fragments
    }

    /// The rule for the position of `block` in the caller's vector.
    pub(super) fn position_of(&self, block: usize) -> EdgeRule {
        match (&self.cut, self.is_long) {
            (Cut::Even, _) | (Cut::Equal, false) => EdgeRule::Packed(block),
            _ => EdgeRule::Position(block),
        }
    }

    /// Sizes the layout for `task`, whose count is one of the layout's. Selects the first piece.
    #[inline]
    pub(super) fn resize(&mut self, task: &Task<'_>) {
        self.selected = 0;
        self.len = match self.cut {
            Cut::Even => task.count,
            Cut::Equal => task.count / self.blocks,
            Cut::Uneven(_) => return self.resize_uneven(task),
        };
        if self.is_long {
            self.pieces = self.len.div_ceil(self.chunk);
        }
    }

    /// Gives each block a share of a piece in proportion to the block's length, so that one long
    /// block among short ones still moves in long messages.
    #[inline(never)]
    fn resize_uneven(&mut self, task: &Task<'_>) {
        let Cut::Uneven(blocks) = &mut self.cut else { unreachable!("the caller has looked") };
        let (all, mut end) = (&mut blocks[..self.blocks], 0);
        if self.is_displaced {
            for (block, bytes) in all.iter_mut().zip(task.blocks(self.rank)) {
                (block.start, block.len) = (bytes.start, bytes.len());
            }
        } else {
            for (index, block) in all.iter_mut().enumerate() {
                let start;
                (start, end) = match task.cuts {
                    // The last block takes all further segments.
                    Some(cuts) if task.purpose == Purpose::Segmented => {
                        let last = cuts.len() - 1;
                        (cuts[index], cuts[if index + 1 < self.blocks { index + 1 } else { last }])
                    }
                    Some(cuts) => (end, end + cuts[index]),
                    None => (end, end + task.count / self.blocks),
                };
                (block.start, block.len) = (start, end - start);
            }
        }
        if !self.is_long || self.is_by_pairs {
            all.iter_mut().for_each(|block| block.chunk = self.chunk.min(block.len));
            if self.is_by_pairs {
                let longest = all.iter().map(|block| block.len).max().unwrap_or(0);
                self.pieces = longest.div_ceil(self.chunk).max(1);
            }
            return pack(blocks, 0);
        }
        let stride = self.stride.min(task.count.div_ceil(self.chunk));
        self.pieces = 0;
        for set in (0..stride).map(|first| (first..self.blocks).step_by(stride)) {
            let total: usize = set.clone().map(|block| blocks[block].len).sum();
            let (parts, first_piece) = (total.div_ceil(self.chunk).max(1), self.pieces);
            for block in set {
                let count = blocks[block].len;
                let chunk = count.div_ceil(parts).next_multiple_of(self.grain).min(count);
                (blocks[block].chunk, blocks[block].first_piece) = (chunk, first_piece);
                self.pieces = self.pieces.max(first_piece + count.div_ceil(chunk.max(1)));
            }
        }
        self.pieces = self.pieces.max(1);
        pack(blocks, 0);
    }

    #[inline]
    pub(super) fn pieces(&self) -> usize {
        self.pieces
    }

    /// The pieces of `task` that follow this rank's last, on the ranks that have a longer block.
    pub(super) fn pieces_of_others(&self, task: &Task<'_>, size: usize) -> usize {
        match self.is_by_pairs {
            true => (task.count / size).div_ceil(self.chunk).saturating_sub(self.pieces),
            false => 0,
        }
    }

    /// Whether only the two ends of a message know its length.
    pub(super) fn is_by_pairs(&self) -> bool {
        self.is_by_pairs
    }

    /// The elements in the selected piece.
    pub(super) fn piece_len(&self) -> usize {
        self.packed(self.blocks)
    }

    /// Where `block` starts in the vector. 0 if the collective has no blocks of its own.
    #[inline]
    pub(super) fn start_of_block(&self, block: usize) -> usize {
        match &self.cut {
            Cut::Even => 0,
            Cut::Equal => block * self.len,
            Cut::Uneven(blocks) => blocks[block].start,
        }
    }

    /// The elements of `block`, which is one of the collective's own.
    pub(super) fn len_of_block(&self, block: usize) -> usize {
        if let Cut::Uneven(blocks) = &self.cut { blocks[block].len } else { self.len }
    }

    /// Selects a piece. Returns whether its edges differ from the edges of the piece that was
    /// selected.
    pub(super) fn select(&mut self, piece: usize) -> bool {
        let before = std::mem::replace(&mut self.selected, piece);
        match &mut self.cut {
            _ if before == piece => false,
            Cut::Even | Cut::Equal => piece.max(before) == self.pieces - 1,
            Cut::Uneven(blocks) => {
                pack(blocks, piece);
                true
            }
        }
    }

    /// The elements to add to the selected piece's positions. The full pieces of an even or equal
    /// cut differ only in their shift.
    #[inline]
    pub(super) fn shift(&self) -> usize {
        match self.cut {
            Cut::Even | Cut::Equal => self.selected * self.chunk,
            Cut::Uneven(_) => 0,
        }
    }

    /// The distance in elements from `piece` to the next piece, if the two differ only in their
    /// shift.
    pub(super) fn stride_after(&self, piece: usize) -> Option<usize> {
        let is_regular = !matches!(self.cut, Cut::Uneven(_));
        (is_regular && (piece + 2) * self.chunk <= self.len).then_some(self.chunk)
    }

    /// Sets each of `edges` by its rule. Edge 0 never changes.
    #[inline(never)]
    pub(super) fn compute_edges(&self, rules: &[EdgeRule], edges: &mut [usize]) {
        for index in 1..edges.len().min(rules.len()) {
            edges[index] = self.edge(rules[index]);
        }
    }

    /// The value of an edge in the selected piece.
    #[inline(always)]
    pub(super) fn edge(&self, rule: EdgeRule) -> usize {
        match (rule, &self.cut) {
            (EdgeRule::Packed(block), _) => self.packed(block),
            (EdgeRule::Position(block), Cut::Uneven(blocks)) => {
                let UnevenBlock { start, len, chunk, first_piece, .. } = blocks[block];
                start + len.min(self.selected.saturating_sub(first_piece) * chunk)
            }
            (EdgeRule::Position(block), _) => self.start_of_block(block),
            (EdgeRule::Fragment { start, end, width, index }, _) => {
                let bytes = (self.packed(end) - self.packed(start)) * width as usize;
                bytes.min(bytes.div_ceil(self.fragments) * index)
            }
        }
    }

    /// The elements of the selected piece before `block`.
    #[inline(always)]
    fn packed(&self, block: usize) -> usize {
        let len = || self.chunk.min(self.len - self.shift());
        match &self.cut {
            Cut::Even if block == self.blocks => len(),
            Cut::Even => {
                let grains = (len() + self.grain - 1) >> self.grain.trailing_zeros();
                len().min(grains * block / self.blocks * self.grain)
            }
            Cut::Equal => block * len(),
            Cut::Uneven(blocks) => blocks[block].packed,
        }
    }
}

/// Packs the chunks that `blocks` have in `piece` end to end.
fn pack(blocks: &mut [UnevenBlock], piece: usize) {
    for block in 0..blocks.len() - 1 {
        let UnevenBlock { len, chunk, first_piece, packed, .. } = blocks[block];
        let left = |done: usize| len.saturating_sub(done * chunk);
        blocks[block + 1].packed =
            packed + piece.checked_sub(first_piece).map_or(0, left).min(chunk);
    }
}
