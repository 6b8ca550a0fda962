//! Starting the jobs of a scenario. Each has a network of its own, with only loopback, and each of its
//! nodes has its own `/dev/shm`. All have the same host name, root and token.

use super::Rank;
use allfold::Communicator;
use allfold_harness::namespaces::{HIDE_SYMBOLS, Holder, shell, words};
use allfold_harness::{Process, launch};
use std::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Shm,
    Ofi,
    /// With the lower half of the ranks on one node, the rest on another, and plain TCP between them.
    Both,
}

impl Transport {
    pub(crate) const ALL: &[Self] = &[Self::Shm, Self::Ofi, Self::Both];
    pub(crate) const WITH_REGIONS: &[Self] = &[Self::Shm, Self::Both];

    pub(crate) fn name(self) -> &'static str {
        ["shm", "ofi", "shm+tcp"][self as usize]
    }

    fn nodes(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }
}

pub(crate) struct Job<'a> {
    pub(crate) size: usize,
    pub(crate) transports: &'a [Transport],
    /// The options that `/dev/shm` is mounted with.
    pub(crate) mount: &'a str,
    /// A command that starts each rank.
    pub(crate) wrapper: &'a str,
}

impl Job<'_> {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, transports: Transport::ALL, mount: "defaults", wrapper: "" }
    }

    /// Runs `body` on every rank, once all have joined.
    #[track_caller]
    pub(crate) fn run(&self, body: impl Fn(&Rank, Communicator)) {
        self.launch(|me| {
            let comm = me.join();
            me.meet("joined");
            body(me, comm);
        });
    }

    /// Runs `body` in every rank's process. It joins the job by itself.
    #[track_caller]
    pub(crate) fn launch(&self, body: impl Fn(&Rank)) {
        let run_rank = |index| {
            let me = Rank::new(self.transports[index / self.size], index % self.size, self.size);
            println!("rank {} on {}", me.rank, me.transport.name());
            body(&me);
        };
        if Process::is_this_one() {
            return launch(&[], run_rank);
        }
        let machines = Vec::from_iter(self.transports.iter().map(|&it| Machine::new(self, it)));
        let ranks = machines.iter().flat_map(|machine| machine.ranks(self));
        launch(&Vec::from_iter(ranks), run_rank);
        for node in machines.iter().flat_map(|machine| &machine.nodes) {
            let files = fs::read_dir(format!("/proc/{}/root/dev/shm", node.id())).unwrap();
            let left = Vec::from_iter(files.map(|file| file.unwrap().file_name()));
            assert!(left.is_empty(), "a job has left {left:?} behind");
        }
    }
}

struct Machine {
    transport: Transport,
    nodes: Vec<Holder>,
    notes: tempfile::TempDir,
    _network: Holder,
}

impl Machine {
    fn new(job: &Job, transport: Transport) -> Self {
        let network = Holder::start(words("unshare --map-root-user --net"));
        shell(&network.enter("--net"), "ip link set lo up");
        let node = |_| {
            let node = Holder::start([network.enter("--net"), words("unshare --mount")].concat());
            let mounts = format!("mount -t tmpfs -o {} shm /dev/shm; {HIDE_SYMBOLS}", job.mount);
            shell(&node.enter("--mount"), &mounts);
            node
        };
        let nodes = (0..transport.nodes()).map(node).collect();
        Self { transport, nodes, notes: tempfile::tempdir().unwrap(), _network: network }
    }

    fn ranks(&self, job: &Job) -> Vec<Process> {
        let rank = |rank| {
            let node = &self.nodes[rank * self.nodes.len() / job.size];
            Process::new(rank, job.size)
                .under([node.enter("--net --mount --wd"), words(job.wrapper)].concat())
                .with(
                    "ALLFOLD_TRANSPORT",
                    if self.transport == Transport::Ofi { "ofi" } else { "" },
                )
                .with("ALLFOLD_TIMEOUT", 30)
                .with("FI_PROVIDER", if self.transport == Transport::Ofi { "tcp" } else { "" })
                .with(super::notes::FOLDER, self.notes.path().display())
        };
        (0..job.size).map(rank).collect()
    }
}
