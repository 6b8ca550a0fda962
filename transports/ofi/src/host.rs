//! This host's RDMA adapters, and how far each is from this rank, as sysfs shows them.
//!
//! libfabric's own description is not enough: verbs gives no PCI address, and a speed of 0 for links
//! that are newer than the library.

use allfold_transport::support::{CpuMask, Domain};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// One RDMA device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Adapter {
    /// Such as `mlx5_0`.
    pub(crate) name: String,
    /// The kernel's driver for its PCI device, such as `efa`. Empty for a software device.
    pub(crate) driver: String,
    pub(crate) is_active: bool,
    /// Of its fastest active port, or 0 if sysfs does not say.
    pub(crate) bits_per_second: u64,
    pub(crate) numa_node: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Host {
    /// In the order of their names.
    pub(crate) adapters: Vec<Adapter>,
    /// From this rank's NUMA node to each node. Empty if the rank may run on several nodes.
    pub(crate) distances: BTreeMap<usize, u32>,
}

impl Host {
    /// As the calling thread sees it.
    pub(crate) fn read() -> Self {
        Self::read_from(Path::new("/sys"), &CpuMask::of_this_thread().unwrap_or_default().cpus())
    }

    fn read_from(sys: &Path, cpus: &[usize]) -> Self {
        let verbs = entries(&sys.join("class/infiniband")).into_iter().map(|folder| {
            let ports = entries(&folder.join("ports")).into_iter();
            let active = ports.filter(|port| text(&port.join("state")).ends_with(": ACTIVE"));
            let fastest = active.map(|port| rate(&text(&port.join("rate")))).max();
            let bits_per_second = fastest.unwrap_or(0);
            Adapter { is_active: fastest.is_some(), bits_per_second, ..adapter(&folder) }
        });
        // Slingshot's adapters are no verbs devices. Their provider reports each link's state and speed.
        let slingshot = entries(&sys.join("class/cxi")).into_iter();
        let slingshot = slingshot.map(|folder| Adapter { is_active: true, ..adapter(&folder) });
        let distances = distances(&sys.join("devices/system/node"), cpus);
        Self { adapters: slingshot.chain(verbs).collect(), distances }
    }

    pub(crate) fn adapter(&self, name: &str) -> Option<&Adapter> {
        self.adapters.iter().find(|adapter| adapter.name == name)
    }

    /// An adapter whose place is not known counts as the furthest.
    pub(crate) fn distance_to(&self, adapter: &Adapter) -> u32 {
        adapter.numa_node.and_then(|node| self.distances.get(&node).copied()).unwrap_or(u32::MAX)
    }
}

fn adapter(folder: &Path) -> Adapter {
    Adapter {
        name: last_part(folder),
        driver: last_part(&fs::read_link(folder.join("device/driver")).unwrap_or_default()),
        // The file has -1 if the firmware does not say.
        numa_node: text(&folder.join("device/numa_node")).parse().ok(),
        ..Adapter::default()
    }
}

/// Reads a rate such as `2.5 Gb/sec (1X SDR)`.
fn rate(text: &str) -> u64 {
    let gigabits = text.split_once(" Gb/sec").and_then(|(number, _)| number.parse::<f64>().ok());
    (gigabits.unwrap_or(0.0) * 1e9) as u64
}

/// A node's file `distance` has an entry for each node that exists, and their numbers may have gaps.
fn distances(folder: &Path, cpus: &[usize]) -> BTreeMap<usize, u32> {
    let numbered =
        |node: PathBuf| Some((last_part(&node).strip_prefix("node")?.parse().ok()?, node));
    let nodes: BTreeMap<usize, _> = entries(folder).into_iter().filter_map(numbered).collect();
    let is_home = |node: &&PathBuf| {
        Domain::parse(&text(&node.join("cpulist"))).is_some_and(|domain| domain.holds(cpus))
    };
    let row = nodes.values().find(is_home).map(|node| text(&node.join("distance")));
    let row = row.iter().flat_map(|row| row.split(' ')).map_while(|entry| entry.parse().ok());
    nodes.into_keys().zip(row).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut all = Vec::from_iter(all.map(|entry| entry.path()));
    all.sort();
    all
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Empty if the file cannot be read.
fn text(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sysfs_and_does_without_it() {
        let sys = tempfile::tempdir().unwrap();
        assert_eq!(Host::read_from(sys.path(), &[0]), Host::default());
        for (file, text) in [
            ("class/cxi/cxi0/device/numa_node", "0"),
            ("class/infiniband/irdma0/ports/1/state", "1: DOWN"),
            ("class/infiniband/irdma0/ports/1/rate", "100 Gb/sec (4X EDR)"),
            ("class/infiniband/irdma0/device/numa_node", "-1"),
            ("class/infiniband/mlx4_0/ports/1/state", "2: INIT"),
            ("class/infiniband/mlx4_0/ports/1/rate", "56 Gb/sec (4X FDR)"),
            ("class/infiniband/mlx4_0/ports/2/state", "4: ACTIVE"),
            ("class/infiniband/mlx4_0/ports/2/rate", "2.5 Gb/sec (1X SDR)"),
            ("class/infiniband/mlx4_0/device/numa_node", "10"),
            ("devices/system/node/online", "0,2,10"),
            ("devices/system/node/node0/cpulist", "0-3"),
            ("devices/system/node/node0/distance", "10 12 32"),
            ("devices/system/node/node2/cpulist", "4-7"),
            ("devices/system/node/node2/distance", "12 10 31"),
            ("devices/system/node/node10/cpulist", ""),
        ] {
            let file = sys.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        let driver = sys.path().join("class/infiniband/irdma0/device/driver");
        std::os::unix::fs::symlink("../../bus/pci/drivers/ice", driver).unwrap();

        let host = Host::read_from(sys.path(), &[5, 6]);
        let seen = host.adapters.iter().map(|one| {
            (&*one.name, &*one.driver, one.is_active, one.bits_per_second, host.distance_to(one))
        });
        let expected = [
            ("cxi0", "", true, 0, 12),
            ("irdma0", "ice", false, 0, u32::MAX),
            ("mlx4_0", "", true, 2_500_000_000, 31),
        ];
        assert_eq!(Vec::from_iter(seen), expected);
        assert!(Host::read_from(sys.path(), &[3, 4]).distances.is_empty());
    }
}
