//! Programs from elsewhere, as Debian and PyPI have built them, under the drop-in.

use crate::libraries::{Library, reported};
use crate::run;

/// Shell commands that set `$TESTS` to the folder of ScaLAPACK's testers for a library.
fn testers(library: &str) -> String {
    format!("TESTS=$(echo /usr/lib/*/scalapack/{library}-tests)")
}

/// The BLACS auxiliary tests end in a deliberate abort, and those of sends and broadcasts reduce
/// nothing.
#[test]
fn the_blacs_testers_pass() {
    for tester in ["xCbtest", "xFbtest"] {
        let printed = run(&Library::open_mpi().script(&format!(
            r#"{}
            cp $TESTS/BLACS/*.dat .
            sed -Ei "/Run (SDRV|BSBR|AUX)/s/'T'/'F'/" bt.dat
            $RUN -n 4 $PRELOAD $TESTS/{tester}"#,
            testers("openmpi")
        )));
        // Three operators on four types: it runs none on doubles, with or without the drop-in. It
        // skips the grids that need more than four ranks.
        let all_passed = "864 PASSED,  288 SKIPPED,    0 FAILED";
        assert_eq!(printed.matches(all_passed).count(), 12, "{printed}");
        assert!(printed.contains("NO FAILURES") && reported(&printed).0 > 1000, "{printed}");
    }
}

#[test]
fn scalapacks_lu_solver_passes() {
    for (library, name) in [(Library::open_mpi(), "openmpi"), (Library::mpich(), "mpich")] {
        // Grids of two ranks, since MPICH waits without yielding its core.
        let printed = run(&library.script(&format!(
            r"{}
            sed -e '/number of process grids/s/^4/2/' -e '/values of P/s/^/1 2 /' -e '/values of Q/s/^/2 1 /' \
                $TESTS/LU.dat >LU.dat
            $RUN -n 2 $PRELOAD $TESTS/xdlu",
            testers(name)
        )));
        let words = Vec::from_iter(printed.split_whitespace()).join(" ");
        assert!(
            words.contains(
                "120 tests completed and passed residual checks. 0 tests completed and failed"
            ),
            "{printed}"
        );
        assert!(reported(&printed).0 > 1000, "{printed}");
    }
}

#[test]
fn petscs_conjugate_gradients_converge_as_without() {
    let solve = |preload| {
        run(&Library::open_mpi().script(&format!(
            "export PYTHONPATH=$(echo /usr/lib/petscdir/*/*-real/lib/python3/dist-packages)
            $RUN -n 3 {preload} /usr/bin/python3 $CHECKOUT/bench/mpi/solver.py --side 64 --solves 1"
        )))
    };
    let figure = |printed: &str, name: &str| -> f64 {
        let (_, rest) = printed.split_once(&format!("{name} ")).expect(printed);
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    let (plain, ours) = (solve(""), solve("$PRELOAD"));
    let iterations = figure(&plain, "iterations");
    assert!(iterations > 50.0 && figure(&ours, "iterations") == iterations, "{plain}{ours}");
    assert!(
        (figure(&ours, "residual") / figure(&plain, "residual") - 1.0).abs() < 1e-3,
        "{plain}{ours}"
    );
    assert!(
        reported(&ours).0 as f64 > 2.0 * iterations && !plain.contains("allfold"),
        "{plain}{ours}"
    );
}

#[test]
fn intels_benchmarks_run() {
    let printed = run(&Library::intel().script(
        "$RUN -n 2 $PRELOAD IMB-MPI1 -iter 20 -msglog 20 Allreduce Reduce Reduce_scatter Reduce_scatter_block",
    ));
    assert_eq!(printed.matches("\n      1048576 ").count(), 4, "{printed}");
    let (handled, forwarded) = reported(&printed);
    assert!(handled > 4 * 20 * 20 && forwarded == 0, "{printed}");
}

/// Runs one of `bench/mpi/applications`. The drop-in must change none of its results, and take 99% of its calls.
fn check_application(name: &str) {
    for ranks in [2, 4] {
        let printed = run(&Library::open_mpi().script(&format!(
            r#"export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
            "$CHECKOUT/bench/mpi/applications/{name}.sh" $RUN -n {ranks} >without
            "$CHECKOUT/bench/mpi/applications/{name}.sh" $RUN -n {ranks} $PRELOAD >with
            test -s with
            diff without with"#
        )));
        let (handled, forwarded) = reported(&printed);
        assert!(handled > 1000 && 99 * forwarded <= handled, "{printed}");
    }
}

#[test]
fn lammps_gives_the_same_results() {
    check_application("lammps");
}

#[test]
fn the_hpc_challenge_gives_the_same_results() {
    check_application("hpcc");
}
