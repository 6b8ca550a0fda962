//! What the ranks run on.

use crate::{Error, Result, job};
use allfold::Communicator;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, gethostname};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::{fmt, fs};

/// Where a job runs. It prints as lines of a table's header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The transport between the ranks.
    pub transport: String,
    /// One entry for each rank, in rank order.
    pub ranks: Vec<Place>,
}

/// Where one rank runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The host's name.
    pub host: String,
    /// The processor's name.
    pub cpu_model: String,
    /// The CPUs that the rank may use.
    pub cpus: Vec<usize>,
    /// The instruction set of its kernels.
    pub simd: String,
}

impl Machine {
    /// All ranks call this together.
    pub(crate) fn gather(comm: &Communicator) -> Result<Self> {
        let host = gethostname().map_err(|e| Error::System("read the host's name", e.into()))?;
        let mine = Place {
            host: host.to_string_lossy().into_owned(),
            cpu_model: cpu_model(),
            cpus: allowed_cpus()?,
            simd: comm.simd().to_string(),
        };
        let garbled = |error: serde_json::Error| Error::System("describe the ranks", error.into());
        let all = job::gather_bytes(comm, &serde_json::to_vec(&mine).map_err(garbled)?)?;
        let ranks = all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled));
        Ok(Self { transport: comm.transport().to_owned(), ranks: ranks.collect::<Result<_>>()? })
    }

    fn distinct(&self, field: fn(&Place) -> &str) -> String {
        Vec::from_iter(self.ranks.iter().map(field).collect::<BTreeSet<_>>()).join(", ")
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (models, simd) = (self.distinct(|at| &at.cpu_model), self.distinct(|at| &at.simd));
        write!(f, "# {models}; transport {}; instruction set {simd}", self.transport)?;
        for (rank, place) in self.ranks.iter().enumerate() {
            write!(f, "\n# rank {rank} on {}, CPUs {}", place.host, cpu_list(&place.cpus))?;
        }
        Ok(())
    }
}

/// The processor's name, or its architecture where the kernel gives none, as on most Arm machines.
pub fn cpu_model() -> String {
    field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

/// The CPUs that this process may run on, in rising order.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(Pid::from_raw(0))
        .map_err(|errno| Error::System("read the allowed CPUs", errno.into()))?;
    Ok((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect())
}

/// Rising CPU numbers as `taskset -c` takes them, such as `0-3,8`.
pub fn cpu_list(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

/// Refuses vectors that would not fit in this machine's memory.
pub fn check_memory(ranks: usize, bytes_for_each: u128) -> Result<()> {
    let needed = bytes_for_each * ranks as u128;
    match available_memory() {
        Some(available) if needed > available.into() => Err(Error::Refused(format!(
            "the vectors of {ranks} ranks need {} MiB of memory, but {} MiB is available: \
             lower --maxbytes",
            needed.div_ceil(1 << 20),
            available >> 20
        ))),
        _ => Ok(()),
    }
}

/// The bytes that can be had without swapping or passing a container's limit, if the system says.
fn available_memory() -> Option<u64> {
    let free = field("/proc/meminfo", "MemAvailable")
        .and_then(|text| crate::sweep::parse_size(&text).ok());
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits =
        limits.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.chain(free).min().map(|bytes: usize| bytes as u64)
}

/// The value in the first `name: value` line of a file.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_cpus_are_joined() {
        assert_eq!(cpu_list(&[0, 1, 2, 3, 8, 10, 11]), "0-3,8,10-11");
    }
}
