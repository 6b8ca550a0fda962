//! What is asked for is what is used, and what is missing is a quick error that says what to do.

use crate::{interface, job, provider, run};
use allfold::ErrorKind::{self, InvalidSetting, Resources};
use allfold::{Communicator, Config, Fabric};
use allfold_harness::{Process, assert_fails, launch};
use nix::sys::signal::Signal;

/// Two ranks that take their settings from the environment.
fn ranks() -> [Process; 2] {
    [0, 1].map(|rank| {
        Process::new(rank, 2)
            .with("ALLFOLD_TRANSPORT", "ofi")
            .with("ALLFOLD_PROVIDER", provider())
            .with("ALLFOLD_INTERFACE", interface().unwrap_or_default())
    })
}

/// Both ranks learn what is wrong with rank 1.
#[track_caller]
fn assert_refused(
    change: &[(&'static str, &str)],
    kind: ErrorKind,
    about: &[usize],
    words: &[&str],
) {
    let [first, second] = ranks();
    let second = change.iter().fold(second, |rank, &(name, value)| rank.with(name, value));
    launch(&[first, second], |_| drop(assert_fails(Communicator::from_env(), kind, about, words)));
}

#[test]
fn nothing_is_used_instead_of_what_was_asked_for() {
    let offered = format!("it offers {}", provider());
    for (name, asked) in
        [("ALLFOLD_PROVIDER", "provider \"nosuch\""), ("ALLFOLD_DEVICE", "device \"nosuch\"")]
    {
        assert_refused(&[(name, "nosuch")], Resources, &[1], &[asked, &offered]);
    }
    let words = ["interface \"nosuch\"", "lo (127.0.0.1)"];
    assert_refused(&[("ALLFOLD_INTERFACE", "nosuch")], Resources, &[1], &words);
    let by_libfabric = [("ALLFOLD_PROVIDER", ""), ("FI_PROVIDER", "nosuch")];
    assert_refused(&by_libfabric, Resources, &[1], &["FI_PROVIDER=\"nosuch\"", "providers", "tcp"]);
}

#[test]
fn ranks_must_end_up_with_the_same_provider() {
    let other = [("ALLFOLD_PROVIDER", "shm"), ("ALLFOLD_INTERFACE", "lo")];
    assert_refused(&other, InvalidSetting, &[1, 0], &["provider shm", &provider()]);
}

#[test]
fn a_provider_for_one_host_is_not_chosen_for_several() {
    let mut config = Config::default();
    config.provider = Some("shm".into());
    assert_fails(Fabric::choose(&config), Resources, &[], &["that reaches other hosts"]);
}

#[test]
fn a_missing_library_says_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libfabric.so.1"), "").unwrap();
    let hidden = [("LD_LIBRARY_PATH", folder.path().to_str().unwrap())];
    assert_refused(&hidden, Resources, &[1], &["libfabric.so.1", "install libfabric 1.17"]);
}

/// Only verbs locks memory; the others must not ask for any.
#[test]
fn too_little_lockable_memory_names_the_limit() {
    use nix::sys::resource::{Resource, setrlimit};
    launch(&ranks(), |rank| {
        if rank == 1 {
            // Loads libfabric now, since the new user may be unable to read its folder.
            Fabric::available().unwrap();
            setrlimit(Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20).unwrap();
            // Root may lock any amount.
            if nix::unistd::geteuid().is_root() {
                nix::unistd::setuid(65534.into()).unwrap();
            }
        }
        let outcome = Communicator::from_env().and_then(|comm| comm.barrier());
        match provider().as_str() {
            "verbs" => drop(assert_fails(outcome, Resources, &[1], &["`ulimit -l`", "8192 KiB"])),
            _ => outcome.unwrap(),
        }
    });
}

#[test]
fn names_are_read_as_people_type_them() {
    let typed = |rank: Process| {
        rank.with("ALLFOLD_PROVIDER", format!(" {}\r\n", provider().to_uppercase()))
    };
    launch(&ranks().map(typed), |_| {
        let fabric = Communicator::from_env().unwrap().fabric().unwrap().clone();
        let mut config = Config::default();
        [config.provider, config.device, config.interface] =
            [&fabric.provider, &fabric.device, &fabric.interface]
                .map(|name| Some(name.to_uppercase()));
        assert_eq!(Fabric::choose(&config), Ok(fabric));
    });
}

/// These tests run on verbs where there is a device, and on tcp where there is none.
#[test]
fn verbs_comes_first_and_then_tcp() {
    let available = Fabric::available().unwrap();
    let has_verbs = available.iter().any(|fabric| fabric.provider == "verbs;ofi_rxm");
    assert!(has_verbs || provider() != "verbs", "{available:?}");
    let chosen = Fabric::choose(&Config::default()).unwrap();
    assert!(chosen.provider.starts_with(if has_verbs { "verbs;ofi_rxm" } else { "tcp" }));
    assert_eq!(chosen, available[0]);
}

#[test]
fn the_helper_thread_takes_no_signal_and_ends_with_the_last_communicator() {
    let blocked_by_helpers = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let statuses =
            tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
        let helpers = statuses.filter(|status| status.starts_with("Name:\tallfold\n"));
        let mask = |status: String| {
            u64::from_str_radix(&status.split_once("SigBlk:\t").unwrap().1[..16], 16)
        };
        Vec::from_iter(helpers.map(|status| mask(status).unwrap()))
    };
    run(&job(2), |comm| {
        let twin = comm.duplicate().unwrap();
        let [mask] = blocked_by_helpers()[..] else { panic!("not one helper") };
        assert!(
            [Signal::SIGINT, Signal::SIGALRM].iter().all(|&one| mask >> (one as u32 - 1) & 1 == 1)
        );
        drop((comm, twin));
        // The kernel lists a thread for a moment after it has been joined.
        let has_ended = |_| {
            (std::thread::sleep(std::time::Duration::from_millis(10)), blocked_by_helpers())
                .1
                .is_empty()
        };
        assert!((0..500).any(has_ended));
    });
}

/// libfabric would patch `munmap` again whenever no domain of verbs had been open.
#[test]
fn threads_open_and_close_endpoints_while_another_maps_memory() {
    launch(&[Process::new(0, 1)], |_| {
        let connect = || {
            let builder = allfold::Builder::new(0, 1).config(job(1).config);
            builder.connect(|mine| Ok(vec![mine.to_vec()])).unwrap().barrier().unwrap();
        };
        connect();
        std::thread::scope(|threads| {
            let openers = [0, 1].map(|_| threads.spawn(|| (0..25).for_each(|_| connect())));
            while !openers.iter().all(|opener| opener.is_finished()) {
                memmap2::MmapMut::map_anon(4096).unwrap();
            }
        });
    });
}
