//! Our own MPI programs under the drop-in, with each library. Each prints the report that it
//! expects.

use crate::libraries::{Library, build, reported, variable};
use crate::{attempt, run};

/// Runs a script whose program prints what it expects. The report must also have all of `lines`.
#[track_caller]
fn check_script(script: &str, lines: &[&str]) {
    let printed = run(script);
    let (handled, forwarded) = reported(&printed);
    let expected = format!("expected: handled {handled}, forwarded {forwarded}");
    let has = |line: &&str| printed.contains(&format!("{line}\n"));
    assert!(handled > 0 && has(&&*expected) && lines.iter().all(has), "{lines:?}: {printed}");
}

#[track_caller]
fn check(library: &Library, command: &str, nodes: &str, lines: &[&str]) {
    check_script(&library.job(command, nodes), lines);
}

#[track_caller]
fn check_aborts(script: &str, words: &str) {
    let ran = attempt(script);
    assert!(!ran.succeeded && ran.log.contains(words), "{}", ran.log);
}

fn predefined_types(library: &Library) {
    check(library, "types", "aaa", &["set up 1 on shm"]);
}

fn the_same_bits_on_any_nodes(library: &Library) {
    check(library, "bits", "aaaaa", &["set up 2 on shm"]);
    check(library, "bits", "abaab", &["set up 2 on shm+mpi"]);
    check(library, "bits", "abc", &["set up 2 on mpi"]);
}

fn taking(library: &Library, calls: &str) -> Library {
    library.clone().with(&format!("export ALLFOLD_MPI_CALLS='{calls}'"))
}

fn data_moves_between_any_layouts(library: &Library) {
    // MPICH says at the end if a type has not been freed.
    let script =
        format!("{} 2>&1 | tee output\n! grep leaked output", library.job("moves handled", "aaa"));
    check_script(&script, &[]);
}

fn ranks_may_differ_in_their_types(library: &Library) {
    check(library, "operators", "aaa", &["set up 1 on shm"]);
}

fn erroneous_calls_break_nothing(library: &Library) {
    check(library, "erroneous", "aa", &["set up 2 on shm"]);
}

fn requests_mix_with_mpis(library: &Library) {
    check(&taking(library, "+nonblocking"), "requests", "aa", &[]);
    check(&taking(library, "+nonblocking"), "requests", "aba", &[]);
}

fn requests_give_the_same_bits(library: &Library) {
    let library = &taking(library, "reductions, nonblocking");
    check(library, "bits started", "abaab", &["set up 2 on shm+mpi"]);
    check(library, "bits persistent", "aaa", &[]);
    check(library, "operators requests", "aa", &[]);
}

/// Intel MPI crashes in this program, with or without the drop-in.
fn delete_functions_may_run_late(library: &Library) {
    check(library, "freeing", "aa", &[]);
    check(&taking(library, "+nonblocking"), "freeing started", "aa", &[]);
}

fn callbacks_may_make_the_first_call(library: &Library) {
    check(library, "callbacks", "aa", &[]);
}

fn what_is_handled_and_what_is_forwarded(library: &Library) {
    let reasons = [
        "  1 on an inter-communicator",
        "  2 with a predefined operator on a type that is not listed for it",
        "  2 to a function that the drop-in never takes",
        "  2 with a null handle, a negative count, a bad root or a misplaced MPI_IN_PLACE",
        "  1 from inside another collective, or the freeing of their communicator",
        " MPI_Reduce_scatter_block: 1 handled, 0 forwarded",
        " MPI_Ibcast: 0 handled, 1 forwarded",
    ];
    check(library, "routes", "aaa", &reasons);
    check(library, "routes", "aba", &reasons);
}

fn pending_messages_complete(library: &Library) {
    check(library, "pending", "aa", &[]);
    check(library, "pending", "ab", &[]);
    // MPI on a network, where no message moves without both its ends, and allfold on one node.
    let script = format!("{}\n$RUN $SPREAD -n 2 $PRELOAD ./pending", build("pending"));
    check_script(&format!("NODES=ab\n{}", library.script(&script)), &["set up 1 on shm"]);
}

fn freed_communicators_leak_nothing(library: &Library) {
    // glibc counts what its threads' caches hold as in use.
    let library = &library.clone().with("export GLIBC_TUNABLES=glibc.malloc.tcache_count=0");
    // Two engines, beside that of MPI_COMM_WORLD, serve all the communicators.
    check(library, "lifetimes 10000 1", "aa", &["set up 3 on shm"]);
    // More engines than the drop-in keeps, so that some are freed and created again.
    check(library, "lifetimes 100 12", "aa", &[]);
    check(library, "lifetimes 100 12", "ab", &[]);
}

fn duplicates_share_a_few_engines(library: &Library) {
    // The parent's, two in use, and four that are reserved for duplicates which never reduce.
    check(library, "duplicates", "aa", &["set up 7 on shm"]);
}

fn resources_are_bounded(library: &Library) {
    // Most of /dev/shm is left to the program, and MPI carries the other communicators' messages.
    let library = &library.clone().with("mount -o remount,size=1g /dev/shm");
    check(library, "exhaustion 300", "aa", &["set up 64 on shm", "set up 237 on mpi"]);
}

fn threads_reduce_at_once(library: &Library) {
    check(library, "threads", "aa", &[]);
    check(library, "threads", "ab", &[]);
}

fn faults_go_to_the_error_handler(library: &Library) {
    check(library, "faults", "aa", &[]);
    check(library, "faults", "ab", &[]);
    let fatal = format!("unset ALLFOLD_TIMEOUT\n{}", library.job("faults fatal", "aa"));
    check_aborts(&fatal, "allfold: rank 1 called allreduce(max, 1 x f64) but rank 0 called");
}

fn fortran_and_c_in_one_job(library: &Library) {
    let script = format!(
        "{}
        n=${{NEWEST:-3}}
        for i in $(seq $n); do $FC -w -fallow-argument-mismatch -DINTERFACE=$i $HERE/mpi/interfaces.F90 -o $i; done
        $RUN -n 1 $PRELOAD ./$n : -n 1 $PRELOAD ./2 : -n 1 $PRELOAD ./1 : -n 1 $PRELOAD ./peer",
        build("peer")
    );
    check_script(&taking(library, "all").script(&script), &[]);
}

macro_rules! with {
    ($library:ident: $($check:ident)*) => {
        mod $library {
            $(
                #[test]
                fn $check() {
                    super::$check(&super::Library::$library());
                }
            )*
        }
    };
    ($library:ident and $($more:ident)*) => {
        with! {
            $library: predefined_types the_same_bits_on_any_nodes what_is_handled_and_what_is_forwarded
            pending_messages_complete freed_communicators_leak_nothing resources_are_bounded
            duplicates_share_a_few_engines threads_reduce_at_once faults_go_to_the_error_handler
            data_moves_between_any_layouts ranks_may_differ_in_their_types erroneous_calls_break_nothing
            requests_mix_with_mpis callbacks_may_make_the_first_call $($more)*
        }
    };
}

with!(open_mpi and fortran_and_c_in_one_job delete_functions_may_run_late requests_give_the_same_bits);
with!(mpich and fortran_and_c_in_one_job delete_functions_may_run_late requests_give_the_same_bits);
with!(intel and fortran_and_c_in_one_job);
with! {
    standard: predefined_types what_is_handled_and_what_is_forwarded faults_go_to_the_error_handler
    data_moves_between_any_layouts requests_mix_with_mpis
}
with!(newest_mpich: callbacks_may_make_the_first_call delete_functions_may_run_late requests_mix_with_mpis);

#[test]
fn a_requests_operator_may_fail_in_a_later_call() {
    check(&taking(&Library::open_mpi(), "+nonblocking"), "failing_operator", "aa", &[]);
}

/// The report also counts the collectives of MPICH's file layer.
#[test]
fn a_wait_for_all_advances_mpichs_file_requests() {
    let printed = run(&taking(&Library::mpich(), "+nonblocking").job("requests file", "aa"));
    assert!(printed.contains("MPI_Iallreduce: 2 handled, 0 forwarded"), "{printed}");
}

#[test]
fn mpichs_extensions_are_left_to_it() {
    let reasons = [
        "  4 on a communicator of threads",
        "  1 with a predefined operator on a type that is not listed for it",
    ];
    check(&Library::newest_mpich(), "extensions", "aa", &reasons);
}

#[test]
fn a_program_keeps_all_of_mpichs_communicators() {
    let library = Library::mpich().with("mount -o remount,size=8g /dev/shm; ulimit -n 256");
    check(&library, "exhaustion 4096", "aa", &["held 2046", "set up 2047 on shm"]);
    check(&library, "exhaustion 4096", "ab", &["held 2045", "set up 2045 on mpi"]);
}

#[test]
fn most_of_a_small_dev_shm_is_left_free() {
    // Open MPI's own segments go elsewhere, so that only ours count.
    let library = Library::open_mpi().with(
        "mount -o remount,size=8m /dev/shm; export OMPI_MCA_btl_vader_backing_directory=$PWD",
    );
    let printed = run(&library.job("exhaustion 20", "aaaa"));
    let used = printed
        .split_once("uses ")
        .and_then(|(_, rest)| rest.split_once(" KiB"))
        .expect(&printed)
        .0;
    assert!(
        (1..=2048).contains(&used.parse::<u32>().unwrap()) && reported(&printed).1 == 0,
        "{printed}"
    );
}

#[test]
fn data_is_moved_by_mpi_between_nodes_and_on_gpus() {
    let library = &Library::open_mpi();
    check(
        library,
        "moves forwarded",
        "aba",
        &["to move data on a communicator that is not in shared memory"],
    );
    check(&taking(library, "+moves"), "moves handled", "aba", &[" on shm+mpi"]);
    // One rank has a library with the name of a driver.
    let beside_a_gpu = |calls, outcome| {
        taking(library, calls).script(&format!(
            "{}
            cc -shared -x c /dev/null -o libcuda.so.1
            $RUN -n 1 $PRELOAD ./moves {outcome} : -n 1 $PRELOAD:$PWD/libcuda.so.1 ./moves {outcome}",
            build("moves")
        ))
    };
    for calls in ["auto", "all"] {
        check_script(
            &beside_a_gpu(calls, "beside-a-gpu"),
            &["in a job that has loaded a GPU's driver"],
        );
    }
    check_script(&beside_a_gpu("+host-buffers", "handled"), &[]);
}

#[test]
fn one_setting_picks_the_functions() {
    let handled_with = |calls: &str| {
        let printed = run(&taking(&Library::open_mpi(), calls).job("routes", "aaa"));
        let lines =
            printed.lines().filter_map(|line| line.strip_prefix("allfold: MPI_")?.split_once(": "));
        Vec::from_iter(lines.filter(|(_, calls)| !calls.starts_with("0 ")).map(|(name, _)| name))
            .join(" ")
    };
    assert_eq!(
        handled_with(" MPI_Allreduce, reduce-scatter-BLOCK\r\n"),
        "Allreduce Reduce_scatter_block"
    );
    assert_eq!(handled_with("-reduce_scatter_block"), "Allreduce Scan");
    assert_eq!(handled_with("all,none,allreduce"), "Allreduce");

    let job = |ranks: &str| {
        Library::open_mpi().script(&format!("{}\n$RUN {ranks} $PRELOAD ./bits", build("bits")))
    };
    check_aborts(&job("-n 2 env ALLFOLD_MPI_CALLS=bcats"), r#""bcats" is none of auto, all, none"#);
    let differing = job("-n 1 $PRELOAD ./bits : -n 1 env ALLFOLD_MPI_CALLS=bcast");
    check_aborts(
        &differing,
        "rank 1 has ALLFOLD_MPI_CALLS for [Bcast], but rank 0 has ALLFOLD_MPI_CALLS=auto",
    );
}

#[test]
fn allfold_can_join_a_program_that_uses_only_sessions() {
    let printed = run(&Library::newest_mpich().script(
        "$CC $HERE/c/sessions.c $(pkg-config --cflags --libs allfold) -Wl,-rpath,$PREFIX/lib -o sessions
        for when in before inside after; do $RUN -n 2 ./sessions $when; done",
    ));
    let count = |line| printed.matches(line).count();
    assert_eq!([count("allfold has 2 ranks"), count("MPI has 2 ranks")], [6, 6], "{printed}");
}

#[test]
fn mpi4py_with_each_library() {
    // PyPI's build of mpi4py works with all the libraries.
    let python = format!("{}/bin/python $HERE/mpi/reductions.py", variable("TEST_INTEL_MPI"));
    // Debian has another name for MPICH's library.
    let mpich = Library::mpich()
        .with("ln -s /usr/lib/*/libmpich.so.12 libmpi.so.12; export LD_LIBRARY_PATH=.");
    for (library, abi) in
        [(Library::intel(), "mpich"), (mpich, "mpich"), (Library::open_mpi(), "openmpi")]
    {
        check_script(
            &library.script(&format!("MPI4PY_MPIABI={abi} $RUN -n 2 $PRELOAD {python}")),
            &[],
        );
    }
}

#[test]
fn ranks_of_another_job_are_left_to_mpi() {
    check(
        &Library::open_mpi(),
        "spawn",
        "aa",
        &["  1 on a communicator with ranks of another job"],
    );
}

#[test]
fn the_settings_take_effect() {
    let with = |variables: &str| {
        let script = format!("{}\n{variables} $RUN $SPREAD -n 3 $PRELOAD ./bits", build("bits"));
        Library::open_mpi().script(&script)
    };
    check_script(&with("ALLFOLD_TRANSPORT=ofi"), &["set up 2 on ofi"]);
    check_script(&with("mount -t tmpfs -o size=64k tmpfs /dev/shm;"), &["set up 2 on mpi"]);
    assert!(!run(&with("ALLFOLD_MPI_REPORT=Off")).contains("allfold:"));
    check_aborts(&with("ALLFOLD_ORDER=best"), "the valid values are fixed, any");
}

#[test]
fn one_report_and_one_trace_cover_all_communicators() {
    for (library, nodes) in [(Library::open_mpi(), "aba"), (Library::mpich(), "aaa")] {
        let library =
            library.with("export ALLFOLD_REPORT=1 ALLFOLD_TRACE=$PWD/trace.json ALLFOLD_LOG=1");
        let printed = run(&format!(
            r#"{} 2>&1
            jq -c '[.[] | select(.name == "process_name") | .pid] | sort' trace.json"#,
            library.job("bits", nodes)
        ));
        assert_eq!(printed.matches("allfold: the mean of 3 ranks spent").count(), 1, "{printed}");
        assert_eq!(printed.matches(" spent ").count(), 1, "{printed}");
        assert_eq!(printed.matches("allfold: rank 0: transport: ").count(), 2, "{printed}");
        assert!(
            printed.contains("allreduce(sum, f32)") && printed.ends_with("[1,2,3]\n"),
            "{printed}"
        );
    }
}
