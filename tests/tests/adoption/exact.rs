//! Exact sums from C, the Fortran module, and starting from an MPI communicator.

use crate::c_api::{CC, SHARED, examples};
use crate::libraries::Library;
use crate::run;

const FLAGS: &str = "-O1 -std=f2018 -Wall -Wextra -Wno-compare-reals -Werror";
const MODULES: &str = "$(pkg-config --variable=includedir allfold)";

#[test]
fn exact_sums_in_c() {
    let printed = run(&format!("{CC} $HERE/c/exact.c {SHARED}\nallfold run -n 3 -- ./a.out"));
    assert_eq!(printed, "passed\n".repeat(3));
}

#[test]
fn every_call_in_fortran() {
    let printed = run(&format!(
        "gfortran {FLAGS} {MODULES}/allfold.f90 $HERE/fortran/calls.f90 {SHARED}
        allfold run -n 3 -- ./a.out"
    ));
    assert_eq!(printed, "passed\n".repeat(3));
}

#[test]
fn fortran_goes_on_after_a_death() {
    let printed = run(&format!(
        "gfortran {FLAGS} {MODULES}/allfold.f90 $HERE/fortran/recovery.f90 {SHARED}
        allfold run -n 3 --keep-going -- ./a.out 2>notices"
    ));
    assert_eq!(printed, "passed\n".repeat(2));
}

#[test]
fn a_bad_call_in_fortran_stops_its_rank_and_tells_the_others() {
    let faults = [
        ("input", "reduce-scatter: the input has size 2, but must have at least 4"),
        ("output", "allreduce: the output has size 1, but must have at least 2"),
        ("in-place", "reduce: the output has size 2, but must have at least 3"),
        ("negative", "scan: a count is negative"),
        ("counts", "reduce-scatter: there must be one count for each rank"),
        ("factors", "an exact dot product: the array y has size 1, but must have at least 2"),
    ];
    let printed = run(&format!(
        "gfortran -fno-backtrace {MODULES}/allfold.f90 $HERE/fortran/errors.f90 {SHARED}
        for fault in {}; do if allfold run -n 2 -- ./a.out $fault; then exit 1; fi; done",
        faults.map(|(fault, _)| fault).join(" ")
    ));
    for (_, message) in faults {
        for start in ["ERROR STOP allfold: rank 1", "heard: rank 1"] {
            let has_both = |line: &str| line.starts_with(start) && line.contains(message);
            assert!(printed.lines().any(has_both), "no {start} with {message} in {printed}");
        }
    }
}

fn c_and_fortran_start_from(library: &Library) {
    let printed = run(&library.script(&format!(
        "$CC -std=c99 -Wall -Wextra -Werror $HERE/c/from_mpi.c {SHARED} -o c
        $FC {MODULES}/allfold.f90 {MODULES}/allfold_mpi.f90 $HERE/fortran/from_mpi.f90 {SHARED} -o fortran
        $RUN -n 1 ./c : -n 1 ./fortran"
    )));
    assert_eq!(printed.matches("passed").count(), 2, "{printed}");
}

#[test]
fn c_and_fortran_start_from_open_mpi() {
    c_and_fortran_start_from(&Library::open_mpi());
}

#[test]
fn c_and_fortran_start_from_mpich() {
    c_and_fortran_start_from(&Library::mpich());
}

#[test]
fn the_manuals_examples_run_and_the_library_links_no_mpi() {
    let printed = run(&Library::open_mpi().script(&format!(
        "cat >main.c <<'END'\n{}END
        cat >main.f90 <<'END'\n{}END
        $CC -Wall -Werror main.c {SHARED} -o c
        $FC {MODULES}/allfold.f90 {MODULES}/allfold_mpi.f90 main.f90 {SHARED} -o fortran
        $RUN -n 2 ./c
        $RUN -n 2 ./fortran
        if ldd $PREFIX/lib/liballfold.so | grep mpi; then exit 1; fi",
        examples("docs/exact-sums.md", "c")[0],
        examples("docs/c.md", "fortran")[0],
    )));
    assert_eq!(printed, "dot 2, sums 2 and 4\nheat 200.0\n");
}
