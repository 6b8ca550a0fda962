//! Times every pair of ranks in both directions, to find the slow links of a fabric.

mod rate;
mod slow;
mod table;
mod tournament;

pub use rate::parse_rate;
pub use slow::{Relative, check_minimum, relatives};
pub use table::figure;

use crate::budget::Budget;
use crate::machine::{self, Machine};
use crate::messages::LEAST_WINDOWS;
use crate::pair::{self, Pair, Traffic};
use crate::statistics::Samples;
use crate::workload::Buffers;
use crate::{Columns, Report, Result, job};
use allfold::{Communicator, Config};
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::time::Duration;

/// The size of the message that measures a link's latency.
pub(crate) const LATENCY_BYTES: usize = 8;

/// The budgets for each direction of each pair. Longer budgets give steadier figures, but a job of
/// 64 ranks spends each of them 126 times.
const WARM_UP: Budget = Budget { time: Duration::from_millis(2), least_repeats: 1 };
const LATENCY: Budget = Budget { time: Duration::from_millis(5), least_repeats: 20 };
const BANDWIDTH: Budget = Budget { time: Duration::from_millis(25), least_repeats: LEAST_WINDOWS };

/// What to measure, as the JSON document records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The number of ranks.
    pub ranks: usize,
    /// The bytes of a message when bandwidth is measured, at least 1.
    pub size_bytes: usize,
    /// The messages before each answer, at least 1.
    pub window: usize,
    /// The timed round trips and windows of each link, at least 1. `None` uses a time budget.
    pub iters: Option<usize>,
    /// The untimed round trips and windows that come first. `None` uses a time budget.
    pub warmup_iters: Option<usize>,
    /// `--min-bandwidth`, in 10^9 bytes a second.
    pub min_bandwidth_gb_per_s: Option<f64>,
}

/// One direction of one pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The rank that sends.
    pub from: usize,
    /// The rank that receives.
    pub to: usize,
    /// The transport between these two.
    pub transport: String,
    /// Pairs with the same number were measured at the same time.
    pub round: usize,
    /// The median of half a round trip that `from` starts, in microseconds.
    pub latency_us: f64,
    /// The median over the windows, in 10^9 bytes a second.
    pub bandwidth_gb_per_s: f64,
    /// The noise of `latency_us`, as in a sweep's row.
    #[serde(default)]
    pub latency_noise_us: Option<f64>,
    /// The noise of a message's share of a window, from which the bandwidth comes.
    #[serde(default)]
    pub message_noise_us: Option<f64>,
    /// Whether the latency or the bandwidth is far worse than is usual for links of the same kind.
    pub slow: bool,
    /// Whether the bandwidth is below `--min-bandwidth`.
    pub below_minimum: bool,
    /// The wrong bytes in all checked messages.
    pub wrong: u64,
}

impl Columns for Row {
    const COLUMNS: &str = "from,to,transport,round,latency_us,bandwidth_gb_per_s,latency_noise_us,\
        message_noise_us,slow,below_minimum,wrong";
}

impl Settings {
    /// Refuses what the job cannot do, with `ranks_here` of its ranks on this machine.
    pub fn check(&self, ranks_here: usize) -> Result<()> {
        pair::check_ranks("links", self.ranks)?;
        machine::check_memory(ranks_here, 2 * self.size_bytes as u128, "--size")
    }
}

/// Measures all links. All ranks call this together, with settings that passed [`Settings::check`].
/// Rank 0 writes a header to `table`. Only rank 0 gets the rows, since a large job has millions.
pub fn run(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    settings: &Settings,
    table: &mut dyn Write,
) -> Result<Report<Settings, Row>> {
    let buffers = Buffers::new(settings.size_bytes.max(LATENCY_BYTES), false);
    let mut buffers = job::first_failure(comm, buffers)?;
    let rounds = || tournament::rounds(&machine);
    let mut report = Report::new("links", machine.clone(), config, settings.clone());
    job::print(comm, table, &table::header(&report, rounds().count()))?;

    for (round, pairs) in rounds().enumerate() {
        let pair = Pair::connect(comm, &pairs, &mut buffers)?;
        // All pairs finish measuring latency before any pair starts to load the fabric.
        let both_ways = |traffic, bytes, budget| {
            let found = pair.as_ref().map(|pair| both_ways(pair, settings, traffic, bytes, budget));
            job::first_failure(comm, found.transpose())
        };
        let latency = both_ways(Traffic::PingPong, LATENCY_BYTES, LATENCY)?;
        let streamed = both_ways(Traffic::Window(settings.window), settings.size_bytes, BANDWIDTH)?;

        let ranks = pairs.iter().find(|ranks| ranks.contains(&comm.rank()));
        let mine = pair.as_ref().zip(ranks).zip(latency.zip(streamed));
        let mine = mine.map(|((pair, ranks), (latency, streamed))| Row {
            from: comm.rank(),
            to: ranks[1 - pair.comm().rank()],
            transport: pair.comm().transport().to_owned(),
            round,
            latency_us: latency.median_us,
            bandwidth_gb_per_s: settings.size_bytes as f64 / streamed.median_us / 1e3,
            latency_noise_us: latency.noise_us,
            message_noise_us: streamed.noise_us,
            slow: false,
            below_minimum: false,
            wrong: latency.wrong + streamed.wrong,
        });
        pair.map_or(Ok(()), Pair::finish)?;
        let rows = job::gather(comm, &mine)?;
        if comm.rank() == 0 {
            report.rows.extend(rows.into_iter().flatten());
        }
    }
    report.rows.sort_unstable_by_key(|row| (row.from, row.to));
    slow::mark(&mut report);
    Ok(report)
}

/// The results for the direction in which this rank sends.
struct Outgoing {
    median_us: f64,
    noise_us: Option<f64>,
    wrong: u64,
}

fn both_ways(
    pair: &Pair<'_>,
    settings: &Settings,
    traffic: Traffic,
    bytes: usize,
    budget: Budget,
) -> Result<Outgoing> {
    let (comm, mut times) = (pair.comm(), Vec::new());
    for sender in 0..2 {
        let batch = |repeats| pair.time(traffic, sender, bytes, repeats);
        WARM_UP.spend(comm, settings.warmup_iters, |repeats| batch(repeats).map(drop))?;
        budget.spend(comm, settings.iters, |repeats| batch(repeats).map(|x| times.extend(x)))?;
    }
    // The other rank has checked the bytes that this rank sent.
    let mut wrong = [0; 2];
    comm.allgather([pair.take_wrong()], &mut wrong)?;
    let times = Samples::new(times);
    Ok(Outgoing {
        median_us: times.median(),
        noise_us: times.noise(),
        wrong: wrong[1 - comm.rank()],
    })
}
