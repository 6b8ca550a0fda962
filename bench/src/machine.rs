//! Describes the hosts, CPUs and fabric devices of a job.

use crate::{Error, Result, hosts, job};
use allfold::Communicator;
use allfold::transport::support::CpuMask;
use allfold::transport::support::ranges;
use nix::unistd::gethostname;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, fs};

/// The most ranks, and the most devices, that get a line each in a header. More lines would push
/// the table off the screen. The JSON document has all of them.
const MOST_LINES: usize = 16;

/// Where a job runs. It prints as lines of a table's header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The transport between the ranks.
    pub transport: String,
    /// One entry for each rank, in rank order.
    pub ranks: Vec<RankInfo>,
    /// Why shared memory or the tuning file goes unused, if it does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Where one rank runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankInfo {
    /// The host's name.
    pub host: String,
    /// The processor's name.
    pub cpu_model: String,
    /// The CPUs that the rank may use. The list is empty if the kernel refused to tell.
    pub cpus: Vec<usize>,
    /// The instruction set of the rank's kernels.
    pub simd: String,
    /// The rank's provider and device, if the job uses a fabric.
    #[serde(default)]
    pub fabric: Option<Fabric>,
}

/// The provider and device through which a rank uses the fabric. It prints as part of a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fabric {
    /// libfabric's provider.
    pub provider: String,
    /// The device.
    pub device: String,
    /// The network interface.
    pub interface: String,
    /// libfabric's version, or empty for plain sockets.
    pub library: String,
    /// Why TCP is used although the host has an RDMA device, if that is so.
    #[serde(default)]
    pub warning: Option<String>,
}

impl Fabric {
    fn of(fabric: &allfold::Fabric) -> Self {
        let allfold::Fabric { provider, device, interface, version: library, .. } = fabric.clone();
        Self { provider, device, interface, library, warning: fabric.warning() }
    }
}

impl Machine {
    /// Collects every rank's description. All ranks call this together.
    pub fn gather(comm: &Communicator) -> Result<Self> {
        let host = gethostname().map_err(|e| Error::System("read the host's name", e.into()))?;
        let mine = RankInfo {
            host: hosts::printable(&host.to_string_lossy()),
            cpu_model: cpu_model(),
            cpus: allowed_cpus().unwrap_or_default(),
            simd: comm.simd().to_string(),
            fabric: comm.fabric().map(Fabric::of),
        };
        let (ranks, warnings) = (job::gather(comm, &mine)?, comm.warnings().to_vec());
        Ok(Self { transport: comm.transport().to_owned(), ranks, warnings })
    }

    /// How many ranks are on the host of `rank`, itself included.
    pub fn ranks_on_host_of(&self, rank: usize) -> usize {
        self.ranks.iter().filter(|info| info.host == self.ranks[rank].host).count()
    }

    /// Whether any rank uses a fabric.
    pub fn has_fabric(&self) -> bool {
        self.ranks.iter().any(|info| info.fabric.is_some())
    }

    /// The ranks of each host. The hosts are ordered by their lowest rank.
    pub(crate) fn ranks_by_host(&self) -> Vec<Vec<usize>> {
        let mut hosts = Vec::from_iter(self.ranks_by(|info| &info.host).into_values());
        hosts.sort_unstable();
        hosts
    }

    /// Names a rank with its host, such as `rank 3 (node2)`.
    pub(crate) fn name(&self, rank: usize) -> String {
        format!("rank {rank} ({})", self.ranks[rank].host)
    }

    /// Lines that list the hosts, each provider and device with the hosts that use it, the hosts
    /// that leave an RDMA device unused, and those that have more ranks than CPUs.
    pub fn summary(&self) -> Vec<String> {
        let hosts = |ranks: &[usize]| hosts::list(ranks.iter().map(|&x| &*self.ranks[x].host));
        let by_host = self.ranks_by_host();
        let plural = if by_host.len() == 1 { "" } else { "s" };
        let mut lines =
            vec![format!("{} host{plural}: {}", by_host.len(), hosts(&by_host.concat()))];
        let fabrics = self.ranks_by(|info| &info.fabric);
        for (fabric, ranks) in fabrics.iter().take(MOST_LINES) {
            let fabric = fabric.as_ref().map(Fabric::to_string);
            let fabric = fabric.as_deref().unwrap_or("no provider or device: no fabric is used");
            lines.push(match fabrics.len() {
                1 => fabric.to_owned(),
                _ => format!("{fabric}: {} of the ranks, on {}", ranks.len(), hosts(ranks)),
            });
        }
        if fabrics.len() > MOST_LINES {
            lines.push(format!("and {} more devices", fabrics.len() - MOST_LINES));
        }
        let warnings = self.ranks_by(|info| info.fabric.as_ref().map_or(&None, |it| &it.warning));
        let warnings = warnings.iter().filter_map(|(warning, ranks)| {
            Some(format!("WARNING: on {}, {}", hosts(ranks), warning.as_ref()?))
        });
        lines.extend(warnings.take(MOST_LINES));
        lines.extend(self.warnings.iter().map(|warning| format!("WARNING: {warning}")));
        let crowded = by_host.iter().filter(|ranks| self.outnumber_cpus(ranks));
        let crowded = Vec::from_iter(crowded.map(|ranks| ranks[0]));
        if !crowded.is_empty() {
            lines.push(format!(
                "times include waits for a CPU: ranks outnumber them on {}",
                hosts(&crowded)
            ));
        }
        lines
    }

    /// Whether every host has more ranks than CPUs.
    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.ranks_by_host().iter().all(|ranks| self.outnumber_cpus(ranks))
    }

    /// Whether `ranks`, which share a host, are known to have fewer CPUs than one each.
    fn outnumber_cpus(&self, ranks: &[usize]) -> bool {
        let cpus = BTreeSet::from_iter(ranks.iter().flat_map(|&x| &self.ranks[x].cpus));
        (1..ranks.len()).contains(&cpus.len())
    }

    fn ranks_by<K: Ord>(&self, field: fn(&RankInfo) -> &K) -> BTreeMap<&K, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (rank, info) in self.ranks.iter().enumerate() {
            groups.entry(field(info)).or_default().push(rank);
        }
        groups
    }

    fn distinct(&self, field: fn(&RankInfo) -> &String) -> String {
        Vec::from_iter(self.ranks_by(field).into_keys().map(String::as_str)).join(", ")
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (models, simd) = (self.distinct(|at| &at.cpu_model), self.distinct(|at| &at.simd));
        write!(f, "# {models}; transport {}; instruction set {simd}", self.transport)?;
        self.summary().iter().try_for_each(|line| write!(f, "\n# {line}"))?;
        if self.ranks.len() > MOST_LINES {
            return Ok(());
        }
        let has_several = self.ranks_by(|info| &info.fabric).len() > 1;
        for (rank, info) in self.ranks.iter().enumerate() {
            write!(f, "\n# rank {rank} on {}, CPUs {}", info.host, cpu_list(&info.cpus))?;
            if let Some(fabric) = info.fabric.as_ref().filter(|_| has_several) {
                write!(f, ", device {}", fabric.device)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { provider, device, interface, library, .. } = self;
        write!(f, "provider {provider}, device {device}, interface {interface}, ")?;
        match &**library {
            "" => f.write_str("plain sockets"),
            _ => write!(f, "libfabric {library}"),
        }
    }
}

/// The processor's name, or its architecture where the kernel gives none, as on most Arm machines.
pub fn cpu_model() -> String {
    field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

/// The CPUs that this process may run on, in rising order.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let mask = CpuMask::of_this_thread()
        .map_err(|errno| Error::System("read the allowed CPUs", errno.into()))?;
    Ok(mask.cpus())
}

/// Rising CPU numbers as `taskset -c` takes them, such as `0-3,8`; or `unknown` if there are none.
pub fn cpu_list(cpus: &[usize]) -> String {
    if cpus.is_empty() { "unknown".to_owned() } else { ranges(cpus, 0).join(",") }
}

/// Refuses vectors that would not fit in this machine's memory. `flag` sets their size.
pub fn check_memory(ranks: usize, bytes_for_each: u128, flag: &str) -> Result<()> {
    let needed = bytes_for_each * ranks as u128;
    match available_memory() {
        Some(available) if needed > available.into() => Err(Error::Refused(format!(
            "the vectors of {ranks} ranks need {} MiB of memory, but {} MiB is available: \
             lower {flag}",
            needed.div_ceil(1 << 20),
            available >> 20
        ))),
        _ => Ok(()),
    }
}

/// The bytes that can be allocated without swapping or exceeding a container's limit, if known.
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

    impl Machine {
        /// Makes a rank for each word. A word is a host, such as `a`, or a host and a device
        /// number, such as `a/1`.
        pub(crate) fn example(words: &str) -> Self {
            let info = |(rank, word): (usize, &str)| {
                let (host, device) = word.split_once('/').unwrap_or((word, "0"));
                let [host, cpu_model, simd, provider, interface, library] =
                    [host, "Z80", "baseline", "verbs", "ib0", "1.17"].map(String::from);
                let fabric = Fabric {
                    provider,
                    device: format!("mlx{device}"),
                    interface,
                    library,
                    warning: None,
                };
                RankInfo { host, cpu_model, cpus: vec![rank], simd, fabric: Some(fabric) }
            };
            let ranks = words.split_whitespace().enumerate().map(info).collect();
            Self { transport: "shm+ofi".to_owned(), ranks, warnings: Vec::new() }
        }
    }

    #[test]
    fn many_hosts_take_few_lines_and_an_odd_device_stands_out() {
        let info = |rank| format!("n{:03}/{} ", rank / 4, u8::from(rank == 29));
        let machine = Machine::example(&String::from_iter((0..512).map(info)));
        let expected = "\
# Z80; transport shm+ofi; instruction set baseline
# 128 hosts: n[000-127]
# provider verbs, device mlx0, interface ib0, libfabric 1.17: 511 of the ranks, on n[000-127]
# provider verbs, device mlx1, interface ib0, libfabric 1.17: 1 of the ranks, on n007";
        assert_eq!(machine.to_string(), expected);
        assert_eq!(machine.ranks_on_host_of(29), 4);
    }

    #[test]
    fn a_host_with_more_ranks_than_cpus_is_named() {
        let mut machine = Machine::example("a a b b");
        machine.ranks[3].cpus = vec![2];
        assert!(machine.to_string().contains("ranks outnumber them on b\n"), "{machine}");
    }

    #[test]
    fn the_hosts_that_fall_back_to_tcp_are_named() {
        let mut machine = Machine::example("n1 n2 n3");
        assert!(!machine.to_string().contains("WARNING"), "{machine}");
        for info in &mut machine.ranks[1..] {
            info.fabric.as_mut().unwrap().warning = Some("tcp is used".to_owned());
        }
        assert!(machine.to_string().contains("\n# WARNING: on n[2-3], tcp is used\n"), "{machine}");
    }

    #[test]
    fn neighbouring_cpus_become_a_range() {
        assert_eq!(cpu_list(&[0, 1, 2, 3, 8, 10, 11]), "0-3,8,10-11");
    }
}
