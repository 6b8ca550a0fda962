//! The side path of a job on a fabric: boards and presence, over TCP.
//!
//! Each rank has one switchboard for all its communicators, with a thread that sleeps until a peer
//! calls. It keeps *links* to the ranks that are a power of two away, so about 2 log P of them, and
//! dials another only once it has waited for that one.
//!
//! - A peer's board comes when it is asked for, and when the peer leaves.
//! - The first *alarm* of a communicator is passed on over all links. So the cause of a failure
//!   reaches every rank, whoever has exited by then.
//! - A peer is lost if its port has closed, or its host has been silent for too long. Its neighbours
//!   see their links end, call it again, and pass on the news in the same way.

mod frame;
mod lines;
mod link;
mod missing;
mod office;
mod thread;
mod unforked;

use allfold_transport::{BOARD_WORDS, Board, Presence, Rank};
use frame::Secret;
use lines::Lines;
use office::Office;
use serde::{Deserialize, Serialize};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Where a rank's switchboard is, and what a caller must know to be let in.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    address: SocketAddr,
    secret: Secret,
}

/// What the thread and its rank share.
#[derive(Debug)]
struct Shared {
    office: Mutex<Office>,
    /// Notified whenever the thread has done something.
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Office> {
        self.office.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub(crate) struct Switchboard {
    shared: Arc<Shared>,
    listing: Listing,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Switchboard {
    /// Listens at `ip`, for the rank that is `job_rank` in its job. A host may be silent for `silence`.
    pub(crate) fn open(job_rank: Rank, ip: IpAddr, silence: Duration) -> io::Result<Self> {
        let office = Office::new(Lines::open(job_rank, ip, silence)?);
        let listing = office.lines.listing;
        let shared = Arc::new(Shared { office: Mutex::new(office), changed: Condvar::new() });
        let thread = Some(thread::start(Arc::clone(&shared))?);
        Ok(Self { shared, listing, thread, process: std::process::id() })
    }

    pub(crate) fn listing(&self) -> Listing {
        self.listing
    }

    /// Takes every rank's listing, and returns once this rank's share of the lasting links stands.
    pub(crate) fn link(&self, directory: Vec<(Rank, Listing)>) -> Result<(), String> {
        let mut office = self.shared.lock();
        let neighbours = office.lines.dial_neighbours(directory);
        let neighbours = neighbours.map_err(|error| format!("cannot open a socket: {error}"))?;
        let since = Instant::now();
        while !office.lines.are_up(&neighbours, since.elapsed())? {
            office = self.shared.changed.wait(office).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }

    /// Gives a place to the communicator of `job_ranks` that all of them call `id`.
    pub(crate) fn extend(self: &Arc<Self>, id: u64, job_ranks: &[Rank]) -> Extension {
        let board = Arc::new([const { AtomicU64::new(0) }; BOARD_WORDS]);
        let mut office = self.shared.lock();
        office.enrol(id, Arc::clone(&board));
        // Perhaps no member is a neighbour in the job, and some must hear this rank's last words.
        let mut onwards = job_ranks.iter().cycle().skip_while(|&&rank| rank != office.lines.rank);
        if let Some(&next) = onwards.nth(1).filter(|_| job_ranks.len() > 1) {
            office.lines.link_to(next);
        }
        Extension { switchboard: Arc::clone(self), id, job_ranks: job_ranks.into(), board }
    }

    /// Whether this is a forked child's copy, which has no thread and must not speak for the rank.
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.is_inherited() {
            return std::mem::forget(thread);
        }
        self.shared.lock().lines.shut();
        thread.map(JoinHandle::join);
    }
}

/// One communicator's place on the switchboard.
#[derive(Debug)]
pub(crate) struct Extension {
    switchboard: Arc<Switchboard>,
    id: u64,
    job_ranks: Box<[Rank]>,
    board: Arc<Board>,
}

impl Extension {
    #[inline]
    pub(crate) fn board(&self) -> &Board {
        &self.board
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.switchboard.is_inherited()
    }

    /// `None` in a forked child, where the lock may be held for ever.
    fn office(&self) -> Option<MutexGuard<'_, Office>> {
        (!self.is_inherited()).then(|| self.switchboard.shared.lock())
    }

    pub(crate) fn inspect(&self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        words.fill(0);
        let inspect = |office: MutexGuard<'_, Office>| {
            let (presence, board) = office.news_of(self.id, self.job_ranks[peer]);
            (words.iter_mut().zip(board.iter().skip(first))).for_each(|(copy, word)| *copy = *word);
            presence
        };
        self.office().map_or(Presence::Lost, inspect)
    }

    pub(crate) fn inquire(&self, peer: Rank) -> bool {
        self.office().is_none_or(|mut office| office.inquire(self.id, self.job_ranks[peer]))
    }

    pub(crate) fn is_in_doubt(&self, peer: Rank) -> bool {
        self.office().is_some_and(|office| office.is_in_doubt(self.id, self.job_ranks[peer]))
    }

    pub(crate) fn raise_alarm(&self) {
        if let Some(mut office) = self.office() {
            office.raise_alarm(self.id);
        }
    }

    /// The last words are in the kernel's hands when this returns, so the process may end.
    pub(crate) fn leave(&self) {
        if let Some(mut office) = self.office() {
            office.leave(self.id, &self.job_ranks);
        }
    }
}

impl Drop for Extension {
    fn drop(&mut self) {
        self.leave();
    }
}
