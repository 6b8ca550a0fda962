//! What the kernel says of cgroups. The paths that come of it are not opened.

use super::{CGROUP_ROOT, cpu_cgroups, parse_quota};
use std::path::Path;

include!("target.rs");

targets! {
    cgroups: ["0::/job/step\n", "3:cpuset:/job\n2:cpu,cpuacct:/box\n", "250000 100000\n"],
}

fn cgroups(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let folders = cpu_cgroups(Path::new(CGROUP_ROOT), &text);
    assert!(folders.iter().all(|folder| folder.starts_with(CGROUP_ROOT)));
    let quota = parse_quota(&text);
    // It travels as JSON, which has no infinity and no NaN.
    assert!(quota.is_none_or(f64::is_finite));
    !folders.is_empty() || quota.is_some()
}
