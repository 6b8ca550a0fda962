//! The command on machines with several nodes, or with a `/dev/shm` that is of no use. Each script has a
//! network with only loopback, and mounts of its own. The test `fabric_commands` runs this file.

use allfold::Tuning;
use serde_json::Value;

use crate::real_job::{check_explained, write_tuning};
use crate::support::{BRIEFLY, Ran, succeeds};

/// Starts four ranks of the command that follows. Ranks 0 and 1 have one `/dev/shm`, and ranks 2 and 3 another.
const ON_TWO_NODES: &str = r#"unshare -rmn sh -ec '
    ip link set lo up
    for node in 0 1; do mkdir -p node$node; mount -t tmpfs shm node$node; done
    allfold run -n 4 -- unshare -m sh -ec "mount --bind node\$((ALLFOLD_RANK / 2)) /dev/shm; exec $*"' sh"#;

/// Gives each rank a CPU in the plans, whatever this machine has.
const ROOMY: &str = "export ALLFOLD_TOPOLOGY=core:4;";

fn on_two_nodes(settings: &str) -> Vec<String> {
    check_explained(
        &format!("{ROOMY} {settings}"),
        ON_TWO_NODES,
        "--ranks-per-node 2,2",
        "allreduce",
    )
}

fn with_shm(mount: &str, script: &str) -> Ran {
    succeeds(&format!("unshare -rmn sh -c '{mount}; {script}'"))
}

#[test]
fn explain_says_what_two_nodes_run() {
    let usual = on_two_nodes("");
    on_two_nodes("export FI_PROVIDER=tcp FI_TCP_IFACE=lo;");
    on_two_nodes("export FI_PROVIDER=tcp FI_TCP_IFACE=lo ALLFOLD_TRANSPORT=ofi;");
    let slow_nodes = [("costs", 1000, 0.01), ("node_costs", 100_000_000, 0.01)];
    for file in [
        write_tuning(r#"ranks = 64, transport = "shm+ofi""#, &slow_nodes),
        write_tuning(r#"ranks = 2, transport = "ofi""#, &[("costs", 1, 0.01)]),
        write_tuning(r#"ranks = 2, transport = "shm""#, &[("costs", 100_000_000, 0.01)]),
    ] {
        assert_ne!(on_two_nodes(&file), usual, "{file} changes nothing");
    }
}

#[test]
fn tune_measures_both_tiers_for_jobs_on_either() {
    let ran = succeeds(&format!(
        "set -e; {ROOMY} export ALLFOLD_INTERFACE=lo; {ON_TWO_NODES} allfold tune -e 128 -o t.toml
         export ALLFOLD_TUNING=t.toml
         {ON_TWO_NODES} allfold bench allreduce -e 8 {BRIEFLY}
         allfold bench allreduce -n 3 -e 8 {BRIEFLY}
         allfold bench allreduce -n 2 -e 8 {BRIEFLY} --transport $(sed -n 's/.*\"shm+\\(.*\\)\"/\\1/p' t.toml)
         allfold explain allreduce -N 8 --ranks-per-node 4 --json explained"
    ));
    let tuning: Tuning = ran.read("t.toml").parse().unwrap();
    assert!(tuning.ranks() == 4 && tuning.transport().starts_with("shm+"), "{tuning}");
    let explained: Value = serde_json::from_str(&ran.read("explained")).unwrap();
    for tier in ["node_costs", "network_costs"] {
        assert_eq!(explained["job"][tier]["tuned"], true, "{tuning}");
    }
}

#[test]
fn bench_and_the_log_say_why_ranks_of_one_machine_use_the_network() {
    let bench = format!(
        "ALLFOLD_LOG=1 ALLFOLD_INTERFACE=lo {ON_TWO_NODES} allfold bench barrier {BRIEFLY}"
    );
    let warning = "# WARNING: ranks 0 and 2 are on one machine, but use the network instead of shared \
                   memory: each has a /dev/shm of its own";
    let Ran { stdout, stderr, .. } = succeeds(&bench);
    assert_eq!(stdout.matches(warning).count(), 1, "{stdout}");
    assert_eq!(stderr.matches("each has a /dev/shm of its own").count(), 1, "{stderr}");
}

#[test]
fn info_and_a_job_say_why_shared_memory_is_of_no_use() {
    let full = "mount -t tmpfs -o size=64k shm /dev/shm; head -c 64k /dev/zero >/dev/shm/ballast";
    for (mount, cause) in [
        ("mount -t tmpfs -o ro shm /dev/shm", "Read-only file system"),
        (full, "No space left on device"),
        ("mount -t tmpfs -o nr_inodes=1 shm /dev/shm", "No space left on device"),
        ("mount -t tmpfs dev /dev; : >/dev/null", "No such file or directory"),
        ("mount -t tmpfs dev /dev; : >/dev/null; : >/dev/shm", "Not a directory"),
    ] {
        let ran = with_shm(mount, "allfold info --json info && ! allfold bench barrier");
        for text in [&ran.stdout, &ran.stderr, &ran.read("info")] {
            assert!(text.contains(&format!("in /dev/shm: {cause}")), "{mount}: {text}");
        }
        assert!(ran.stdout.contains("NOT USED"), "{}", ran.stdout);
    }
}

#[test]
fn explain_has_the_shorter_pieces_of_a_small_folder() {
    let longest = |size: &str| {
        let mount = format!("mount -t tmpfs -o size={size} shm /dev/shm");
        with_shm(&mount, "allfold explain scan -n 64 --json -").json()["job"]["max_piece_bytes"]
            .clone()
    };
    assert_eq!([longest("1g"), longest("64m")], [256 << 10, 64 << 10]);
}

/// Without the capabilities of root, the umask would leave a rank no right to open its own files.
#[test]
fn a_umask_stops_no_command() {
    let script = format!("umask 0777; allfold info && allfold bench allreduce -e 8 {BRIEFLY}");
    let stdout = succeeds(&format!("unshare -n --map-user=1000 sh -c '{script}'")).stdout;
    assert!(stdout.contains("transport shm;") && !stdout.contains("NOT USED"), "{stdout}");
}
