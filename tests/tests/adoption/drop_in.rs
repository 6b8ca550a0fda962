//! Our own MPI programs under the drop-in, with each library. Each prints the report that it expects.

use crate::libraries::{Library, reported};
use crate::{attempt, run};

/// Runs a program that has printed what it expects. Returns all that was printed.
#[track_caller]
fn check_report(library: &Library, script: &str) -> String {
    let printed = run(&library.script(script));
    let (handled, forwarded) = reported(&printed);
    let expected = format!("expected: handled {handled}, forwarded {forwarded}\n");
    assert!(handled > 0 && printed.contains(&expected), "{printed}");
    printed
}

fn build(program: &str) -> String {
    format!(
        "$CC -O1 -Wall -Wextra -Werror -ffp-contract=off -pthread $HERE/mpi/{program}.c -o {program}"
    )
}

/// Runs `command`, a program with its arguments, on `nodes`: a letter for each rank. The report must have
/// all of `lines`.
#[track_caller]
fn check(library: &Library, command: &str, nodes: &str, lines: &[&str]) {
    let (program, ranks) = (command.split(' ').next().unwrap(), nodes.len());
    let apart = if nodes.contains('b') { "$APART" } else { "" };
    let script =
        format!("{}\nNODES={nodes} $RUN -n {ranks} {apart} $PRELOAD ./{command}", build(program));
    let printed = check_report(library, &script);
    assert!(
        lines.iter().all(|line| printed.contains(&format!("{line}\n"))),
        "{lines:?}: {printed}"
    );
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
        "  1 from inside MPI_Finalize",
    ];
    check(library, "routes", "aaa", &reasons);
}

fn pending_messages_complete(library: &Library) {
    check(library, "pending", "aa", &[]);
    // Over tcp a message that long cannot move without both its ends.
    let script = format!("{}\n$RUN -n 2 env $OVER_TCP $PRELOAD ./pending", build("pending"));
    check_report(library, &script);
}

fn freed_communicators_leak_nothing(library: &Library) {
    // Two engines serve them all.
    check(library, "lifetimes 10000 1", "aa", &["set up 2 on shm"]);
    // More than are kept, so that engines come and go.
    check(library, "lifetimes 100 12", "aa", &[]);
    check(library, "lifetimes 100 12", "ab", &[]);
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
    let fatal =
        format!("{}\nunset ALLFOLD_TIMEOUT\n$RUN -n 2 $PRELOAD ./faults fatal", build("faults"));
    let ran = attempt(&library.script(&fatal));
    assert!(
        !ran.succeeded && ran.log.contains("rank 1 called allreduce(max, 1 x f64)"),
        "{}",
        ran.log
    );
}

fn fortran_and_c_in_one_job(library: &Library) {
    let script = format!(
        "{}
        for n in 1 2 3; do $FC -w -fallow-argument-mismatch -DINTERFACE=$n $HERE/mpi/interfaces.F90 -o $n; done
        $RUN -n 1 $PRELOAD ./3 : -n 1 $PRELOAD ./2 : -n 1 $PRELOAD ./1 : -n 1 $PRELOAD ./peer",
        build("peer")
    );
    check_report(library, &script);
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
            threads_reduce_at_once faults_go_to_the_error_handler $($more)*
        }
    };
}

with!(open_mpi and fortran_and_c_in_one_job);
with!(mpich and fortran_and_c_in_one_job);
with!(intel and fortran_and_c_in_one_job);
with!(standard: predefined_types what_is_handled_and_what_is_forwarded faults_go_to_the_error_handler);

#[test]
fn mpi4py_with_each_library() {
    let python = "$RUN -n 2 $PRELOAD $PYTHON $HERE/mpi/reductions.py";
    // PyPI's build serves them all.
    let wheel = format!("PYTHON={}/bin/python", crate::libraries::variable("TEST_INTEL_MPI"));
    check_report(&Library::intel(), &format!("{wheel}\n{python}"));
    for (library, file) in
        [(Library::mpich(), "libmpich.so.12"), (Library::open_mpi(), "libmpi.so.40")]
    {
        check_report(&library, &format!("{wheel}\nexport MPI4PY_LIBMPI={file}\n{python}"));
    }
}

#[test]
fn the_settings_are_heeded() {
    let on = |variables: &str| {
        format!("{}\n$RUN -n 3 env $OVER_TCP {variables} $PRELOAD ./bits", build("bits"))
    };
    let library = Library::open_mpi();
    assert!(check_report(&library, &on("ALLFOLD_TRANSPORT=ofi")).contains("set up 2 on ofi\n"));
    let full = format!("mount -t tmpfs -o size=64k tmpfs /dev/shm\n{}", on(""));
    assert!(check_report(&library, &full).contains("set up 2 on mpi\n"));
    assert!(!run(&library.script(&on("ALLFOLD_MPI_REPORT=Off"))).contains("allfold:"));

    let ran = attempt(&library.script(&on("ALLFOLD_ORDER=best")));
    assert!(!ran.succeeded && ran.log.contains("the valid values are fixed, any"), "{}", ran.log);
}
