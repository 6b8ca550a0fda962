//! A model of a machine's caches. It replays the ranks' accesses, counts the cache lines that move,
//! and prices them with published latencies.
//!
//! - A load of a line that the core lacks is a transfer from the line's last writer, or from a core
//!   on the same L3 that has the line.
//! - A store or a claim of a line that other cores have is a transfer from the farthest of them. The
//!   core goes on meanwhile, and its stores become visible in order.
//! - A rank that waits polls, and so takes the line from a writer that has claimed it and is late.
//! - The loads between two stores overlap, except that a payload is read after its header.
//! - Each line that a rank reads or writes takes [`HANDLING`]. Bandwidth and queueing are ignored.

use allfold::Topology;
use allfold_schedule::locate;
use allfold_shm::accesses::{Access, Kind};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const LINE: usize = 64;

/// In ns: about the 50 instructions that a further message takes.
const HANDLING: u64 = 5;

/// A number for each boundary that a line may cross: none beyond its L3, an L3's, and a socket's.
pub(crate) type ByBoundary = [u64; 3];

#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub(crate) topology: &'static str,
    /// One line between two cores, in ns.
    pub(crate) latency: ByBoundary,
}

/// A time in ns, and the transfers on the path that leads to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path {
    pub(crate) ns: u64,
    pub(crate) transfers: ByBoundary,
}

/// The outcome of one call, which all ranks start together.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// Each rank's path to its end.
    pub(crate) ends: Vec<Path>,
    pub(crate) transfers: ByBoundary,
    /// The messages whose readers are on several sockets.
    pub(crate) split_lines: usize,
}

impl Call {
    pub(crate) fn critical(&self) -> Path {
        *self.ends.iter().max().unwrap()
    }
}

#[derive(Default)]
struct Line {
    writer: Option<usize>,
    holders: BTreeSet<usize>,
    /// When the latest store is visible, or the latest claim complete.
    ready: Path,
    /// The ranks that wait for a store, and since when.
    pollers: BTreeMap<usize, u64>,
    readers: BTreeSet<usize>,
}

pub(crate) struct Caches {
    topology: Topology,
    latency: ByBoundary,
    lines: BTreeMap<usize, Line>,
    /// The stores of this call that have not been replayed, as offsets and values.
    pending: BTreeSet<(usize, u64)>,
    transfers: ByBoundary,
}

struct Core<'a> {
    rest: &'a [Access],
    now: Path,
    last_store: Path,
}

fn lines_of(access: &Access) -> std::ops::Range<usize> {
    access.offset / LINE..(access.offset + access.len).div_ceil(LINE)
}

impl Caches {
    pub(crate) fn new(Machine { topology, latency }: Machine) -> Self {
        let (topology, lines, pending) =
            (topology.parse().unwrap(), BTreeMap::new(), BTreeSet::new());
        Self { topology, latency, lines, pending, transfers: [0; 3] }
    }

    fn boundary(&self, a: usize, b: usize) -> usize {
        let [a, b] = [a, b].map(|core| locate(self.topology, core));
        usize::from(a[0] != b[0]) + usize::from(a[2] != b[2])
    }

    /// Counts a transfer across `boundary` that starts at `start`, and returns its end.
    fn transfer(&mut self, mut start: Path, boundary: usize) -> Path {
        self.transfers[boundary] += 1;
        start.transfers[boundary] += 1;
        Path { ns: start.ns + self.latency[boundary], ..start }
    }

    /// Replays one call, in which rank `x` runs on core `x` and makes `accesses[x]`.
    pub(crate) fn replay(&mut self, accesses: &[Vec<Access>]) -> Call {
        let stores = accesses.iter().flatten().filter(|access| access.kind == Kind::Store);
        self.pending = stores.map(|store| (store.offset, store.value)).collect();
        self.transfers = [0; 3];
        for line in self.lines.values_mut() {
            (line.ready, line.readers) = Default::default();
        }
        let start = |rest| Core { rest, now: Path::default(), last_store: Path::default() };
        let mut cores = Vec::from_iter(accesses.iter().map(Vec::as_slice).map(start));
        let mut runnable = BTreeSet::from_iter((0..cores.len()).map(|rank| (0, rank)));
        while let Some((_, rank)) = runnable.pop_first() {
            let core = &mut cores[rank];
            let Some(access) = core.rest.first() else { continue };
            if matches!(access.kind, Kind::Load | Kind::Read) {
                if self.load(rank, core) {
                    runnable.insert((core.now.ns, rank));
                }
                continue;
            }
            let woken = self.store(rank, core);
            runnable.extend(woken.into_iter().chain([rank]).map(|x| (cores[x].now.ns, x)));
        }
        assert!(cores.iter().all(|core| core.rest.is_empty()), "the replay is stuck");
        let socket = |&rank: &usize| locate(self.topology, rank)[0];
        let is_split =
            |line: &&Line| BTreeSet::from_iter(line.readers.iter().map(socket)).len() > 1;
        let split_lines = self.lines.values().filter(is_split).count();
        let ends = cores.iter().map(|core| core.now).collect();
        Call { ends, transfers: self.transfers, split_lines }
    }

    /// Replays the core's next store or claim. Returns the ranks that may now go on.
    fn store(&mut self, rank: usize, core: &mut Core<'_>) -> Vec<usize> {
        let access = core.rest.split_off_first().unwrap();
        self.pending.remove(&(access.offset, access.value));
        let mut woken = Vec::new();
        for number in lines_of(access) {
            let mut line = self.lines.remove(&number).unwrap_or_default();
            assert_eq!(*line.writer.get_or_insert(rank), rank, "a line has two writers");
            // A poll that is still on its way finds the new value.
            for (&poller, &since) in &line.pollers {
                let boundary = self.boundary(rank, poller);
                if since + self.latency[boundary] / 2 <= core.now.ns && line.holders.insert(poller)
                {
                    self.transfers[boundary] += 1;
                }
            }
            let others = line.holders.iter().filter(|&&holder| holder != rank);
            line.ready = match others.map(|&holder| self.boundary(rank, holder)).max() {
                Some(farthest) => self.transfer(core.now, farthest),
                None => line.ready.max(core.now),
            };
            line.holders = BTreeSet::from([rank]);
            if access.kind != Kind::Claim {
                core.last_store = core.last_store.max(line.ready);
                line.ready = core.last_store;
                woken.extend(std::mem::take(&mut line.pollers).into_keys());
                let goes_on = core.rest.first().is_some_and(|next| lines_of(next).start == number);
                core.now.ns += if goes_on { 0 } else { HANDLING };
            }
            self.lines.insert(number, line);
        }
        woken
    }

    /// Replays the core's next loads, unless one waits for a store that has not been replayed.
    fn load(&mut self, rank: usize, core: &mut Core<'_>) -> bool {
        let len =
            core.rest.iter().take_while(|x| matches!(x.kind, Kind::Load | Kind::Read)).count();
        let is_pending =
            |x: &&Access| x.kind == Kind::Load && self.pending.contains(&(x.offset, x.value));
        let awaited = Vec::from_iter(core.rest[..len].iter().filter(is_pending));
        for access in &awaited {
            self.lines.entry(access.offset / LINE).or_default().pollers.insert(rank, core.now.ns);
        }
        if !awaited.is_empty() {
            return false;
        }
        let (start, mut header) = (core.now, core.now);
        for access in core.rest.split_off(..len).unwrap() {
            for number in lines_of(access) {
                let mut line = self.lines.remove(&number).unwrap_or_default();
                if let Some(writer) = line.writer.filter(|_| !line.holders.contains(&rank)) {
                    let is_nearby = line.holders.iter().any(|&x| self.boundary(rank, x) == 0);
                    let issued = if access.kind == Kind::Read { header } else { start };
                    let issued = issued.max(line.ready);
                    // A neighbour's copy may still be on its way, so it saves a transfer but no time.
                    let arrival = self.transfer(issued, self.boundary(rank, writer));
                    if is_nearby {
                        self.transfers[self.boundary(rank, writer)] -= 1;
                        self.transfers[0] += 1;
                    }
                    header = if access.kind == Kind::Load { arrival } else { header };
                    core.now = core.now.max(arrival);
                    core.now.ns += HANDLING;
                    line.holders.insert(rank);
                    line.readers.insert(rank);
                }
                self.lines.insert(number, line);
            }
        }
        true
    }
}
