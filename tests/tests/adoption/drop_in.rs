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

fn what_is_handled_and_what_is_forwarded(library: &Library) {
    let reasons = [
        "  1 on an inter-communicator",
        "  2 with a predefined operator on a type that is not listed for it",
        "  1 with a type that is not contiguous, or not of 1 byte to 1 GiB",
        "  2 with a null handle, a negative count or a root out of range",
        "  1 from inside another reduction, or the freeing of their communicator",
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
    // Two engines serve all the communicators.
    check(library, "lifetimes 10000 1", "aa", &["set up 2 on shm"]);
    // More engines than the drop-in keeps, so that some are freed and created again.
    check(library, "lifetimes 100 12", "aa", &[]);
    check(library, "lifetimes 100 12", "ab", &[]);
}

fn duplicates_share_a_few_engines(library: &Library) {
    // The parent's, two in use, and four that are reserved for duplicates which never reduce.
    check(library, "duplicates", "aa", &["set up 7 on shm"]);
}

fn resources_are_bounded(library: &Library) {
    let past = "  44 on a communicator that was first used while a rank had 256 in use";
    check(library, "lifetimes 1 300", "aa", &["set up 64 on shm", "set up 192 on mpi", past]);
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
    check_script(&library.script(&script), &[]);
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
            duplicates_share_a_few_engines threads_reduce_at_once faults_go_to_the_error_handler $($more)*
        }
    };
}

with!(open_mpi and fortran_and_c_in_one_job);
with!(mpich and fortran_and_c_in_one_job);
with!(intel and fortran_and_c_in_one_job);
with!(standard: predefined_types what_is_handled_and_what_is_forwarded faults_go_to_the_error_handler);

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
