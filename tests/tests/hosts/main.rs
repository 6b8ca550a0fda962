//! Jobs that span hosts, with shared memory inside each and plain TCP between them. With
//! `TEST_PROVIDER=tcp` they use that provider of libfabric instead.

mod bits;
mod connections;
mod faults;
mod groups;
mod interfaces;
mod pairs;
mod reach;
mod recovery;
mod silence;
mod site;

use allfold::{Communicator, Config};
use allfold_harness::{Process, launch};
use site::Site;
use std::time::Duration;

/// For each rank, the index of its host.
type Placement = [usize];

/// Hosts with 3, 2 and 1 ranks, filled one after another.
const BLOCKS: &Placement = &[0, 0, 0, 1, 1, 2];

/// The same hosts, with the ranks assigned in turn.
const ROUND_ROBIN: &Placement = &[0, 1, 2, 0, 1, 0];

const ONE_HOST: &Placement = &[0; 6];

const NAMES: [&str; 3] = ["ash", "birch", "cedar"];

/// The provider to ask for, or nothing.
fn provider() -> String {
    std::env::var("TEST_PROVIDER").unwrap_or_default()
}

/// The name that `transport` has in this run.
fn named(transport: &str) -> String {
    transport.replace("tcp", if provider().is_empty() { "tcp" } else { "ofi" })
}

/// The index of `rank` among the ranks on its host.
fn local_rank(placement: &Placement, rank: usize) -> usize {
    placement[..rank].iter().filter(|&&host| host == placement[rank]).count()
}

/// A job on hosts that are made for it.
struct Job {
    placement: &'static Placement,
    names: [&'static str; 3],
    /// `ALLFOLD_TRANSPORT`, which is otherwise not set.
    transport: Option<&'static str>,
    /// Further variables for every rank.
    variables: &'static [(&'static str, &'static str)],
}

impl Job {
    fn new(placement: &'static Placement) -> Self {
        Self { placement, names: NAMES, transport: None, variables: &[] }
    }

    /// Runs `body` in every rank's process. It joins the job by itself.
    #[track_caller]
    fn launch(&self, body: impl Fn()) {
        if Process::is_this_one() {
            return launch(&[], |_| body());
        }
        let site = Site::new(&self.names);
        let spans_hosts = self.placement.iter().any(|&host| host != self.placement[0]);
        let root = if spans_hosts { site::address(self.placement[0]) } else { "127.0.0.1".into() };
        let rank = |(rank, &host)| {
            let process = Process::new(rank, self.placement.len())
                .under(site.login(host))
                .with("ALLFOLD_ROOT", format!("{root}:7000"))
                .with("ALLFOLD_TRANSPORT", named(self.transport.unwrap_or_default()))
                .with("ALLFOLD_PROVIDER", provider())
                .with("ALLFOLD_TIMEOUT", 30);
            self.variables.iter().fold(process, |rank, &(name, value)| rank.with(name, value))
        };
        launch(&Vec::from_iter(self.placement.iter().enumerate().map(rank)), |_| body());
    }

    /// Runs `body` on every rank, and asserts that `transport` connects them.
    #[track_caller]
    fn run(&self, transport: &str, body: impl Fn(Communicator)) {
        self.launch(|| {
            let comm = Communicator::from_env().unwrap();
            assert_eq!(comm.transport(), named(transport));
            body(comm);
        });
    }

    /// Runs `body` on every rank of a job whose `ALLFOLD_SILENCE` is `silence`.
    #[track_caller]
    fn run_with_silence(&self, silence: Duration, body: impl Fn(Communicator)) {
        self.launch(|| {
            let mut config = Config::from_env().unwrap();
            config.silence = Some(silence);
            body(Communicator::from_env_with(config).unwrap());
        });
    }
}
