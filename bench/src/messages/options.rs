//! What to send, and between which ranks.

use crate::machine::Machine;
use crate::pair::Traffic;
use crate::sweep::Sizes;
use crate::{Error, Result, machine};
use allfold_ofi::Operation;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

/// One of the message benchmarks. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Ping-pong, by default in one pair.
    Latency,
    /// Windows of messages, by default in one pair.
    Bandwidth,
    /// Windows of messages, by default in as many pairs as there can be.
    MessageRate,
    /// Ping-pong of RDMA writes.
    WriteLatency,
    /// Windows of RDMA writes.
    WriteBandwidth,
    /// One RDMA read at a time.
    ReadLatency,
    /// Windows of RDMA reads.
    ReadBandwidth,
}

impl Kind {
    /// Whether the benchmark uses libfabric's RMA, and so needs the transport `ofi`.
    pub fn is_rma(self) -> bool {
        self.operation().is_some()
    }

    pub(super) fn operation(self) -> Option<Operation> {
        match self {
            Self::Latency | Self::Bandwidth | Self::MessageRate => None,
            Self::WriteLatency => Some(Operation::WriteAndNotify),
            Self::WriteBandwidth => Some(Operation::Write),
            Self::ReadLatency | Self::ReadBandwidth => Some(Operation::Read),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Latency => "latency",
            Self::Bandwidth => "bandwidth",
            Self::MessageRate => "message-rate",
            Self::WriteLatency => "write-latency",
            Self::WriteBandwidth => "write-bandwidth",
            Self::ReadLatency => "read-latency",
            Self::ReadBandwidth => "read-bandwidth",
        })
    }
}

/// What to measure.
#[derive(Clone, Debug)]
pub struct Options {
    /// The benchmark.
    pub kind: Kind,
    /// The sizes of a message.
    pub sizes: Sizes,
    /// The sender and the receiver of each pair, or none for the benchmark's default.
    pub between: Vec<[usize; 2]>,
    /// The messages before each answer, at least 1; or `None` for a latency.
    pub window: Option<usize>,
    /// The timed round trips or windows for each size, at least 1. `None` uses a time budget.
    pub iters: Option<usize>,
    /// The untimed round trips or windows that come first. `None` uses a time budget.
    pub warmup_iters: Option<usize>,
}

/// Reads a sender and a receiver, such as `0:3`.
pub fn parse_pair(text: &str) -> Result<[usize; 2], String> {
    let ranks = text.split_once(':').map(|(from, to)| [from, to].map(|rank| rank.trim().parse()));
    match ranks {
        Some([Ok(from), Ok(to)]) if from != to => Ok([from, to]),
        Some([Ok(_), Ok(_)]) => Err("a pair needs two different ranks".into()),
        _ => Err("expected a sender's and a receiver's rank, such as 0:3".into()),
    }
}

impl Options {
    /// Refuses what a job of `ranks` ranks cannot do, with `ranks_here` of them on this machine.
    pub fn check(&self, ranks: usize, ranks_here: usize) -> Result<()> {
        crate::pair::check_ranks(self.kind, ranks)?;
        let mut seen = BTreeSet::new();
        for &rank in self.between.as_flattened() {
            let problem = match seen.insert(rank) {
                _ if rank >= ranks => format!(", but the ranks are 0 to {}", ranks - 1),
                false => " twice, but the pairs run at once: give each rank one".to_owned(),
                true => continue,
            };
            return Err(Error::Refused(format!("--between names rank {rank}{problem}")));
        }
        let taking_part = ranks_here.min(2 * self.pair_count(ranks));
        machine::check_memory(taking_part, 2 * self.sizes.max as u128, "--maxbytes")
    }

    fn pair_count(&self, ranks: usize) -> usize {
        match (self.between.len(), self.kind) {
            (0, Kind::MessageRate) => ranks / 2,
            (given, _) => given.max(1),
        }
    }

    /// By default the first ranks send to the last ranks, counted host by host. The pairs then span
    /// hosts if they can, whatever the launcher's placement.
    pub(super) fn pairs(&self, machine: &Machine) -> Vec<[usize; 2]> {
        if !self.between.is_empty() {
            return self.between.clone();
        }
        let ranks = machine.ranks_by_host().concat();
        let receivers = &ranks[ranks.len() - self.pair_count(ranks.len())..];
        ranks.iter().zip(receivers).map(|(&from, &to)| [from, to]).collect()
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.window.map_or(Traffic::PingPong, Traffic::Window)
    }

    pub(super) fn settings(&self, ranks: usize, between: Vec<Route>) -> Settings {
        let Self { sizes, window, iters, warmup_iters, .. } = *self;
        let (step_factor, step_bytes) = sizes.step.as_fields();
        Settings {
            ranks,
            between,
            min_bytes: sizes.min,
            max_bytes: sizes.max,
            step_factor,
            step_bytes,
            window,
            iters,
            warmup_iters,
        }
    }
}

/// The options as the JSON document records them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The number of ranks, idle ones too.
    pub ranks: usize,
    /// The pairs that were measured, all at once.
    pub between: Vec<Route>,
    /// `--minbytes`.
    pub min_bytes: usize,
    /// `--maxbytes`.
    pub max_bytes: usize,
    /// `--stepfactor`, unless there is a step in bytes.
    pub step_factor: Option<f64>,
    /// `--stepbytes`.
    pub step_bytes: Option<usize>,
    /// `--window`, which a latency does not have.
    pub window: Option<usize>,
    /// `--iters`, if it was given.
    pub iters: Option<usize>,
    /// `--warmup-iters`, if it was given.
    pub warmup_iters: Option<usize>,
}

/// A pair, and what connects it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// The rank that sends first.
    pub from: usize,
    /// The rank that answers.
    pub to: usize,
    /// The transport between these two.
    pub transport: String,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sweep::Step;

    fn pairs(kind: Kind, hosts: &str) -> Vec<[usize; 2]> {
        let sizes = Sizes::new(8, 8, Step::Bytes(1)).unwrap();
        let (window, iters, warmup_iters) = (None, None, None);
        let options = Options { kind, sizes, between: Vec::new(), window, iters, warmup_iters };
        options.pairs(&Machine::example(hosts))
    }

    #[test]
    fn the_default_pairs_span_hosts_under_any_placement() {
        assert_eq!(pairs(Kind::Latency, "a a a"), [[0, 2]]);
        assert_eq!(pairs(Kind::Bandwidth, "a b a"), [[0, 1]]);
        assert_eq!(pairs(Kind::MessageRate, "a a b b"), [[0, 2], [1, 3]]);
        assert_eq!(pairs(Kind::MessageRate, "b a b a"), [[0, 1], [2, 3]]);
        assert_eq!(pairs(Kind::MessageRate, "a a a b b"), [[0, 3], [1, 4]]);
    }
}
