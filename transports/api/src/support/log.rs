//! The lines of `ALLFOLD_LOG`. Each choice of start-up is logged where it is made.

use crate::Rank;
use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Write};

thread_local! {
    /// The rank that this thread is starting up, if that rank logs.
    static RANK: Cell<Option<Rank>> = const { Cell::new(None) };
}

/// Has this thread log for a rank, for as long as the value exists.
#[derive(Debug)]
pub struct StartUpLog(());

impl StartUpLog {
    /// Begins the log of `rank`.
    pub fn begin(rank: Rank) -> Self {
        RANK.set(Some(rank));
        Self(())
    }

    /// Prints what has been chosen for `topic`, and why, if this thread logs.
    pub fn line(topic: &str, choice: impl Display, reason: impl Display) {
        if let Some(rank) = RANK.get() {
            // One write, so that ranks' lines do not mix.
            let line = format!("allfold: rank {rank}: {topic}: {choice}, since {reason}\n");
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}

impl Drop for StartUpLog {
    fn drop(&mut self) {
        RANK.set(None);
    }
}
