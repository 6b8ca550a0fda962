//! The messages between the supervisor and a worker: lines of JSON on a socket.

use crate::footprint::Footprint;
use crate::job::Job;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Write};
use std::os::unix::net::UnixStream;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Join {
        job: Job,
        rank: usize,
    },
    /// The result of a start-up exchange. `None` if a rank has been killed.
    Parts(Option<Vec<Vec<u8>>>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started(Footprint),
    /// This rank's part of a start-up exchange.
    Part(Vec<u8>),
    /// A victim has reached its trigger, and continues.
    Trigger,
    /// What a shrink or an agree has returned. Every rank must report the same series.
    Decided(Decision),
    /// The worker has dropped everything that belonged to the job.
    Ended {
        error: Option<String>,
        footprint: Footprint,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Decision {
    /// The ranks in the job of the survivors.
    Members(Vec<usize>),
    Flags(u64),
}

pub(crate) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// `None` once the other end has gone, which may be in the middle of a line.
pub(crate) fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> Option<T> {
    let mut line = String::new();
    socket.read_line(&mut line).ok()?;
    Some(serde_json::from_str(line.strip_suffix('\n')?).unwrap())
}
