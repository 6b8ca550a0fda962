//! Tuning files: reading them, and what they do to a job.

use allfold::op::Sum;
use allfold::{Algorithm, Communicator, ErrorKind, InPlace, Tuning};
use allfold_harness::{Job, Medium, Process, launch};
use allfold_schedule::cost::{ByTier, Costs, Platform};

/// A file as the first release wrote it.
const VERSION_1: &str = include_str!("../tuning-v1.toml");
const VERSION_2: &str = include_str!("../tuning-v2.toml");
const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tuning-v1.toml");

fn problem(text: &str) -> String {
    let error = text.parse::<Tuning>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    error.to_string()
}

/// Every rank of a job with these values of `ALLFOLD_TUNING` fails to start, with `cause`.
#[track_caller]
fn check_refused(paths: &[&str], cause: &str) {
    let rank = |(x, path)| Process::new(x, paths.len()).with("ALLFOLD_TUNING", path);
    launch(&Vec::from_iter(paths.iter().enumerate().map(rank)), |_| {
        let error = Communicator::from_env().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        assert!(error.to_string().contains(cause), "{error}");
    });
}

#[test]
fn version_1_is_read_whole() {
    let tuning = Tuning::load(PATH).unwrap();
    assert_eq!((tuning.ranks(), tuning.transport()), (4, "shm"));
    assert_eq!(tuning.to_string(), VERSION_1);
}

#[test]
fn version_2_is_read_whole() {
    let tuning: Tuning = VERSION_2.parse().unwrap();
    assert_eq!((tuning.ranks(), tuning.transport()), (8, "shm+tcp"));
    assert_eq!(tuning.to_string(), VERSION_2);
}

#[test]
fn a_file_is_read_as_people_edit_it() {
    let edited = VERSION_1.replace("250.000", " 250 # measured").replace("\"shm\"", "' SHM '");
    let saved = format!("\u{feff}{}", edited.replace('\n', "  \r\n"));
    assert_eq!(saved.parse::<Tuning>(), VERSION_1.parse());
}

#[test]
fn a_damaged_file_says_what_is_wrong() {
    for (old, new, cause) in [
        ("version = 1", "version = 3", "has version 3, but this allfold reads up to 2"),
        ("version = 1", "", "damaged: it has no `version` from 1 to 2"),
        ("12.500", "fast", "damaged: line 6: "),
        ("12.500", "'fast'", "line 6: invalid type: string \"fast\""),
        ("12.500", "-1", "message_ns is -1, not from 0"),
        ("12.500", "nan", "message_ns is NaN"),
        ("latency_ns", "latency_us", "line 5: unknown field `latency_us`"),
        ("ranks = 4", "", "missing field `ranks`"),
        ("ranks = 4", "ranks = 0", "ranks is 0, not from 1 to 65536"),
    ] {
        let problem = problem(&VERSION_1.replace(old, new));
        assert!(problem.contains(cause), "{problem}");
    }
    for (old, new, cause) in [
        ("version = 2", "version = 1", "need `version = 2`"),
        ("shm+tcp", "tcp", "node_costs is for two tiers"),
        ("12.500", "-1", "message_ns is -1, not from 0"),
        ("false", "0", "line 18: invalid type"),
    ] {
        let problem = problem(&VERSION_2.replace(old, new));
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn no_file_that_was_cut_short_is_taken() {
    for file in [VERSION_1, VERSION_2] {
        for len in 0..file.trim_end().len() {
            assert!(problem(&file[..len]).contains("make a new one with `allfold tune`"));
        }
    }
}

#[test]
fn a_job_is_told_why_it_cannot_use_a_file() {
    check_refused(&[PATH, "/no/such/file"], "ALLFOLD_TUNING=\"/no/such/file\": cannot read");
    check_refused(&["/dev/zero"], "must be a regular file");
    check_refused(&[concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")], "damaged");
    check_refused(&[PATH, PATH, "", PATH], "ranks must agree on their settings");
}

/// The first sample, as if it had been made over `transport`.
fn made_over(transport: &str) -> Tuning {
    VERSION_1.replace("shm", transport).parse().unwrap()
}

#[test]
fn a_file_serves_the_transports_that_have_one_of_its_links_and_no_other_network() {
    for (tuning, expected) in [
        (made_over("shm"), "shm shm+tcp shm+ofi"),
        (made_over("tcp"), "tcp shm+tcp"),
        (made_over("ofi"), "tcp ofi shm+tcp shm+ofi"),
        (made_over("shm+tcp"), "tcp shm+tcp"),
        (made_over("loopback"), "loopback"),
        (VERSION_2.parse().unwrap(), "shm tcp shm+tcp"),
    ] {
        let all = ["shm", "tcp", "ofi", "shm+tcp", "shm+ofi", "loopback"].into_iter();
        let served = all.filter(|transport| tuning.check_job(99, transport).is_ok());
        assert_eq!(Vec::from_iter(served).join(" "), expected, "{tuning}");
    }
}

#[test]
fn a_job_over_another_transport_refuses_the_file() {
    let rank = |x| Process::new(x, 2).with("ALLFOLD_TUNING", PATH).with("ALLFOLD_TRANSPORT", "tcp");
    launch(&[0, 1].map(|x| rank(x).with("ALLFOLD_INTERFACE", "lo")), |_| {
        let error = Communicator::from_env().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        assert!(error.to_string().contains("made over shm, and has no costs for"), "{error}");
    });
}

#[test]
fn each_tier_gets_only_the_costs_that_were_measured_on_it() {
    let platform = Platform {
        shared_slots: true,
        has_sockets: true,
        overlaps_tiers: true,
        piece_bytes: 1 << 19,
        hosts: Some(vec![0, 0, 1]),
        locations: vec![[0; 3]; 3],
        is_crowded: false,
    };
    let first = Costs { latency: 250_000, message: 12_500, transfer: 80, operator: 15 };
    let second = Costs { latency: 9_000_000, message: 2_100_000, transfer: 320, operator: 20 };
    for (tuning, node, network) in [
        (made_over("shm"), first, Costs::SOCKETS),
        (made_over("tcp"), Costs::SHARED, first),
        (made_over("shm+tcp"), Costs::SHARED, first),
        (VERSION_2.parse().unwrap(), first, second),
    ] {
        assert_eq!(
            platform.costs(tuning.costs_on(&platform, 3)),
            ByTier { node, network },
            "{tuning}"
        );
    }
}

/// The file makes the operator so slow that even a short vector is sliced.
#[test]
fn costs_apply_only_where_ranks_share_cpus_as_the_measured_ones_did() {
    for (oversubscribed, ranks, cores, applies) in [
        ("", 3, 8, true),
        ("", 3, 1, true),
        ("oversubscribed = false", 3, 8, true),
        ("oversubscribed = false", 4, 1, false),
        ("oversubscribed = true", 4, 1, true),
        ("oversubscribed = true", 3, 1, false),
        ("oversubscribed = true", 4, 8, false),
    ] {
        let file = VERSION_1.replace("version = 1", "version = 2").replace("0.015", "1e3");
        let mut job = Job::new(ranks, Medium::SharedMemory);
        job.config.tuning = Some(format!("{file}{oversubscribed}").parse().unwrap());
        job.config.topology = Some(format!("core:{cores}").parse().unwrap());
        job.run(|comm| {
            comm.allreduce(InPlace, &mut [1.0; 24], Sum).unwrap();
            assert_eq!(
                comm.last_algorithm(),
                Some(if applies { Algorithm::Sliced } else { Algorithm::Flat })
            );
            assert_eq!(comm.warnings().len(), usize::from(!applies));
        });
    }
}

#[test]
fn the_variable_gives_a_job_and_its_splits_their_costs() {
    launch(&Vec::from_iter((0..4).map(|x| Process::new(x, 4).with("ALLFOLD_TUNING", PATH))), |x| {
        let half = Communicator::from_env().unwrap().split(x % 2, 0).unwrap();
        assert_eq!(half.allreduce_scalar(1, Sum), Ok(2));
    });
}

#[test]
fn the_costs_decide_the_algorithm() {
    for (old, new, expected) in
        [("250.000", "1e6", Algorithm::Flat), ("0.015", "1e3", Algorithm::Sliced)]
    {
        let mut job = Job::new(4, Medium::SharedMemory);
        job.config.tuning = Some(VERSION_1.replace(old, new).parse().unwrap());
        job.run(|comm| {
            comm.allreduce(InPlace, &mut [1.0; 256], Sum).unwrap();
            assert_eq!(comm.last_algorithm(), Some(expected));
        });
    }
}
