//! The control groups that limit this process, in version 1 or 2 of the kernel's interface.
//!
//! A limit on a cgroup holds for all processes below it together, so every ancestor counts. Ancestors
//! above the root of the mount, such as a container's, cannot be seen. See cgroups(7) and
//! cgroup_namespaces(7).

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

/// One control group.
#[derive(Debug)]
pub struct Cgroup {
    /// Its directory.
    pub path: PathBuf,
    /// The inode of its directory. Unlike the path, it is the same in all namespaces of a machine.
    pub id: u64,
}

impl Cgroup {
    /// This process's cgroup for `controller`, and then the ancestors that it can see.
    pub fn of_this_process(controller: &str) -> Vec<Self> {
        // The kernel is slow to list all mounts. A process may move to another cgroup, but the mounts of cgroups stay.
        static MOUNTS: OnceLock<String> = OnceLock::new();
        let mounts = MOUNTS.get().or_else(|| {
            // A read that fails, as it does without a free descriptor, is tried again next time.
            let all = read("/proc/self/mountinfo");
            let cgroups = all.split_inclusive('\n').filter(|line| line.contains(" - cgroup"));
            (!all.is_empty()).then(|| MOUNTS.get_or_init(|| cgroups.collect()))
        });
        Self::find(controller, &read("/proc/self/cgroup"), mounts.map_or("", String::as_str))
    }

    fn find(controller: &str, membership: &str, mounts: &str) -> Vec<Self> {
        // A later mount hides an earlier one at the same point.
        let found = locate(controller, membership, mounts).into_iter().rev().find_map(|at| {
            Some((at.directory().filter(|directory| directory.is_dir())?, at.mount_point))
        });
        let Some((directory, mount_point)) = found else { return Vec::new() };
        let visible = directory.ancestors().take_while(|path| path.starts_with(&mount_point));
        let open = |path: &Path| Some(Self { id: path.metadata().ok()?.ino(), path: path.into() });
        visible.filter_map(open).collect()
    }

    /// How many CPUs' time its processes get together, if that is limited.
    pub fn cpu_quota(&self) -> Option<f64> {
        let v1 = || format!("{} {}", self.read("cpu.cfs_quota_us"), self.read("cpu.cfs_period_us"));
        parse_quota(&Some(self.read("cpu.max")).filter(|text| !text.is_empty()).unwrap_or_else(v1))
    }

    fn read(&self, file: &str) -> String {
        read(self.path.join(file))
    }
}

/// Where one mount shows this process's cgroup.
struct Location {
    mount_point: PathBuf,
    /// The levels between the mount's root and that of a cgroup namespace that was entered later.
    /// The kernel hides their names.
    hidden_levels: usize,
    /// The rest of the way.
    path: PathBuf,
}

impl Location {
    fn directory(&self) -> Option<PathBuf> {
        let children = |parent: PathBuf| fs::read_dir(parent).into_iter().flatten().flatten();
        let mut roots = vec![self.mount_point.clone()];
        for _ in 0..self.hidden_levels {
            let below = roots.into_iter().flat_map(children).map(|child| child.path());
            roots = below.filter(|child| child.is_dir()).collect();
        }
        let process = std::process::id().to_string();
        roots.into_iter().map(|root| root.join(&self.path)).find(|directory| {
            self.hidden_levels == 0
                || read(directory.join("cgroup.procs")).lines().any(|line| line == process)
        })
    }
}

/// A line of `membership` is `ID:CONTROLLERS:PATH`, with no controllers in version 2. A line of
/// `mounts` is `ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS`. Both `PATH` and `ROOT` are
/// relative to the root of this process's cgroup namespace.
fn locate(controller: &str, membership: &str, mounts: &str) -> Vec<Location> {
    let is_listed = |list: &str| list.split(',').any(|name| name == controller);
    let mut lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // A controller that version 1 has is absent from version 2.
    let v1 = lines.clone().find(|(controllers, _)| is_listed(controllers));
    let Some((_, path)) = v1.or_else(|| lines.find(|(controllers, _)| controllers.is_empty()))
    else {
        return Vec::new();
    };
    let in_mount = |line: &str| {
        let (mount, kind) = line.split_once(" - ")?;
        let is_ours = match kind.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => v1.is_some() && is_listed(options),
            ["cgroup2", ..] => v1.is_none(),
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3).filter(|_| is_ours).map(unescape);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        let is_above = root.components().skip(1).all(|step| step == Component::ParentDir);
        let (path, hidden_levels) = match Path::new(path).strip_prefix(&root) {
            Err(_) if is_above => {
                (Path::new(path).strip_prefix("/").ok()?, root.iter().skip(1).count())
            }
            below => (below.ok()?, 0),
        };
        let is_inside = path.components().all(|step| matches!(step, Component::Normal(_)));
        is_inside.then(|| Location { mount_point, hidden_levels, path: path.into() })
    };
    mounts.lines().filter_map(in_mount).collect()
}

/// mountinfo writes these four characters in octal.
fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (code, plain)| text.replace(code, plain)).into()
}

/// Reads `QUOTA PERIOD`. "No limit" is `max` in version 2 and -1 in version 1; neither is unsigned.
fn parse_quota(text: &str) -> Option<f64> {
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64).filter(|cpus| cpus.is_finite())
}

/// A file that cannot be read counts as empty.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/cgroups.rs"]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes the files of `tree` in a new directory, whose name has a space.
    fn fixture(tree: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::Builder::new().prefix("cgroup fs").tempdir().unwrap();
        for (file, text) in tree {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        root
    }

    /// Each of `mounts` is a root, a directory of the fixture, and the type and options.
    fn find(fixture: &Path, membership: &str, mounts: &[[&str; 3]]) -> Vec<Cgroup> {
        let line = |[root, point, kind]: &[&str; 3]| {
            let point = fixture.join(point).display().to_string().replace(' ', "\\040");
            format!("40 36 0:36 {root} {point} rw,relatime shared:9 - {kind}\n")
        };
        Cgroup::find("cpu", membership, &mounts.iter().map(line).collect::<String>())
    }

    fn quotas(cgroups: &[Cgroup]) -> Vec<f64> {
        cgroups.iter().filter_map(Cgroup::cpu_quota).collect()
    }

    const V2: &str = "cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn every_ancestor_counts_and_has_one_id_in_all_namespaces() {
        let process = format!("1\n{}\n", std::process::id());
        let root = fixture(&[
            ("pod/cpu.max", "300000 100000\n"),
            ("pod/a/cpu.max", "max 100000\n"),
            ("pod/a/task/cpu.max", "150000 100000\n"),
            ("pod/a/task/cgroup.procs", &process),
            ("pod/b/cpu.max", "50000 100000\n"),
            ("pod/b/task/cgroup.procs", "0\n"),
        ]);
        let find = |membership, mounts: &[_]| find(root.path(), membership, mounts);
        let outside = find("0::/pod/a/task\n", &[["/", "", V2]]);
        assert_eq!(quotas(&outside), [1.5, 3.0]);
        // In a namespace whose root is `pod`, with a new mount over the old one.
        let remounted = find("0::/a/task\n", &[["/..", "", V2], ["/", "pod", V2]]);
        // In a namespace whose root is `pod/a`, with the old mount.
        let unshared = find("0::/task\n", &[["/../..", "", V2]]);
        // In no namespace, with only `pod` mounted.
        let bound = find("0::/pod/a/task\n", &[["/pod", "pod", V2], ["/other", "", V2]]);
        for inside in [remounted, unshared, bound] {
            assert_eq!(quotas(&inside), [1.5, 3.0]);
            assert!(inside.iter().zip(&outside).all(|(a, b)| a.id == b.id));
        }
        // Two containers each see their own cgroup as the root.
        let [a, b] = ["pod/a", "pod/b"].map(|point| find("0::/\n", &[["/", point, V2]]));
        assert!(a[0].id != b[0].id && a.len() == 1 && quotas(&b) == [0.5]);
        // A process that was moved out of its namespace is not under that namespace's limit.
        assert!(find("0::/../a\n", &[["/", "pod/b", V2]]).is_empty());
    }

    #[test]
    fn version_1_is_read_where_its_controller_is_mounted() {
        let root = fixture(&[
            ("time/box/cpu.cfs_quota_us", "-1\n"),
            ("time/box/cpu.cfs_period_us", "100000\n"),
            ("time/cpu.cfs_quota_us", "50000\n"),
            ("time/cpu.cfs_period_us", "100000\n"),
            ("unified/cpu.max", "900000 100000\n"),
        ]);
        let mounts = [
            ["/docker/id", "time", "cgroup cgroup rw,cpu,cpuacct"],
            ["/", "unified", "cgroup cgroup rw,cpuset"],
            ["/", "unified", V2],
        ];
        let membership = "3:cpuset:/\n2:cpu,cpuacct:/docker/id/box\n0::/\n";
        assert_eq!(quotas(&find(root.path(), membership, &mounts)), [0.5]);
        assert!(find(root.path(), "3:cpuset:/\n", &mounts).is_empty());
    }

    #[test]
    fn a_quota_without_a_period_is_no_limit() {
        assert_eq!(["125 0", "0 0", "125 100"].map(parse_quota), [None, None, Some(1.25)]);
    }
}
