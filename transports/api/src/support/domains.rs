//! Which CPUs share a socket, a NUMA node, a last-level cache and a core, as sysfs shows it.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

/// The CPUs that share one part of the machine with a given CPU. Empty if sysfs does not say, as in
/// some containers.
#[derive(Clone, Debug, Default)]
pub struct Domain(Vec<RangeInclusive<usize>>);

impl Domain {
    /// The socket, the NUMA node, the last-level cache and the core of `cpu`.
    pub fn all_of(cpu: usize) -> [Self; 4] {
        Self::all_in(&Path::new("/sys/devices/system/cpu").join(format!("cpu{cpu}")))
    }

    fn all_in(cpu: &Path) -> [Self; 4] {
        let node = numbered(cpu, "node").next();
        let cache = numbered(&cpu.join("cache"), "index").max();
        let lists = [
            Some("topology/core_siblings_list".to_owned()),
            node.map(|node| format!("node{node}/cpulist")),
            cache.map(|index| format!("cache/index{index}/shared_cpu_list")),
            Some("topology/thread_siblings_list".to_owned()),
        ];
        let read = |list: String| Self::parse(&fs::read_to_string(cpu.join(list)).ok()?);
        lists.map(|list| list.and_then(read).unwrap_or_default())
    }

    /// Reads a list such as `4-7,68-71`.
    pub fn parse(list: &str) -> Option<Self> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        list.trim().split(',').map(range).collect::<Option<_>>().map(Self)
    }

    /// The lowest CPU, which identifies the domain. The kernel's own numbers repeat across sockets.
    pub fn first(&self) -> Option<usize> {
        self.0.first().map(|range| *range.start())
    }

    /// Whether all of `cpus` are in the domain.
    pub fn holds(&self, cpus: &[usize]) -> bool {
        cpus.iter().all(|cpu| self.0.iter().any(|range| range.contains(cpu)))
    }
}

/// Every N for which `directory` has an entry `<prefix>N`.
fn numbered(directory: &Path, prefix: &str) -> impl Iterator<Item = usize> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(move |entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sysfs_and_does_without_it() {
        let cpu = tempfile::tempdir().unwrap();
        assert_eq!(Domain::all_in(cpu.path()).map(|domain| domain.first()), [None; 4]);
        for (file, text) in [
            ("topology/core_siblings_list", "0-31,64-95\n"),
            ("topology/thread_siblings_list", "30,94\n"),
            ("cache/index0/shared_cpu_list", "30,94\n"),
            ("cache/index3/shared_cpu_list", "24-31,88-95\n"),
            ("node1/cpulist", "16-31,80-95\n"),
        ] {
            let file = cpu.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let domains = Domain::all_in(cpu.path());
        assert_eq!(domains.each_ref().map(Domain::first), [0, 16, 24, 30].map(Some));
        let holding = |cpus: &[usize]| domains.iter().filter(|domain| domain.holds(cpus)).count();
        assert_eq!(
            [[30, 94], [30, 88], [30, 87], [30, 0], [30, 32]].map(|x| holding(&x)),
            [4, 3, 2, 1, 0]
        );
    }
}
