//! `ALLFOLD_REPORT`, `ALLFOLD_TRACE` and `ALLFOLD_LOG`.

use allfold::ErrorKind::{Died, InvalidSetting};
use allfold::op::{Max, Sum};
use allfold::{Call, Communicator, InPlace, Report, Statistics};
use allfold_harness::{Job, Medium, Process, assert_fails, die, launch};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

fn counting(size: usize, medium: Medium) -> Job {
    let mut job = Job::new(size, medium);
    job.config.report = Report::Quiet;
    job
}

/// The count and the bytes of each kind of call.
fn counts(statistics: &Statistics) -> BTreeMap<String, (u64, u64)> {
    let mut counts = BTreeMap::<_, (u64, u64)>::new();
    for kind in &statistics.calls {
        let words = [Some(&kind.name), kind.operator.as_ref(), kind.data_type.as_ref()];
        let sums = counts
            .entry(Vec::from_iter(words.into_iter().flatten().cloned()).join(" "))
            .or_default();
        *sums = (sums.0 + kind.count, sums.1 + kind.bytes);
    }
    counts
}

/// What a job of processes has printed on standard error, and the text of its trace.
struct Output {
    stderr: String,
    trace: String,
}

/// The ranks have `ALLFOLD_TRACE` and these `variables`. Returns `None` in a rank of a later job.
fn run(size: usize, variables: &[(&'static str, &str)], body: impl Fn(usize)) -> Option<Output> {
    let folder = (!Process::is_this_one()).then(|| tempfile::tempdir().unwrap());
    let path = |name| {
        folder.as_ref().map(|it| it.path().join(name)).unwrap_or_default().display().to_string()
    };
    let process = |rank| {
        let process = Process::new(rank, size)
            .with("ALLFOLD_TRACE", path("trace"))
            .with("ALLFOLD_TIMEOUT", 30);
        let process =
            variables.iter().fold(process, |process, (name, value)| process.with(name, value));
        process
            .under(["sh", "-c", r#"exec "$@" 2>>"$0""#, &path("stderr")].map(String::from).into())
    };
    folder
        .iter()
        .for_each(|_| fs::write(path("trace"), "an earlier job's trace\n".repeat(9999)).unwrap());
    launch(&Vec::from_iter((0..size).map(process)), body);
    let [stderr, trace] =
        ["stderr", "trace"].map(|name| fs::read_to_string(path(name)).unwrap_or_default());
    folder.map(|_| Output { stderr, trace })
}

/// Returns once the trace has a line with all `words`, after any line with `earlier`.
fn until_traced(earlier: &str, words: [&str; 2]) {
    let (path, start) = (env::var("ALLFOLD_TRACE").unwrap(), Instant::now());
    let is_it = |line: &str| words.iter().all(|word| line.contains(word));
    while !fs::read_to_string(&path)
        .unwrap()
        .lines()
        .skip_while(|line| !line.contains(earlier))
        .any(is_it)
    {
        assert!(start.elapsed().as_secs() < 30, "the trace does not show the wait");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Each rank's slices: the name, and the beginning and end in ns. It checks that those of a track nest.
fn slices(events: &[Value]) -> BTreeMap<u64, Vec<(String, u64, u64)>> {
    let nanos = |value: &Value| (value.as_f64().unwrap() * 1e3).round() as u64;
    let (mut tracks, mut begun) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for event in events {
        let track = (event["pid"].as_u64().unwrap(), event["tid"].as_u64().unwrap());
        let (from, to) = match event["ph"].as_str().unwrap() {
            "X" => (nanos(&event["ts"]), nanos(&event["ts"]) + nanos(&event["dur"])),
            "E" => (begun.get_mut(&track).unwrap().pop().unwrap(), nanos(&event["ts"])),
            phase => {
                begun.entry(track).or_default().extend((phase == "B").then(|| nanos(&event["ts"])));
                continue;
            }
        };
        tracks.entry(track).or_default().push((
            event["name"].as_str().unwrap().to_owned(),
            from,
            to,
        ));
    }
    assert!(begun.values().all(Vec::is_empty), "{begun:?}");
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for ((process, _), slices) in tracks {
        let (waits, calls): (Vec<_>, Vec<_>) =
            slices.iter().partition(|slice| slice.0.starts_with("waiting"));
        assert!(calls.windows(2).all(|pair| pair[0].2 <= pair[1].1), "{calls:?}");
        assert!(
            waits.iter().all(|wait| calls.iter().any(|call| call.1 <= wait.1 && wait.2 <= call.2)),
            "{slices:?}"
        );
        ranks.entry(process - 1).or_default().extend(slices);
    }
    ranks
}

#[test]
fn every_way_of_calling_is_counted_on_all_of_a_ranks_communicators() {
    Job::new(1, Medium::Loopback).run(|comm| assert_eq!(comm.statistics(), None));
    for medium in [Medium::Starved, Medium::SharedMemory] {
        counting(3, medium).run(|comm| {
            let (twin, [left, right]) =
                (comm.duplicate().unwrap(), [2, 1].map(|step| (comm.rank() + step) % 3));
            assert_eq!(comm.allreduce_scalar(1.0, Sum), Ok(3.0));
            twin.start(Call::allreduce(InPlace, vec![1.0; 9], Sum)).wait().unwrap();
            let mut persistent = comm.prepare(Call::scan(InPlace, [1_u8; 5], Max)).unwrap();
            for _ in 0..4 {
                persistent.start(&comm).unwrap();
                persistent.wait().unwrap();
            }
            let receive = comm.start(Call::receive([0_u8; 99], left, 1));
            comm.send_receive(&[1_u16; 2], right, &mut [0_u16; 2], left, 0).unwrap();
            comm.send(&[7_u8; 3], right, 1).unwrap();
            receive.wait().unwrap();
            comm.broadcast(&mut [0_u32; 6], 1).unwrap();
            let algorithm = comm.last_algorithm();

            let statistics = twin.statistics().unwrap();
            let mut counts = counts(&statistics);
            assert!(counts.remove("split").is_some());
            let expected = [
                ("allreduce sum f64", (2, 80)),
                ("scan max u8", (4, 20)),
                ("receive", (1, 3)),
                ("send", (1, 3)),
                ("send_receive", (1, 8)),
                ("broadcast", (1, 24)),
            ];
            assert_eq!(counts, expected.map(|(name, sums)| (name.to_owned(), sums)).into());
            let of =
                |name| statistics.calls.iter().find(|kind| kind.name == name).unwrap().algorithm;
            assert!(algorithm.is_some() && of("broadcast") == algorithm && of("send").is_none());
            comm.finish().unwrap();
        });
    }
}

#[test]
fn the_time_between_a_start_and_its_wait_is_the_programs() {
    counting(2, Medium::SharedMemory).run(|comm| {
        let (input, before) = (vec![1_u64; 1 << 19], Instant::now());
        let request = comm.start(Call::allreduce(InPlace, input, Sum));
        let starting = before.elapsed();
        thread::sleep(Duration::from_millis(30));
        let before = Instant::now();
        request.wait().unwrap();
        let inside = starting + before.elapsed();

        let Statistics { calls, waited_for, .. } = comm.statistics().unwrap();
        assert!(calls[0].waiting < calls[0].time && calls[0].time <= inside, "{calls:?}");
        assert_eq!(waited_for.iter().map(|&(_, time)| time).sum::<Duration>(), calls[0].waiting);
    });
}

#[test]
fn finish_gives_one_report_and_a_whole_trace_that_name_the_late_rank() {
    let Some(Output { stderr, trace }) = run(3, &[("ALLFOLD_REPORT", "1")], |rank| {
        let comm = Communicator::from_env().unwrap();
        // Ranks keep their numbers in a later job of the same processes, and in a split.
        let reversed = Communicator::from_env().unwrap().split(0, -(rank as i32)).unwrap();
        reversed.barrier().unwrap();
        if rank == 0 {
            reversed.receive(&mut [0_u8], 0, 0).unwrap();
            let waited_for = comm.statistics().unwrap().waited_for;
            assert!(waited_for.iter().any(|&(peer, _)| peer == 2), "{waited_for:?}");
        } else if rank == 2 {
            until_traced(r#""name":"receive""#, [r#""pid":1,"#, "waiting for rank 2"]);
            reversed.send(&[1_u8], 2, 0).unwrap();
        }
        (0..500).for_each(|_| assert_eq!(comm.allreduce_scalar(1_i32, Sum), Ok(3)));
        comm.finish().unwrap();
    }) else {
        return;
    };
    assert!(stderr.starts_with("allfold: the mean of 3 ranks spent "), "{stderr}");
    assert_eq!(stderr.matches(" spent ").count(), 1);
    let row = stderr.lines().find(|line| line.contains("allreduce(sum, i32)")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace())[4..7], ["3", "500", "2000"]);

    let events: Vec<Value> = serde_json::from_str(&trace).unwrap();
    assert_eq!(events[0]["args"]["version"], 1);
    let ranks = slices(&events);
    let count = |rank: u64, name: &str| ranks[&rank].iter().filter(|slice| slice.0 == name).count();
    assert_eq!([0, 1, 2].map(|rank| count(rank, "allreduce(sum, i32)")), [500; 3]);
    assert!(count(0, "waiting for rank 2") > 0);
    // The ranks share one clock.
    let find = |rank: u64, name: &str| ranks[&rank].iter().find(|slice| slice.0 == name).unwrap();
    assert!(find(0, "receive").1 < find(2, "send").1);
}

#[test]
fn after_a_death_each_survivor_reports_and_the_trace_has_the_error() {
    let Some(Output { stderr, trace }) = run(3, &[("ALLFOLD_REPORT", "on")], |rank| {
        let comm = Communicator::from_env().unwrap();
        if rank == 1 {
            until_traced("", [r#""ph":"B""#, "waiting for rank 1"]);
            die();
        }
        assert_fails(comm.allreduce_scalar(1_u8, Sum), Died, &[1], &[]);
        // Rank 2 exits without dropping anything.
        std::mem::forget((rank == 2).then_some(comm));
    }) else {
        return;
    };
    let mut reports =
        Vec::from_iter(stderr.lines().filter_map(|line| Some(line.split_once(" spent ")?.0)));
    reports.sort_unstable();
    assert_eq!(reports, ["allfold: rank 0", "allfold: rank 2"], "{stderr}");

    let events: Vec<Value> = serde_json::from_str(&(trace + "]")).unwrap();
    let with_name = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    assert_eq!(with_name("process_name").count(), 3);
    let names_the_death =
        |event: &&Value| event["args"]["message"].as_str().unwrap().contains("rank 1");
    assert_eq!(with_name("error").filter(names_the_death).count(), 2);
    assert_eq!(Vec::from_iter(slices(&events).into_keys()), [0, 2]);
}

#[test]
fn a_trace_that_cannot_be_written_or_that_one_rank_lacks_stops_the_start_up() {
    let attempt = |paths: [Option<&str>; 2], culprits: &[usize], words| {
        launch(&[0, 1].map(|rank| Process::new(rank, 2)), |rank| {
            let mut config = allfold::Config::default();
            config.trace = paths[rank].map(Into::into);
            assert_fails(Communicator::from_env_with(config), InvalidSetting, culprits, &[words]);
        });
    };
    attempt([Some("/dev/null/trace"); 2], &[0], "cannot write the trace /dev/null/trace");
    attempt([Some("/dev/stdout"); 2], &[0], "not the program's output");
    attempt([None, Some("/dev/null")], &[1, 0], "a trace");
}

#[test]
fn a_later_job_and_a_limit_on_files_leave_the_trace_whole() {
    let Some(Output { stderr, trace }) = run(1, &[("ALLFOLD_TRANSPORT", "tcp")], |_| {
        let comm = Communicator::from_env().unwrap();
        let unlimited = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
        setrlimit(Resource::RLIMIT_FSIZE, 100_000, unlimited.1).unwrap();
        (0..5000).for_each(|_| comm.barrier().unwrap());
        setrlimit(Resource::RLIMIT_FSIZE, unlimited.0, unlimited.1).unwrap();
        drop(comm);
        Communicator::from_env().unwrap().finish().unwrap();
        let second = fs::read_to_string(env::var("ALLFOLD_TRACE").unwrap() + ".2").unwrap();
        assert!(second.contains("finish") && second.ends_with("]\n"));
    }) else {
        return;
    };
    assert_eq!(stderr, "allfold: rank 0 cannot write its trace: the file would exceed ulimit -f\n");
    let events: Vec<Value> = serde_json::from_str(&(trace + "]")).unwrap();
    assert!(slices(&events)[&0].len() > 100);
}

#[test]
fn a_wait_for_any_of_several_calls_blames_no_rank() {
    counting(3, Medium::Loopback).run(|comm| {
        if comm.rank() > 0 {
            thread::sleep(Duration::from_millis(10));
            return comm.send(&[1_u8], 0, 0).unwrap();
        }
        let mut requests = [1, 2].map(|from| comm.start(Call::receive([0_u8], from, 0)));
        allfold::wait_any(&mut requests).unwrap();
        assert_eq!(comm.statistics().unwrap().waited_for, []);
        requests.into_iter().for_each(|request| _ = request.wait().unwrap());
    });
}

#[test]
fn the_log_gives_each_choice_with_its_reason_and_no_secret() {
    let variables = [("ALLFOLD_LOG", "1"), ("ALLFOLD_TRANSPORT", "tcp"), ("ALLFOLD_TOKEN", "hush")];
    let variables =
        [&variables[..], &[("ALLFOLD_TOPOLOGY", "socket:2 core:1"), ("ALLFOLD_INTERFACE", "lo")]]
            .concat();
    let body = |_| Communicator::from_env().unwrap().duplicate().unwrap().finish().unwrap();
    if let Some(Output { stderr, .. }) = run(2, &variables, body) {
        for line in [
            "rank 1: launcher: allfold run or a script, since ALLFOLD_RANK is set; 2 ranks meet at @",
            "rank 1: interface: lo (127.0.0.1), since ALLFOLD_INTERFACE is \"lo\"",
            "rank 0: topology: ranks 2, hosts 1, sockets 2, NUMA nodes 2, L3 caches 2, since ALLFOLD_TOPOLOGY is",
            "rank 0: transport: tcp, since ALLFOLD_TRANSPORT says so",
            "rank 0: tuning: the built-in costs",
        ] {
            assert_eq!(stderr.matches(&format!("allfold: {line}")).count(), 1, "{line}\n{stderr}");
        }
        assert!(!stderr.contains("hush"));
    }
    run(2, &[], body).inspect(|output| assert_eq!(output.stderr, ""));
}
