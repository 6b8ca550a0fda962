//! Agreement among ranks that may die or fall silent, as a state machine with no I/O and no clock.
//!
//! The ranks work in rounds. In a round each rank posts its [`View`], and waits for the view of every peer
//! that it has not lost. A peer is lost if it has *ended*, which is certain, or is *silent*, which is a guess.
//!
//! 1. A rank merges the views that it hears into its own. Merging only ever adds.
//! 2. The *outcome* is the flags, and the ranks that were lost in round 0. Later losses do not change it.
//! 3. After round 0, a rank decides if its view was every view of the round, and it has lost nobody new. The
//!    remaining ranks then all have this outcome and listen only to each other, so none can reach another.
//! 4. A rank that has decided posts one more view, which says so. Whoever hears that view decides too.
//! 5. A rank gives up if a peer has lost it, or if the remaining ranks do not outnumber the silent ones. So
//!    two groups that take each other for silent cannot both decide.
//!
//! Every round without a decision adds to a view, so the agreement ends. Without a loss it ends in round 1.

use allfold_transport::Rank;

/// What a view says of a rank, in bits.
const LOST: u8 = 1;
const SILENT: u8 = 2;
/// Lost in round 0, and so a part of the outcome.
const GONE: u8 = 4;

/// Why a peer's message does not come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    /// The peer will never take part again, and has not gone on without this rank.
    Ended,
    /// The peer may be alive, and going on without this rank.
    Silent,
}

/// What a rank knows. A view is its own message: the ranks' bits, the value, and whether the rank has decided.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct View(Vec<u8>);

/// The words that are agreed on. The outcome is their AND over all ranks that are not gone, and perhaps some
/// that are.
pub(crate) type Value = [u64; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verdict {
    Undecided,
    /// The rank still has to post its message once more.
    Decided,
    GivenUp,
}

/// One rank's state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Agreement {
    rank: Rank,
    size: usize,
    is_first_round: bool,
    view: View,
}

impl Agreement {
    pub(crate) fn new(rank: Rank, size: usize, value: Value) -> Self {
        // The value is inverted, so that merging is an OR throughout.
        let value = value.iter().flat_map(|word| (!word).to_le_bytes());
        let view = View(std::iter::repeat_n(0, size).chain(value).chain([0]).collect());
        Self { rank, size, is_first_round: true, view }
    }

    /// What to post in the next round.
    pub(crate) fn message(&self) -> &[u8] {
        &self.view.0
    }

    /// `None` for a rank whose messages still count.
    pub(crate) fn loss(&self, rank: Rank) -> Option<Loss> {
        let bits = self.view.0[rank];
        (bits & LOST != 0).then_some(if bits & SILENT != 0 { Loss::Silent } else { Loss::Ended })
    }

    /// Ends a round. `heard` has the message or the loss of each peer that had not been lost before.
    pub(crate) fn end_round<'m>(
        &mut self,
        heard: impl IntoIterator<Item = (Rank, Result<&'m [u8], Loss>)>,
    ) -> Verdict {
        let (posted, is_first) = (self.view.clone(), std::mem::take(&mut self.is_first_round));
        let mut is_unanimous = !is_first;
        for (peer, message) in heard {
            is_unanimous &= message == Ok(&posted.0);
            match message {
                Ok(theirs) => self.view.0.iter_mut().zip(theirs).for_each(|(own, it)| *own |= it),
                Err(loss) => {
                    let silent = if loss == Loss::Silent { SILENT } else { 0 };
                    self.view.0[peer] |= LOST | silent | if is_first { GONE } else { 0 };
                }
            }
        }
        let count = |loss| (0..self.size).filter(|&rank| self.loss(rank) == loss).count();
        if self.loss(self.rank).is_some() || count(None) <= count(Some(Loss::Silent)) {
            return Verdict::GivenUp;
        }
        let has_decided = self.view.0.last_mut().expect("a view ends with this byte");
        *has_decided |= u8::from(is_unanimous);
        if *has_decided != 0 { Verdict::Decided } else { Verdict::Undecided }
    }

    /// The value, and the ranks that are gone in ascending order. They are final once the rank has decided.
    pub(crate) fn outcome(&self) -> (Value, Vec<Rank>) {
        let (ranks, rest) = self.view.0.split_at(self.size);
        let value = std::array::from_fn(|word| !u64::from_le_bytes(rest.as_chunks().0[word]));
        (value, (0..self.size).filter(|&rank| ranks[rank] & GONE != 0).collect())
    }
}

#[cfg(test)]
mod tests;
