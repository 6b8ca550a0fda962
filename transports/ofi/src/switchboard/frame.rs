//! What switchboards say to each other. Numbers are little-endian.

use super::missing::Loss;
use allfold_transport::{BOARD_WORDS, Rank};

pub(super) type Secret = [u8; 16];

/// A frame starts with its kind and the count of its further words, in 16 bits each, and a rank in
/// 32. Then comes a communicator's id, or the first half of a secret.
const HEAD_BYTES: usize = 16;

/// The length of a greeting, which is all that is read from a stranger.
pub(super) const GREETING_BYTES: usize = HEAD_BYTES + 8;

/// Why a board is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    Answer = 4,
    Alarm,
    /// Its rank has left the communicator, so it is final.
    Parting,
    /// Its rank left so long ago that it has none to show.
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    /// The caller's first words: who it is, and the secret of the one whom it calls.
    Greeting {
        caller: Rank,
        secret: Secret,
    },
    /// The answer to that.
    Welcome,
    Question {
        id: u64,
    },
    /// The news that a rank is lost.
    Loss {
        rank: Rank,
        loss: Loss,
    },
    /// A board, without the zeros at its end.
    Report {
        id: u64,
        rank: Rank,
        occasion: Occasion,
        board: Vec<u64>,
    },
}

/// Bytes that no switchboard has written.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Garbage;

impl Frame {
    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        let secret_words;
        let (kind, rank, id, words): (u16, _, _, &[u64]) = match self {
            Self::Greeting { caller, secret } => {
                let secret = u128::from_le_bytes(*secret);
                secret_words = [(secret >> 64) as u64];
                (1, *caller, secret as u64, &secret_words)
            }
            Self::Welcome => (2, 0, 0, &[]),
            Self::Question { id } => (3, 0, *id, &[]),
            Self::Loss { rank, loss } => (8, *rank, *loss as u64, &[]),
            Self::Report { id, rank, occasion, board } => (*occasion as u16, *rank, *id, board),
        };
        let head = u64::from(kind) | (words.len() as u64) << 16 | (rank as u64) << 32;
        bytes.extend([head, id].iter().chain(words).flat_map(|word| word.to_le_bytes()));
    }

    /// The frame at the start of `bytes` and its length, once all of it is there.
    pub(super) fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, Garbage> {
        let words = |bytes: &[u8]| {
            Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)))
        };
        let Some(&[head, id]) = bytes.get(..HEAD_BYTES).map(words).as_deref() else {
            return Ok(None);
        };
        let (kind, count, rank) =
            (head as u16, usize::from((head >> 16) as u16), (head >> 32) as Rank);
        if count > BOARD_WORDS {
            return Err(Garbage);
        }
        let len = HEAD_BYTES + 8 * count;
        let Some(board) = bytes.get(HEAD_BYTES..len).map(words) else { return Ok(None) };
        let frame = match (kind, &board[..]) {
            (1, &[high]) => {
                let secret = (u128::from(high) << 64 | u128::from(id)).to_le_bytes();
                Self::Greeting { caller: rank, secret }
            }
            (2, []) => Self::Welcome,
            (3, []) => Self::Question { id },
            (8, []) => Self::Loss {
                rank,
                loss: *[Loss::Silent, Loss::Ended].get(id as usize).ok_or(Garbage)?,
            },
            _ => {
                use Occasion::*;
                let mut all = [Answer, Alarm, Parting, Forgotten].into_iter();
                let occasion = all.find(|&one| one as u16 == kind).ok_or(Garbage)?;
                Self::Report { id, rank, occasion, board }
            }
        };
        Ok(Some((frame, len)))
    }
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/switchboard.rs"]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_back_once_it_is_whole() {
        let report = |occasion, board| Frame::Report { id: u64::MAX, rank: 4095, occasion, board };
        for frame in [
            Frame::Greeting { caller: 7, secret: *b"0123456789abcdef" },
            Frame::Welcome,
            Frame::Question { id: 9 },
            Frame::Loss { rank: 3, loss: Loss::Silent },
            Frame::Loss { rank: 3, loss: Loss::Ended },
            report(Occasion::Forgotten, Vec::new()),
            report(Occasion::Alarm, (0..BOARD_WORDS as u64).collect()),
        ] {
            let mut bytes = Vec::new();
            frame.encode(&mut bytes);
            let len = bytes.len();
            assert!((0..len).all(|cut| Frame::decode(&bytes[..cut]) == Ok(None)));
            bytes.push(0);
            assert_eq!(Frame::decode(&bytes), Ok(Some((frame, len))));
        }
    }

    #[test]
    fn what_is_too_long_or_of_no_kind_is_garbage() {
        for head in [0, 9, 1, 2 | 1 << 16, 4 | (BOARD_WORDS as u64 + 1) << 16] {
            assert_eq!(Frame::decode(bytemuck::bytes_of(&[head.to_le(), 0, 0])), Err(Garbage));
        }
    }
}
