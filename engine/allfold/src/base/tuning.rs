//! Tuning files: a machine's measured costs, and the jobs that they apply to.

use super::error::{Error, ErrorKind, Result};
use super::limits::MAX_RANKS;
use allfold_schedule::cost::{ByTier, Costs, Picos, Platform};
use serde::Deserialize;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};
use toml::de::DeTable;

/// The latest format. Version 2 adds `node_costs` and `job.oversubscribed` to version 1.
const VERSION: i64 = 2;

/// A real file has a few hundred bytes.
const MOST_BYTES: u64 = 64 << 10;

/// No cost of a working machine comes near a second.
const MOST_NANOS: f64 = 1e9;

/// What `allfold tune` has measured: the costs by which algorithms are chosen. With the
/// [fixed order](crate::Order::Fixed) they change a call's speed, and never its result. They serve jobs of
/// any size that use the shared memory or the network that they were measured on.
///
/// It prints as the text of a tuning file, and parses from it.
///
/// ```
/// let text = r#"
///     version = 1
///     costs = { latency_ns = 200, message_ns = 20, transfer_ns_per_byte = 0.1, operator_ns_per_byte = 0.02 }
///     job = { ranks = 4, transport = "shm" }
/// "#;
/// let mut config = allfold::Config::default();
/// config.tuning = Some(text.parse()?);
/// # Ok::<(), allfold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    ranks: usize,
    transport: String,
    /// The costs of the transport. With two tiers, the costs between nodes.
    costs: Costs,
    /// With two tiers, the costs inside a node.
    node_costs: Option<Costs>,
    /// Whether the measured ranks outnumbered their CPUs. `None` if the file does not say.
    was_crowded: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: i64,
    costs: CostsInFile,
    node_costs: Option<CostsInFile>,
    job: Job,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CostsInFile {
    latency_ns: f64,
    message_ns: f64,
    transfer_ns_per_byte: f64,
    operator_ns_per_byte: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    ranks: usize,
    oversubscribed: Option<bool>,
    transport: String,
}

impl CostsInFile {
    fn checked(&self) -> Result<Costs, String> {
        let picos = |name: &str, nanos: f64| match nanos {
            0.0..=MOST_NANOS => Ok((nanos * 1e3).round() as Picos),
            _ => Err(format!("{name} is {nanos}, not from 0 to {MOST_NANOS}")),
        };
        Ok(Costs {
            latency: picos("latency_ns", self.latency_ns)?,
            message: picos("message_ns", self.message_ns)?,
            transfer: picos("transfer_ns_per_byte", self.transfer_ns_per_byte)?,
            operator: picos("operator_ns_per_byte", self.operator_ns_per_byte)?,
        })
    }
}

impl Tuning {
    /// Reads a tuning file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path).map_err(|problem| invalid(format_args!("{}: {problem}", path.display())))
    }

    /// The number of ranks that the costs were measured with.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The name of the transport that the costs were measured on.
    pub fn transport(&self) -> &str {
        &self.transport
    }

    /// The `costs` that `allfold tune` has measured on `platform`. Not part of the stable API.
    #[doc(hidden)]
    pub fn new(transport: &str, platform: &Platform, costs: ByTier<Costs>) -> Self {
        let used = platform.used_tiers();
        Self {
            ranks: platform.locations.len(),
            transport: transport.to_owned(),
            costs: if used.network { costs.network } else { costs.node },
            node_costs: (used.network && used.node).then_some(costs.node),
            was_crowded: Some(platform.is_crowded),
        }
    }

    /// Refuses a job that uses another network, or none of the measured links. Not part of the stable API.
    #[doc(hidden)]
    pub fn check_job(&self, ranks: usize, transport: &str) -> Result<()> {
        let fits = match (network_of(&self.transport), network_of(transport)) {
            // A file for `ofi` may have been measured on libfabric's tcp, between hosts for which `auto` takes ours.
            (Some(measured), Some(used)) => measured == used || (measured, used) == ("ofi", "tcp"),
            (None, _) => transport.split('+').next() == Some("shm"),
            (Some(_), None) => self.node_costs.is_some(),
        };
        // A lone rank uses no link.
        if fits || ranks == 1 {
            return Ok(());
        }
        Err(invalid(format_args!(
            "the tuning file was made over {}, and has no costs for this job's transport, {transport}; \
             make one with `allfold tune`, or unset ALLFOLD_TUNING",
            self.transport
        )))
    }

    /// A warning for a job that keeps the built-in costs. Not part of the stable API.
    #[doc(hidden)]
    pub fn why_unused(&self, ranks: usize, is_crowded: bool) -> Option<String> {
        Some(format!("the built-in costs are used, since {}", self.misfit(ranks, is_crowded)?))
    }

    /// Why a job of `ranks` keeps the built-in costs, if it does. Times that include waits for a CPU depend on the
    /// number of ranks, and say nothing about ranks that have a CPU each.
    pub(crate) fn misfit(&self, ranks: usize, is_crowded: bool) -> Option<String> {
        let difference = match (self.was_crowded?, is_crowded) {
            (false, true) => "with a CPU for each rank, but this job has more ranks than CPUs",
            (true, false) => "with more ranks than CPUs, but this job has a CPU for each rank",
            (true, true) if ranks != self.ranks => &format!(
                "with more ranks than CPUs, and so serves only jobs of {} ranks",
                self.ranks
            ),
            _ => return None,
        };
        Some(format!("the tuning file was made {difference}"))
    }

    /// The costs that apply to a communicator on `platform`, in a job of `ranks`. Not part of the stable API.
    #[doc(hidden)]
    pub fn costs_on(&self, platform: &Platform, ranks: usize) -> ByTier<Option<Costs>> {
        if self.misfit(ranks, platform.is_crowded).is_some() {
            return ByTier::default();
        }
        let costs = Some(self.costs);
        match network_of(&self.transport) {
            None => ByTier { node: costs, network: None },
            Some("tcp" | "ofi") => ByTier { node: self.node_costs, network: costs },
            // A transport from outside may have shared slots.
            Some(_) if !platform.used_tiers().network => {
                ByTier { node: self.node_costs.or(costs), network: None }
            }
            Some(_) => ByTier { node: self.node_costs, network: costs },
        }
    }

    /// One line that is equal if the tunings are.
    pub(crate) fn summary(&self) -> String {
        let picos = |Costs { latency, message, transfer, operator }| {
            format!("{latency}/{message}/{transfer}/{operator} ps")
        };
        let inside = self.node_costs.map_or(String::new(), |it| format!(" and {}", picos(it)));
        let cpus = match self.was_crowded {
            Some(true) => " on fewer CPUs",
            Some(false) => " with a CPU each",
            None => "",
        };
        format!("{}{inside} for {}{cpus} over {}", picos(self.costs), self.ranks, self.transport)
    }

    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |error| format!("cannot read the tuning file: {error}");
        // Opening a pipe would wait for its writer.
        match fs::metadata(path).map_err(unreadable)? {
            found if !found.is_file() => Err("a tuning file must be a regular file".to_owned()),
            found if found.len() > MOST_BYTES => {
                Err(format!("this is no tuning file: it has more than {MOST_BYTES} bytes"))
            }
            _ => Self::parse(&String::from_utf8_lossy(&fs::read(path).map_err(unreadable)?)),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let damaged = |problem: &dyn fmt::Display| {
            format!("the tuning file is damaged: {problem}; make a new one with `allfold tune`")
        };
        let misread = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = 1 + before.matches('\n').count();
            damaged(&format_args!("line {line}: {}", error.message().trim_end()))
        };
        // The version comes first, since a later format may have other fields.
        let table = DeTable::parse(text).map_err(misread)?;
        let version = table.get_ref().get("version").and_then(|value| value.get_ref().as_integer());
        match version.and_then(|number| i64::from_str_radix(number.as_str(), number.radix()).ok()) {
            Some(1..=VERSION) => {}
            Some(later) if later > VERSION => {
                return Err(format!(
                    "the tuning file has version {later}, but this allfold reads up to {VERSION}; \
                     upgrade it, or make a new file with `allfold tune`"
                ));
            }
            _ => return Err(damaged(&format_args!("it has no `version` from 1 to {VERSION}"))),
        }

        let File { version, costs, node_costs, job } = toml::from_str(text).map_err(misread)?;
        let checked = |costs: CostsInFile| costs.checked().map_err(|problem| damaged(&problem));
        let (costs, node_costs) = (checked(costs)?, node_costs.map(checked).transpose()?);
        if !(1..=MAX_RANKS).contains(&job.ranks) {
            return Err(damaged(&format_args!(
                "ranks is {}, not from 1 to {MAX_RANKS}",
                job.ranks
            )));
        }
        let transport = job.transport.trim().to_lowercase();
        if node_costs.is_some() && !transport.starts_with("shm+") {
            return Err(damaged(&format_args!(
                "node_costs is for two tiers, such as shm+tcp, but the transport is {transport}"
            )));
        }
        let tuning = Self {
            ranks: job.ranks,
            transport,
            costs,
            node_costs,
            was_crowded: job.oversubscribed,
        };
        if version < tuning.version() {
            return Err(damaged(&"node_costs and oversubscribed need `version = 2`"));
        }
        Ok(tuning)
    }

    /// The earliest format that can hold this tuning.
    fn version(&self) -> i64 {
        if self.node_costs.is_none() && self.was_crowded.is_none() { 1 } else { 2 }
    }
}

/// The name of the network in a transport's name. `None` for shared memory alone.
fn network_of(transport: &str) -> Option<&str> {
    (transport != "shm").then(|| transport.strip_prefix("shm+").unwrap_or(transport))
}

fn invalid(problem: impl fmt::Display) -> Error {
    Error::local(ErrorKind::InvalidSetting, problem)
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(invalid)
    }
}

/// The text ends with a quoted value, so that no file that was cut short can be read.
impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# An allfold tuning file. Point ALLFOLD_TUNING at it.")?;
        writeln!(f, "version = {}", self.version())?;
        for (table, costs) in [("costs", Some(self.costs)), ("node_costs", self.node_costs)] {
            let Some(Costs { latency, message, transfer, operator }) = costs else { continue };
            writeln!(f, "\n[{table}]")?;
            for (name, picos) in [
                ("latency_ns", latency),
                ("message_ns", message),
                ("transfer_ns_per_byte", transfer),
                ("operator_ns_per_byte", operator),
            ] {
                writeln!(f, "{name} = {}.{:03}", picos / 1000, picos % 1000)?;
            }
        }
        writeln!(f, "\n[job]\nranks = {}", self.ranks)?;
        if let Some(was_crowded) = self.was_crowded {
            writeln!(f, "oversubscribed = {was_crowded}")?;
        }
        writeln!(f, "transport = {}", toml::Value::from(self.transport.as_str()))
    }
}
