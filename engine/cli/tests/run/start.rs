//! What a rank starts with, and what keeps a job from starting.

use std::collections::HashSet;
use std::io::{self, Write};

use nix::libc::{SYS_sched_getaffinity, SYS_sched_setaffinity};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::support::{allfold_run, ranks, ranks_under, sorted_lines};

#[test]
fn ranks_share_a_root_and_a_token_that_no_other_job_has() {
    let mut secrets = HashSet::new();
    for _ in 0..2 {
        let script = "echo $R $ALLFOLD_SIZE $ALLFOLD_ROOT $ALLFOLD_TOKEN";
        let job = ranks_under("ALLFOLD_RANK=9 exec env", "-n 3", script).ends_with(0);
        let stdout = job.read("stdout");
        let lines = sorted_lines(&stdout);
        let shared = lines[0].strip_prefix("0 3 @allfold-").unwrap();
        assert_eq!(lines, [0, 1, 2].map(|r| format!("{r} 3 @allfold-{shared}")));
        for secret in shared.split(' ') {
            assert_eq!(secret.len(), 32);
            secrets.insert(u128::from_str_radix(secret, 16).unwrap());
        }
        assert_eq!(job.read("stderr"), "");
    }
    assert_eq!(secrets.len(), 4);
}

#[test]
fn options_after_the_program_are_the_programs() {
    let job = allfold_run("exec", "-n 1 printf '%s,' -n 7 --bind -- --help ''").ends_with(0);
    assert_eq!(job.read("stdout"), "-n,7,--bind,--,--help,,");
}

#[test]
fn np_means_n_unless_it_is_the_programs() {
    for (options, expected) in [("-np 2", "-np 3\n-np 3\n"), ("-n 1", "-np 3\n")] {
        let job = allfold_run("exec", &format!("{options} echo -np 3")).ends_with(0);
        assert_eq!(job.read("stdout"), expected);
    }
}

#[test]
fn only_rank_0_reads_stdin() {
    let (stdin, mut feed) = io::pipe().unwrap();
    feed.write_all(b"input\n").unwrap();
    drop(feed);
    let script = "[ $R = 1 ] || await done1; echo $R:$(cat); mark done$R";
    let job = ranks("-n 2", script).stdin(stdin).ends_with(0);
    assert_eq!(sorted_lines(&job.read("stdout")), ["0:input", "1:"]);
}

#[test]
fn ranks_start_with_no_signal_blocked_and_sigpipe_at_its_default() {
    // Not through a shell, which would clear the mask by itself.
    let job = allfold_run("trap '' PIPE INT; exec", "-n 1 cat /proc/self/status").ends_with(0);
    let status = job.read("stdout");
    let mask = |name| {
        let hex = status.lines().find_map(|line| line.strip_prefix(name));
        u64::from_str_radix(hex.unwrap().trim(), 16).unwrap()
    };
    assert_eq!(mask("SigBlk:"), 0);
    let (sigint, sigpipe) = (1 << 1, 1 << 12);
    assert_eq!(mask("SigIgn:") & (sigint | sigpipe), 0);
}

#[test]
fn bad_options_are_refused() {
    let most = allfold::MAX_RANKS;
    for count in ["0", &(most + 1).to_string(), "-1", "four", "2.5", "99999999999999999999"] {
        let job = ranks(&format!("-n {count}"), "echo started").ends_with(2);
        assert!(job.read("stderr").contains(&format!("from 1 to {most}")), "-n {count}");
        assert_eq!(job.read("stdout"), "");
    }
    let job = ranks("-n 1 --bind socket", "true").ends_with(2);
    assert!(job.read("stderr").contains("core, none"));
    allfold_run("exec", "-n 1").ends_with(2);
}

#[test]
fn a_program_that_cannot_run_is_reported_once() {
    for (program, status) in [("./absent", 127), ("./plain", 126), ("/", 126)] {
        let job = allfold_run(": > plain; exec", &format!("-n 4 {program}")).ends_with(status);
        let stderr = job.read("stderr");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert!(stderr.contains(&format!("{program:?}")), "{stderr}");
    }
}

#[test]
fn a_large_job_passes_the_soft_limit_and_ranks_keep_it() {
    let job = ranks_under("ulimit -Sn 1024; exec", "-n 1024", "ulimit -Sn").ends_with(0);
    assert_eq!(job.read("stdout"), "1024\n".repeat(1024));
}

#[test]
fn a_job_beyond_the_hard_limit_does_not_start() {
    let job = ranks_under("ulimit -n 100; exec", "-n 128", "echo started").ends_with(1);
    assert!(job.read("stderr").contains("the hard limit is 100"));
    assert_eq!(job.read("stdout"), "");
}

/// The CPUs of each rank, with the launcher confined to `allowed`.
fn cpus_of_ranks(allowed: &[usize], options: &str) -> Vec<Vec<usize>> {
    let list: Vec<_> = allowed.iter().map(usize::to_string).collect();
    let prefix = format!("exec taskset -c {}", list.join(","));
    let script = "echo $R $(grep Cpus_allowed_list /proc/self/status)";
    let stdout = ranks_under(&prefix, options, script).ends_with(0).read("stdout");
    let expand = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    let lists = sorted_lines(&stdout).into_iter().map(|line| line.rsplit(' ').next().unwrap());
    lists.map(|list| list.split(',').flat_map(expand).collect()).collect()
}

#[test]
fn binding_stays_inside_the_allowed_cpus() {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let mut allowed = (0..CpuSet::count()).filter(|&id| mask.is_set(id).unwrap());
    let two = [(); 2].map(|()| allowed.next().expect("this test needs two CPUs"));
    let [a, b] = two;

    let bound = cpus_of_ranks(&two, "-n 2");
    assert!(bound == [[a], [b]] || bound == [[b], [a]], "{bound:?}");
    assert_eq!(cpus_of_ranks(&two, "-n 2 --bind None"), [two; 2]);
    assert_eq!(cpus_of_ranks(&two, "-n 3"), [two; 3]);
    let round_robin = [&bound[..], &bound[..1]].concat();
    assert_eq!(cpus_of_ranks(&two, "-n 3 --bind CORE"), round_robin);
    assert_eq!(cpus_of_ranks(&[b], "-n 2 --bind core"), [[b]; 2]);
}

#[test]
fn a_refused_binding_is_only_a_warning() {
    let job = ranks("-n 1", "echo ran").refusing(SYS_sched_setaffinity).ends_with(0);
    assert_eq!(job.read("stdout"), "ran\n");
    assert_eq!(
        job.read("stderr"),
        "allfold: rank 0 runs unbound, since the kernel refused to bind it\n"
    );
}

#[test]
fn a_benchmark_runs_although_the_kernel_refuses_to_list_the_cpus() {
    let bench = r#"-n 2 --bind core "$0" bench barrier --iters 1 -w 0"#;
    let job = allfold_run("exec", bench).refusing(SYS_sched_getaffinity).ends_with(0);
    assert!(job.read("stderr").starts_with("allfold: the ranks run unbound"));
    let table = job.read("stdout");
    assert!(table.contains("CPUs unknown") && !table.contains("outnumber"), "{table}");
}

#[test]
fn binding_a_rank_that_has_threads_is_pointed_out() {
    let stderr = |options| {
        ranks_under("OMP_NUM_THREADS=16,2 exec", options, "true").ends_with(0).read("stderr")
    };
    assert!(stderr("-n 1").contains("OMP_NUM_THREADS asks for 16 threads"));
    assert_eq!(stderr("-n 1 --bind none"), "");
    let job = ranks_under("ALLFOLD_THREADS=16 exec", "-n 1", "true").ends_with(0);
    assert!(job.read("stderr").contains("ALLFOLD_THREADS asks for 16 threads"));
}
