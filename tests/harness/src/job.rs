//! One closure, run as every rank of a job.

use crate::processes::{self, Process};
use crate::threads;
use allfold::{Communicator, Config};
use allfold_loopback::{Injector, Options};
use std::time::Duration;

/// The time-out turns a deadlock into an error that names a rank. It is far above any wait on a
/// busy machine.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Costs for [`Job::priced`]. They make `hierarchical` choose, in this order: its short form with a
/// wide fan, its short form with a narrow fan, and its long form.
pub const FABRICS: [[f64; 3]; 3] = [[1e6, 0.0, 0.0], [0.0, 1e6, 0.0], [0.0, 0.0, 1e6]];

/// What the ranks are, and what connects them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// Threads on the plain loopback.
    Loopback,
    /// Threads on a loopback with the least buffering allowed, which also stalls at random.
    Starved,
    /// Threads on a loopback that acts as a network: it reads and writes the callers' memory.
    Fabric,
    /// Like `Fabric`, with the least buffering allowed and random stalls.
    StarvedFabric,
    /// Threads on shared memory.
    SharedMemory,
    /// Real processes on shared memory; see [`launch`](crate::launch).
    Processes,
}

impl Medium {
    /// Every medium.
    pub const ALL: &[Self] = &[
        Self::Loopback,
        Self::Starved,
        Self::Fabric,
        Self::StarvedFabric,
        Self::SharedMemory,
        Self::Processes,
    ];

    /// The media whose ranks are threads.
    pub const THREADS: &[Self] = Self::ALL.split_last().unwrap().1;
}

/// A number of ranks, their medium and their settings.
#[derive(Clone, Debug)]
pub struct Job {
    /// The number of ranks.
    pub size: usize,
    /// What connects them.
    pub medium: Medium,
    /// Every rank's settings.
    pub config: Config,
    /// The most bytes in a round of the loopback, if not its default.
    pub round_bytes: Option<usize>,
    /// The node of each rank of a loopback, if it is to have two tiers.
    pub nodes: Vec<usize>,
    /// Whether each node has a loopback of its own, as in `shm+ofi`. The tiers can then overlap. The
    /// medium and the injector are those between nodes.
    pub is_tiered: bool,
    /// Decides where a `Starved` or `StarvedFabric` loopback stalls.
    pub seed: u64,
    /// Injects a fault into one rank of a loopback.
    pub injector: Option<Injector>,
}

impl Job {
    /// A job with the default settings, except for a short time-out.
    pub fn new(size: usize, medium: Medium) -> Self {
        let mut config = Config::default();
        config.timeout = Some(TIMEOUT);
        Self {
            size,
            medium,
            config,
            round_bytes: None,
            nodes: Vec::new(),
            is_tiered: false,
            seed: 0,
            injector: None,
        }
    }

    /// A job on a loopback, in which rank `x` is on node `nodes[x]`.
    pub fn on_nodes(nodes: &[usize], medium: Medium) -> Self {
        let job = Self { nodes: nodes.to_vec(), ..Self::new(nodes.len(), medium) };
        assert!(job.loopback_options().is_some(), "{medium:?} has no nodes");
        job
    }

    /// Like [`on_nodes`](Self::on_nodes), on a [tiered](Self::is_tiered) transport.
    pub fn tiered(nodes: &[usize], medium: Medium) -> Self {
        Self { is_tiered: true, ..Self::on_nodes(nodes, medium) }
    }

    /// Limits the length of a piece, so that short vectors are pipelined. A loopback checks that
    /// the engine keeps to the limit.
    #[must_use]
    pub fn pieces_of(mut self, bytes: usize) -> Self {
        (self.config.piece_bytes, self.round_bytes) = (Some(bytes), Some(bytes));
        self
    }

    /// Sets the costs between nodes by which a job on a loopback chooses its algorithms. They are
    /// the latency, the time per message and the time per byte, in nanoseconds.
    #[must_use]
    pub fn priced(mut self, [latency, message, transfer]: [f64; 3]) -> Self {
        let tuning = format!(
            "version = 1\njob = {{ ranks = {}, transport = 'loopback' }}\n[costs]\n\
             latency_ns = {latency}\nmessage_ns = {message}\n\
             transfer_ns_per_byte = {transfer}\noperator_ns_per_byte = 0.015",
            self.size
        );
        self.config.tuning = Some(tuning.parse().unwrap());
        self
    }

    /// Runs `body` on every rank.
    ///
    /// # Panics
    ///
    /// If any rank panics. The message includes those of all ranks that did.
    #[track_caller]
    pub fn run(&self, body: impl Fn(Communicator) + Sync) {
        self.run_erased(&body);
    }

    #[track_caller]
    fn run_erased(&self, body: &(dyn Fn(Communicator) + Sync)) {
        let failures = match self.medium {
            Medium::Processes => {
                let ranks: Vec<_> = (0..self.size).map(|x| Process::new(x, self.size)).collect();
                let join = || Communicator::from_env_with(self.config.clone()).unwrap();
                processes::run(&ranks, &|_| body(join()))
            }
            _ => threads::run(self, body),
        };
        assert!(failures.is_empty(), "{self:?} failed\n{}", failures.join("\n"));
    }

    /// The options of the loopback transport. `None` on shared memory.
    pub fn loopback_options(&self) -> Option<Options> {
        let mut options = Options::default();
        (options.fabric, options.starve) = match self.medium {
            Medium::Loopback => (false, false),
            Medium::Starved => (false, true),
            Medium::Fabric => (true, false),
            Medium::StarvedFabric => (true, true),
            Medium::SharedMemory | Medium::Processes => return None,
        };
        options.nodes.clone_from(&self.nodes);
        options.injector.clone_from(&self.injector);
        options.delay = options.starve.then_some(self.seed);
        options.round_bytes = self.round_bytes.unwrap_or(options.round_bytes);
        Some(options)
    }
}

/// Runs `body` as a job of `size` ranks on each medium in turn.
#[track_caller]
pub fn on_every_medium(size: usize, body: impl Fn(Communicator) + Sync) {
    for &medium in Medium::ALL {
        Job::new(size, medium).run(&body);
    }
}
