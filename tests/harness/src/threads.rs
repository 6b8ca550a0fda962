//! Ranks as threads.

use crate::watchdog::Watchdog;
use crate::{Job, processes};
use allfold::transport::{Exchange, ThreadExchange, thread_exchanges};
use allfold::{Builder, Communicator};
use allfold_loopback::{LoopbackConnector, Options};
use allfold_tiered::TieredConnector;
use std::any::Any;
use std::thread;

/// As large as a main thread's stack. Elements of 256 KiB are passed by value.
const STACK_BYTES: usize = 8 << 20;

/// Returns the messages of the ranks that panicked.
pub(crate) fn run(job: &Job, body: &(dyn Fn(Communicator) + Sync)) -> Vec<String> {
    if processes::awaited_job().is_some() {
        return Vec::new();
    }
    let _watchdog = Watchdog::start();
    let loopback = job.loopback_options().map(LoopbackConnector::new);
    let tiered = job.loopback_options().filter(|_| job.is_tiered).map(tiered);
    let run_rank = &|rank, mut exchange: ThreadExchange| {
        let builder = Builder::new(rank, job.size).config(job.config.clone());
        let allgather = |mine: &[u8]| exchange.allgather(mine);
        let comm = match (tiered.clone(), loopback.clone()) {
            (Some(connector), _) => builder.connect_over(connector, allgather),
            (_, Some(connector)) => builder.connect_over(connector, allgather),
            _ => builder.connect(allgather),
        };
        body(comm.unwrap());
    };
    thread::scope(|scope| {
        let start = |(rank, exchange)| {
            let thread =
                thread::Builder::new().name(format!("rank {rank}")).stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, move || run_rank(rank, exchange)).unwrap()
        };
        let ranks: Vec<_> = thread_exchanges(job.size).into_iter().enumerate().map(start).collect();
        let panics = ranks.into_iter().map(|rank| rank.join().err()).enumerate();
        panics
            .filter_map(|(rank, panic)| Some(format!("rank {rank}: {}", text(&*panic?))))
            .collect()
    })
}

/// A loopback with the options `far` between nodes, and one with shared slots inside each. Each of the two
/// checks the calls that it gets against the transport contract.
fn tiered(mut far: Options) -> TieredConnector<LoopbackConnector, LoopbackConnector> {
    let nodes = std::mem::take(&mut far.nodes).into();
    let mut near = far.clone();
    (near.fabric, near.injector) = (false, None);
    let [near, far] = [near, far].map(LoopbackConnector::new);
    TieredConnector { near, far, nodes, name: "loopback" }
}

fn text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic without a message")
}
