//! What a rank reads off its peers' boards: notices, journals and signatures.

use super::{Divergence, Journal, Snapshot, post_notice};
use crate::base::{ErrorKind, Notice, Purpose, Roster, Signature, pack_kind};
use allfold_schedule::{Algorithm, Collective};
use allfold_transport::{BOARD_WORDS, Board};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

include!("target.rs");

targets! {
    notice: [Roster::without_hosts(0, 4).blame(ErrorKind::Died, &[3, 1], "é \"died\"\n").notice().encode(100)],
    signature: Algorithm::ALL.iter().map(|&algorithm| bytes(&call(algorithm, 8).to_words())),
    journal: [changes_to(&[8, 8, 6]), changes_to(&[8, 7, 9, 7, 5])],
}

/// The counts of the calls in this rank's own journal.
const COUNTS: [u64; 4] = [8, 8, 9, 7];

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

fn call(algorithm: Algorithm, count: u64) -> Signature {
    let kind = pack_kind(Collective::Reduce, Purpose::User, 1, Some(algorithm));
    Signature::from_words(&[kind, count, 0, 0]).unwrap()
}

fn snapshot(write: impl FnOnce(&Board)) -> Snapshot {
    let board = [const { AtomicU64::new(0) }; BOARD_WORDS];
    write(&board);
    Snapshot(board.each_ref().map(|word| word.load(Relaxed)))
}

fn journal_of(counts: &[u64]) -> Snapshot {
    let mut journal = Journal::default();
    snapshot(|board| {
        for &count in counts {
            journal.record(board, &call(Algorithm::Flat, count));
            journal.enter(board);
            journal.leave(board);
        }
    })
}

fn changes_to(counts: &[u64]) -> Vec<u8> {
    let words = (0..).zip(journal_of(counts).0).zip(journal_of(&COUNTS).0);
    let changes = words.filter(|((_, new), old)| new != old);
    bytes(&Vec::from_iter(changes.flat_map(|((index, new), _)| [index, new])))
}

fn notice(input: &[u8]) -> bool {
    let Some(notice) = Notice::decode(input) else { return false };
    assert_eq!(Notice::decode(&notice.clone().encode(usize::MAX)).as_ref(), Some(&notice));

    let short = notice.clone().encode(100);
    assert!(short.len() <= 100);
    let short = Notice::decode(&short).unwrap();
    assert_eq!(short.kind, notice.kind);
    assert!(notice.ranks.starts_with(&short.ranks) && notice.message.starts_with(&short.message));

    let error = Roster::without_hosts(0, 4).error(notice);
    assert!(error.culprits().iter().all(|culprit| culprit.rank < 4));
    let posted = snapshot(|board| post_notice(board, error.notice())).notice().unwrap();
    assert!(posted.kind == error.kind() && error.to_string().starts_with(&posted.message));
    true
}

fn signature(input: &[u8]) -> bool {
    let words = words(input);
    let Some(signature) = Signature::from_words(&words) else { return false };
    assert_eq!(signature.to_words()[..], words);
    assert!(!signature.describe_against(&call(Algorithm::Flat, 8)).is_empty());
    true
}

/// The input is pairs of an index and a word, which overwrite a copy of a real board: it may be torn,
/// so any words must do. It counts as accepted if the two are seen to differ.
fn journal(input: &[u8]) -> bool {
    let mine = journal_of(&COUNTS);
    let mut theirs = Snapshot(mine.0);
    for &[index, word] in words(input).as_chunks().0 {
        theirs.0[index as usize % BOARD_WORDS] = word;
    }
    let head = theirs.head();
    assert!(head.blocker(4).is_none_or(|blocker| blocker.rank < 4));
    assert!(head.has_notice() || theirs.notice().is_none());
    assert!(!theirs.has_forgotten(head.calls_completed().saturating_add(1)));
    assert!(theirs.divergence(&theirs).is_none());

    let first_difference = |one: &Snapshot, other| match one.divergence(other)? {
        Divergence::At { call, signatures } => {
            assert_ne!(signatures[0], signatures[1]);
            Some(call)
        }
        Divergence::By { call } => Some(call),
    };
    let call = first_difference(&mine, &theirs);
    assert_eq!(first_difference(&theirs, &mine), call);
    assert!(call.is_none_or(|call| call <= head.calls_entered()));
    call.is_some()
}
