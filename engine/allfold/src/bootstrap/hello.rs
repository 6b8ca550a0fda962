//! The first allgather of a job: where the ranks run, and whether they can work together.

use super::crowding::{Cpus, Machine};
use super::location;
use crate::base::{Config, Error, ErrorKind, Result, Roster, mix};
use allfold_schedule::{Location, locate};
use allfold_transport::Exchange;
use allfold_transport::support::kernel_id;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The crate's version, and the digest of the source that `build.rs` makes.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_DIGEST"));

/// What a rank tells all others. It follows the version and a line end, which is all that ranks of
/// different versions can rely on.
#[derive(Serialize, Deserialize)]
struct Hello {
    /// The settings that must agree, or what is wrong with this rank's settings.
    settings: Result<String, String>,
    /// The same for all ranks on one kernel, whatever their containers call the host.
    machine: u64,
    host: String,
    cpus: Cpus,
    location: Location,
}

/// The CPUs that a job's ranks have.
pub(super) struct Hardware {
    /// Whether the ranks on this rank's machine outnumber their CPUs.
    pub(super) is_crowded_here: bool,
    pub(super) ranks_per_cpu_here: usize,
    /// This and the next field are what plans assume. They are the same on all ranks, and follow
    /// `ALLFOLD_TOPOLOGY` if that is set.
    pub(super) is_crowded_anywhere: bool,
    pub(super) locations: Vec<Location>,
}

/// Exchanges hellos among the ranks of `job`. Returns its roster with host names, and its hardware.
pub(super) fn exchange(
    job: &Roster,
    config: Result<&Config, &Error>,
    exchange: &mut dyn Exchange,
) -> Result<(Roster, Hardware)> {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let machine = kernel_id().unwrap_or_else(|_| host.clone()).bytes().map(u64::from).fold(0, mix);
    let settings = config.map(Config::shared_part).map_err(Error::to_string);
    let described = config.ok().and_then(|config| config.topology);
    let location = described.map_or_else(location::of_this_thread, |_| Location::default());
    let mine = Hello { settings, machine, host, cpus: Cpus::of_this_thread(), location };
    let mine =
        format!("{VERSION}\n{}", serde_json::to_string(&mine).expect("a hello is plain data"));
    let all =
        exchange.allgather(mine.as_bytes()).map_err(|error| job.connect_error(error.into()))?;

    // One hello at a time, and only what differs from earlier ones is kept.
    let (mut hosts, mut locations) = (Vec::with_capacity(all.len()), Vec::with_capacity(all.len()));
    let mut machines = FxHashMap::<u64, Machine>::default();
    let (mut seen, mut distinct) = (FxHashSet::default(), Vec::new());
    let mut names = FxHashMap::<String, Arc<str>>::default();
    for (rank, bytes) in all.into_iter().enumerate() {
        let hello = parse(job, rank, &bytes)?;
        let machine = machines.entry(hello.machine).or_default();
        locations.push(described.map_or(hello.location, |cores| locate(cores, machine.ranks)));
        machine.add(&hello.cpus);
        if !seen.contains(&hello.settings) {
            seen.insert(hello.settings.clone());
            distinct.push((rank, hello.settings));
        }
        let name = names.entry(hello.host).or_insert_with_key(|host| host.as_str().into());
        hosts.push(Some(Arc::clone(name)));
    }
    let roster = Roster::of_job(job.rank, hosts);
    check_settings(&roster, distinct)?;
    let (is_crowded_here, ranks_per_cpu_here) =
        machines.get(&machine).map_or((false, 1), |here| (here.is_crowded(), here.ranks_per_cpu()));
    let is_crowded_anywhere = machines.values().any(|machine| {
        described.map_or_else(|| machine.is_crowded(), |topology| machine.ranks > topology.cores())
    });
    Ok((roster, Hardware { is_crowded_here, ranks_per_cpu_here, is_crowded_anywhere, locations }))
}

/// Whether `hello` is from a rank of this version.
pub(super) fn has_our_version(hello: &[u8]) -> bool {
    hello.strip_prefix(VERSION.as_bytes()).is_some_and(|rest| rest.starts_with(b"\n"))
}

fn parse(job: &Roster, rank: usize, bytes: &[u8]) -> Result<Hello> {
    let text = String::from_utf8_lossy(bytes);
    let (version, hello) = text.split_once('\n').unwrap_or_default();
    serde_json::from_str(hello).ok().filter(|_| version == VERSION).ok_or_else(|| {
        let what = format!("runs allfold {version:?}, but rank {} runs {VERSION:?}", job.rank);
        job.fault(ErrorKind::Startup, rank, what)
    })
}

/// `distinct` has each of the ranks' settings once, with the first rank that has them, in the order of those ranks.
fn check_settings(roster: &Roster, distinct: Vec<(usize, Result<String, String>)>) -> Result<()> {
    let usable = |(rank, settings): (usize, Result<String, String>)| match settings {
        Ok(settings) => Ok((rank, settings)),
        Err(problem) => Err(roster.fault(
            ErrorKind::InvalidSetting,
            rank,
            format!("has a bad setting: {problem}"),
        )),
    };
    let distinct = distinct.into_iter().map(usable).collect::<Result<Vec<_>>>()?;
    let [first, odd, ..] = &distinct[..] else { return Ok(()) };
    let [a, b] = [odd, first].map(|(rank, its)| format!("{} has {its}", roster.name(*rank)));
    let message = format!("ranks must agree on their settings, but {a}, and {b}");
    Err(roster.blame(ErrorKind::InvalidSetting, &[odd.0, first.0], message))
}
