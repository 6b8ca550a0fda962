//! The limits and namespaces of containers.

use crate::harness::{Job, Rank, Transport, cpu_time, on_event, regions};
use allfold::ErrorKind::{Died, Resources};
use allfold::op::Sum;
use allfold::{Communicator, Error, InPlace};
use allfold_harness::{assert_fails, die};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::sys::statvfs::statvfs;
use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// As Docker has it.
fn in_64_mb(size: usize) -> Job<'static> {
    Job { transports: Transport::WITH_REGIONS, mount: "size=64m", ..Job::new(size) }
}

/// Sums `bytes` that differ from rank to rank and from element to element.
#[track_caller]
fn check_sum(comm: &Communicator, bytes: usize) {
    let (rank, size) = (comm.rank(), comm.size());
    let mut vector = Vec::from_iter((0..bytes / 8).map(|index| index + rank));
    comm.allreduce(InPlace, &mut vector, Sum).unwrap();
    let sums = (0..bytes / 8).map(|index| index * size + size * (size - 1) / 2);
    assert!(vector.into_iter().eq(sums));
}

#[test]
fn sixteen_ranks_reduce_64_mib_each_through_64_mb() {
    in_64_mb(16).run(|_, comm| check_sum(&comm, 64 << 20));
}

#[test]
fn a_small_folder_takes_256_ranks() {
    Job { transports: &[Transport::Shm], ..in_64_mb(256) }.run(|me, comm| {
        check_sum(&comm, 1 << 18);
        assert_eq!(comm.scan_scalar(1, Sum), Ok(me.rank + 1));
    });
}

#[test]
fn a_job_leaves_room_for_a_split_in_a_small_folder() {
    Job { transports: &[Transport::Shm], mount: "size=8m", ..Job::new(8) }.run(|me, comm| {
        let pair = comm.split(me.rank / 2, 0).unwrap();
        check_sum(&comm, 1 << 20);
        check_sum(&pair, 1 << 20);
    });
}

const BALLAST: &str = "/dev/shm/ballast";

/// Runs `body` on all ranks while the last one's node has only `bytes` of shared memory left.
fn with_room<T>(me: &Rank, bytes: u64, body: impl FnOnce() -> T) -> T {
    let is_last = me.rank + 1 == me.size;
    me.meet(&format!("before {bytes}"));
    if is_last {
        let mut ballast = File::create(BALLAST).unwrap();
        while ballast.write_all(&[1; 1 << 16]).is_ok() {}
        assert_eq!(statvfs(BALLAST).unwrap().blocks_available(), 0);
        ballast.set_len(ballast.metadata().unwrap().len() - bytes).unwrap();
    }
    me.meet(&format!("with {bytes}"));
    let outcome = body();
    me.meet(&format!("after {bytes}"));
    if is_last {
        fs::remove_file(BALLAST).unwrap();
    }
    me.meet(&format!("without {bytes}"));
    outcome
}

/// The bytes that a lack of space has asked for.
#[track_caller]
fn bytes_needed(error: &Error) -> u64 {
    let text = error.to_string();
    assert!(error.kind() == Resources && text.contains("--shm-size"), "{error:?}");
    let bytes = text.split_once("cannot get ").and_then(|(_, rest)| rest.split_once(" bytes"));
    bytes.expect("it should say how much").0.parse().unwrap()
}

#[test]
fn a_nearly_full_folder_is_an_error_with_the_bytes_that_would_do() {
    in_64_mb(4).launch(|me| {
        // Room for no rank's part, and for some ranks' parts.
        let [needed, again] = [0, 2 << 20]
            .map(|bytes| bytes_needed(&with_room(me, bytes, Communicator::from_env).unwrap_err()));
        assert_eq!(needed, again);
        with_room(me, needed, || check_sum(&me.join(), 8 << 20));
    });
}

#[test]
fn a_folder_that_fills_up_later_fails_only_a_split() {
    in_64_mb(4).run(|me, comm| {
        with_room(me, 0, || {
            // These touch most pages for the first time.
            check_sum(&comm, 8 << 20);
            bytes_needed(&comm.duplicate().unwrap_err());
            // On two nodes, the first half would have had room.
            bytes_needed(&comm.split(me.rank / 2, 0).unwrap_err());
            check_sum(&comm, 8 << 20);
        });
        assert!(regions().is_empty());
        me.meet("looked");
        check_sum(&comm.split(me.rank / 2, 0).unwrap(), 1 << 20);
    });
}

#[test]
fn a_read_only_folder_is_a_clear_error_whose_cure_works() {
    Job { mount: "ro", ..Job::new(3) }.launch(|me| match me.transport {
        Transport::Ofi => check_sum(&me.join(), 1 << 20),
        _ => {
            let words = ["/dev/shm", "Read-only", "ALLFOLD_TRANSPORT=tcp"];
            assert_fails(Communicator::from_env(), Resources, &[0], &words);
        }
    });
}

#[test]
fn no_umask_keeps_ranks_from_sharing_memory() {
    // The first user of a namespace could open any file.
    let wrapper = "unshare --map-user=1000";
    Job { transports: Transport::WITH_REGIONS, wrapper, ..Job::new(4) }.launch(|me| {
        for mask in [0o277, 0o777] {
            umask(Mode::from_bits_truncate(mask));
            let comm = me.join();
            check_sum(&comm.duplicate().unwrap(), 1 << 20);
            comm.shared_buffer::<u8>(1 << 12).unwrap();
            comm.finish().unwrap();
        }
    });
}

#[test]
fn ranks_of_one_machine_that_cannot_share_memory_all_get_a_warning() {
    const WARNING: &str = "ranks 0 and 2 are on one machine, but use the network instead of shared memory: \
                           each has a /dev/shm of its own; give them the same one (for containers, with --ipc=host)";
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    Job::new(4).launch(|me| {
        let _subscriber = on_event(WARNING, |_| _ = EVENTS.fetch_add(1, Relaxed));
        let expected = if me.transport == Transport::Both { &[WARNING][..] } else { &[] };
        assert_eq!(me.join().warnings(), expected);
        assert_eq!(EVENTS.load(Relaxed), expected.len());
    });
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_no_signal() {
    let wrapper = "prlimit --fsize=100000";
    Job { transports: &[Transport::Shm], wrapper, ..Job::new(2) }.launch(|_| {
        assert_fails(Communicator::from_env(), Resources, &[0], &["`ulimit -f`"]);
    });
}

/// Leaves this process `room` bytes of address space, or all that it may have.
fn limit_address_space(room: Option<u64>) {
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: the call only returns a number.
    let used = pages * unsafe { nix::libc::sysconf(nix::libc::_SC_PAGESIZE) } as u64;
    let (_, hard) = getrlimit(Resource::RLIMIT_AS).unwrap();
    setrlimit(Resource::RLIMIT_AS, room.map_or(hard, |room| used + room), hard).unwrap();
}

#[test]
fn a_limit_on_address_space_is_named_and_raising_it_is_the_cure() {
    Job { transports: &[Transport::Shm], ..Job::new(8) }.launch(|me| {
        let is_refused = |outcome: Result<(), Error>| {
            let error = assert_fails(outcome, Resources, &[5], &["`ulimit -v` allows only"]);
            assert!(!error.to_string().contains("--shm-size"), "{error}");
        };
        // Each of these regions has more than 7 MiB, and one rank's part fits.
        let limit = |room| (me.rank == 5).then(|| limit_address_space(room));
        limit(Some(4 << 20));
        is_refused(Communicator::from_env().map(drop));
        limit(None);
        let comm = me.join();
        limit(Some(4 << 20));
        is_refused(comm.duplicate().map(drop));
        is_refused(comm.shared_buffer::<u8>(1 << 20).map(drop));
        limit(None);
        check_sum(&comm.duplicate().unwrap(), 1 << 20);
    });
}

#[test]
fn a_limit_on_open_files_is_named() {
    Job { transports: &[Transport::Shm], ..Job::new(2) }.run(|me, comm| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, if me.rank == 1 { 3 } else { soft }, hard).unwrap();
        assert_fails(comm.duplicate(), Resources, &[1], &["`ulimit -n` allows only 3"]);
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard).unwrap();
    });
}

#[test]
fn ranks_that_all_have_one_process_id_work_and_notice_a_death() {
    // The first process of a namespace could not kill itself.
    let wrapper = "unshare --pid --fork --mount-proc timeout --foreground 100";
    Job { wrapper, ..Job::new(4) }.run(|me, comm| {
        assert!(me.others().all(|rank| me.process_of(rank) == me.process_of(me.rank)));
        check_sum(&comm, 1 << 20);
        me.meet("summed");
        if me.rank == 1 {
            me.mark("the fault");
            die();
        }
        assert_fails(comm.barrier(), Died, &[1], &["rank 1 died"]);
        me.assert_prompt("the fault");
    });
}

#[test]
fn a_node_takes_128_ranks_with_the_usual_limit_on_open_files() {
    let wrapper = "prlimit --nofile=1024";
    Job { transports: &[Transport::Shm], wrapper, ..Job::new(128) }.launch(|me| {
        let comm = me.join();
        let seconds = comm.allreduce_scalar(cpu_time().as_secs_f64(), Sum).unwrap();
        assert!(
            seconds < 2.0 * 5.0,
            "starting took {seconds} s of CPU time: over 5 s on two cores"
        );
        check_sum(&comm, 1 << 19);
        assert_eq!(comm.scan_scalar(1, Sum), Ok(me.rank + 1));
        check_sum(&comm.split(me.rank % 2, 0).unwrap(), 8);
        comm.finish().unwrap();
    });
}

/// The bytes in use in the folder, once all ranks have come to `meeting`.
fn used_bytes(me: &Rank, meeting: &str) -> u64 {
    me.meet(meeting);
    let folder = statvfs("/dev/shm").unwrap();
    me.meet(&format!("after {meeting}"));
    (folder.blocks() - folder.blocks_free()) * folder.fragment_size()
}

fn in_8_gb(size: usize) -> Job<'static> {
    Job { transports: &[Transport::Shm], mount: "size=8g", ..Job::new(size) }
}

#[test]
fn a_roomy_folder_is_committed_as_it_is_used() {
    in_8_gb(4).run(|me, comm| {
        let before = used_bytes(me, "alone");
        let duplicate = comm.duplicate().unwrap();
        let kib_a_rank = |meeting| (used_bytes(me, meeting) - before) / 4 / 1024;
        (0..200).for_each(|_| check_sum(&duplicate, 2 << 10));
        assert!((100..=192).contains(&kib_a_rank("short")));
        check_sum(&duplicate, 64 << 10);
        assert!((193..=384).contains(&kib_a_rank("middle")));
        check_sum(&duplicate, 8 << 20);
        assert!((640..=960).contains(&kib_a_rank("long")));
    });
}

#[test]
fn a_roomy_folder_that_fills_up_fails_a_long_call_with_its_cure() {
    in_8_gb(2).run(|me, comm| {
        let size = format!("remount,size={}", used_bytes(me, "connected"));
        if me.rank == 0 {
            let shrink =
                std::process::Command::new("mount").args(["-o", &size, "/dev/shm"]).status();
            assert!(shrink.unwrap().success());
        }
        me.meet("full");
        (0..200).for_each(|_| check_sum(&comm, 2 << 10));
        let error = comm.allreduce(InPlace, &mut vec![0_u8; 1 << 20], Sum).unwrap_err();
        assert!(error.to_string().contains("--shm-size"), "{error}");
    });
}
