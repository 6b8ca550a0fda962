//! Tuning files: a machine's costs, for one shape of job.

use super::error::{Error, ErrorKind, Result};
use super::limits::MAX_RANKS;
use allfold_schedule::cost::{Costs, Picos};
use serde::Deserialize;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

/// The format that is written. Every earlier format can be read.
const VERSION: i64 = 1;

/// A real file has a few hundred bytes.
const MOST_BYTES: u64 = 64 << 10;

/// No cost of a working machine comes near a second.
const MOST_NANOS: f64 = 1e9;

/// What `allfold tune` has measured: the costs by which algorithms are chosen. With the
/// [fixed order](crate::Order::Fixed) they change a call's speed, and never its result. In a job with
/// several ranks on each of several nodes, they are the costs between the nodes.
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
    pub(crate) costs: Costs,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    costs: CostsInFile,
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
    transport: String,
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

    /// For `allfold tune`. Not part of the stable API.
    #[doc(hidden)]
    pub fn new(ranks: usize, transport: &str, costs: Costs) -> Self {
        Self { ranks, transport: transport.to_owned(), costs }
    }

    /// The costs, if they were measured on a job of this shape. Not part of the stable API.
    #[doc(hidden)]
    pub fn costs_for(&self, ranks: usize, transport: &str) -> Result<Costs> {
        // A file for `ofi` may have been measured on libfabric's tcp, between hosts for which `auto` now takes ours.
        let fits = self.transport == transport || self.transport == transport.replace("tcp", "ofi");
        if self.ranks == ranks && fits {
            return Ok(self.costs);
        }
        Err(invalid(format_args!(
            "the tuning file was made for {} ranks over {}, but this job has {ranks} over \
             {transport}; make one with `allfold tune -n {ranks}`, or unset ALLFOLD_TUNING",
            self.ranks, self.transport
        )))
    }

    /// The costs, if they apply to a communicator of the job. Costs measured on a fabric do not apply
    /// within one node, and costs measured on shared memory do not apply across nodes.
    pub(crate) fn costs_on(&self, is_one_node: bool) -> Option<Costs> {
        let others: &[_] =
            if is_one_node { &["ofi", "shm+ofi", "tcp", "shm+tcp"] } else { &["shm"] };
        (!others.contains(&self.transport.as_str())).then_some(self.costs)
    }

    /// One line that is equal if the tunings are.
    pub(crate) fn summary(&self) -> String {
        let Costs { latency, message, transfer, operator } = self.costs;
        format!(
            "{latency}/{message}/{transfer}/{operator} ps for {} over {}",
            self.ranks, self.transport
        )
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
        let table: toml::Table = toml::from_str(text).map_err(misread)?;
        match table.get("version").and_then(toml::Value::as_integer) {
            Some(VERSION) => {}
            Some(later) if later > VERSION => {
                return Err(format!(
                    "the tuning file has version {later}, but this allfold reads up to {VERSION}; \
                     upgrade it, or make a new file with `allfold tune`"
                ));
            }
            _ => return Err(damaged(&format_args!("it has no `version = {VERSION}`"))),
        }

        let File { costs, job, .. } = toml::from_str(text).map_err(misread)?;
        let picos = |name: &str, nanos: f64| match nanos {
            0.0..=MOST_NANOS => Ok((nanos * 1e3).round() as Picos),
            _ => Err(damaged(&format_args!("{name} is {nanos}, not from 0 to {MOST_NANOS}"))),
        };
        let costs = Costs {
            latency: picos("latency_ns", costs.latency_ns)?,
            message: picos("message_ns", costs.message_ns)?,
            transfer: picos("transfer_ns_per_byte", costs.transfer_ns_per_byte)?,
            operator: picos("operator_ns_per_byte", costs.operator_ns_per_byte)?,
        };
        if !(1..=MAX_RANKS).contains(&job.ranks) {
            return Err(damaged(&format_args!(
                "ranks is {}, not from 1 to {MAX_RANKS}",
                job.ranks
            )));
        }
        Ok(Self::new(job.ranks, &job.transport.trim().to_lowercase(), costs))
    }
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
        let Costs { latency, message, transfer, operator } = self.costs;
        writeln!(f, "# An allfold tuning file. Point ALLFOLD_TUNING at it.")?;
        writeln!(f, "version = {VERSION}\n\n[costs]")?;
        for (name, picos) in [
            ("latency_ns", latency),
            ("message_ns", message),
            ("transfer_ns_per_byte", transfer),
            ("operator_ns_per_byte", operator),
        ] {
            writeln!(f, "{name} = {}.{:03}", picos / 1000, picos % 1000)?;
        }
        let transport = toml::Value::from(self.transport.as_str());
        writeln!(f, "\n[job]\nranks = {}\ntransport = {transport}", self.ranks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fabric_s_costs_are_not_taken_for_shared_memory() {
        let applies = |transport, is_one_node| {
            Tuning::new(6, transport, Costs::FABRIC).costs_on(is_one_node).is_some()
        };
        assert!(applies("shm", true) && applies("shm+ofi", false) && !applies("shm+ofi", true));
        assert!(applies("tcp", false) && !applies("tcp", true));
    }

    #[test]
    fn a_file_for_ofi_serves_the_hosts_that_now_take_plain_tcp() {
        let fits = |made, used| Tuning::new(6, made, Costs::SOCKETS).costs_for(6, used).is_ok();
        assert!(fits("ofi", "tcp") && fits("shm+ofi", "shm+tcp") && fits("tcp", "tcp"));
        assert!(!fits("tcp", "ofi") && !fits("shm", "tcp"));
    }
}
