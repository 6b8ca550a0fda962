//! C programs, built as the manual says.

use crate::{PREFIX, attempt, checkout, run, succeed};
use std::fs;
use std::process::Command;

pub(crate) const CC: &str = "cc -O1 -Wall -Wextra -Wno-missing-field-initializers -Werror -pthread";
pub(crate) const SHARED: &str = r#"$(pkg-config --cflags --libs allfold) -Wl,-rpath,"$PREFIX/lib""#;

/// Every rank must get to its end, and the library must print nothing.
#[track_caller]
fn check(program: &str, launcher: &str, ranks: usize) {
    let printed = run(&format!("{CC} $HERE/c/{program}.c {SHARED}\n{launcher} ./a.out"));
    assert_eq!(printed, "passed\n".repeat(ranks));
}

#[test]
fn every_kind_of_call() {
    check("calls", "allfold run -n 4 --", 4);
}

#[test]
fn every_fault_is_an_error_code() {
    check("errors", "allfold run -n 2 --", 2);
}

#[test]
fn survivors_go_on() {
    check("recovery", "2>notices allfold run -n 4 --keep-going --", 3);
}

fn check_with_and_without_the_thread(program: &str, ranks: usize) {
    for progress in ["", "ALLFOLD_PROGRESS=thread"] {
        check(program, &format!("{progress} allfold run -n {ranks} --"), ranks);
    }
}

#[test]
fn every_collective_that_moves_blocks() {
    check_with_and_without_the_thread("blocks", 3);
}

#[test]
fn sends_and_receives() {
    check_with_and_without_the_thread("pairs", 3);
}

#[test]
fn event_loops_interrupts_and_threads() {
    check_with_and_without_the_thread("events", 2);
}

#[test]
fn bad_blocks_and_messages_are_error_codes() {
    check_with_and_without_the_thread("transfer_errors", 2);
}

#[test]
fn a_runtime_brings_its_own_exchange_and_progress() {
    check("embedded", "", 1);
}

/// The code of each block in that language, in a page of the manual.
pub(crate) fn examples(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(checkout().join(page)).unwrap();
    let code = |rest: &str| rest.split_once("```").unwrap().0.to_owned();
    text.split(&format!("```{language}\n")).skip(1).map(code).collect()
}

#[test]
fn all_the_manuals_examples_link() {
    let source = examples("docs/c.md", "c").concat();
    let printed = run(&format!(
        "cat >all.c <<'END'\n{source}END
        mpicc.openmpi -Wall -Werror -include mpi.h all.c {SHARED}
        nm --just-symbols a.out | grep -x -e count_hits -e connect_like -e serve"
    ));
    assert_eq!(printed, "connect_like\ncount_hits\nserve\n");
}

#[test]
fn a_fresh_project_links_either_library_from_c_or_cxx() {
    let printed = run(&format!(
        r#"cat >main.c <<'END'
{}END
        {CC} -std=c99 -pedantic main.c {SHARED} -o shared
        c++ -std=c++11 -pedantic -Wall -Wextra -Werror -x c++ main.c {SHARED} -o cxx
        {CC} main.c $(pkg-config --cflags --libs --static allfold | sed s/-lallfold/-l:liballfold.a/) -o static
        ldd shared static | grep -c liballfold.so
        for program in shared cxx static; do allfold run -n 4 -- ./$program; done"#,
        examples("docs/c.md", "c")[0]
    ));
    assert_eq!(printed, format!("1\n{}", "the ranks add up to 6\n".repeat(3)));
}

fn exports(library: &str) -> Vec<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--just-symbols"])
        .arg(PREFIX.join("lib").join(library));
    succeed(&mut nm).lines().map(str::to_owned).collect()
}

#[test]
fn the_libraries_export_what_they_should_and_no_more() {
    let header = fs::read_to_string(PREFIX.join("include/allfold.h")).unwrap();
    let calls = header.split('(').filter_map(|before| before.rsplit([' ', '*']).next());
    let mut declared =
        Vec::from_iter(calls.filter(|name| name.starts_with("allfold_") && !name.ends_with(')')));
    declared.sort();
    assert_eq!(exports("liballfold.so"), declared);

    let replaced = exports("liballfold_mpi.so");
    assert_eq!(replaced.len(), 2 * (2 * 6 + 5), "{replaced:?}");
    assert!(replaced.iter().all(|name| name.trim_start_matches('P').starts_with("MPI_")));
}

#[test]
fn a_prefix_that_cannot_be_written_is_refused_before_the_build() {
    let ran = attempt("touch file; $CHECKOUT/engine/capi/install.sh file/prefix");
    assert!(
        !ran.succeeded && ran.log.contains("Not a directory") && !ran.log.contains("cargo"),
        "{}",
        ran.log
    );
}
