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

#[test]
fn statistics_and_one_report_for_the_job() {
    let printed = run(&format!(
        "{CC} $HERE/c/statistics.c {SHARED}
        ALLFOLD_REPORT=1 allfold run -n 2 -- ./a.out 2>report
        grep -c -e 'the mean of 2 ranks' -e 'allreduce(max, f64) .* 2  *1000  *32000 ' report"
    ));
    assert_eq!(printed, "passed\npassed\n2\n");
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

    let mut nm = Command::new("nm");
    nm.args(["--extern-only", "--defined-only", "--just-symbols"])
        .arg(PREFIX.join("lib/liballfold.a"));
    assert_eq!(
        Vec::from_iter(
            succeed(&mut nm).lines().filter(|line| !line.is_empty() && !line.ends_with(':'))
        ),
        declared
    );

    // 22 collectives have 3 forms and Open MPI's name for one of them, and 18 have 3 large-count forms. 29 other
    // functions are observed.
    let replaced = exports("liballfold_mpi.so");
    let (profiled, plain): (Vec<_>, Vec<_>) =
        replaced.iter().partition(|name| name.starts_with('P'));
    assert_eq!(plain.len(), 22 * 4 + 18 * 3 + 29, "{plain:?}");
    assert!(plain.iter().all(|name| name.starts_with("MPI_") || name.starts_with("MPIX_")));
    assert_eq!(Vec::from_iter(profiled.iter().map(|name| &name[1..])), plain);
}

#[test]
fn a_cmake_project_finds_a_staged_installation_that_has_been_moved() {
    let staged = tempfile::tempdir().unwrap();
    let install = checkout().join("engine/capi/install.sh");
    succeed(
        Command::new(install)
            .arg(staged.path().join("real"))
            .env("DESTDIR", staged.path().join("staged")),
    );
    assert!(!staged.path().join("real").exists());
    let printed = run(&format!(
        r#"cat >main.c <<'END'
{}END
        cat >CMakeLists.txt <<'END'
{}add_executable(static main.c)
target_link_libraries(static allfold::static)
END
        cp -a {staged}/staged{staged}/real moved
        cmake -B build -DCMAKE_PREFIX_PATH=$PWD/moved >/dev/null
        cmake --build build >/dev/null
        ldd build/main build/static | grep -c "liballfold.so.0 => $PWD/moved"
        for program in main static; do moved/bin/allfold run -n 4 -- build/$program; done"#,
        examples("docs/c.md", "c")[0],
        examples("docs/c.md", "cmake")[0],
        staged = staged.path().display(),
    ));
    assert_eq!(printed, format!("1\n{}", "the ranks add up to 6\n".repeat(2)));
}

#[test]
fn a_program_that_was_linked_to_the_name_without_a_version_runs() {
    let printed = run(&format!(
        r#"cat >main.c <<'END'
{}END
        nm --dynamic --defined-only --just-symbols $PREFIX/lib/liballfold.so | sed 's/.*/void &(void) {{}}/' >old.c
        cc -shared -fPIC -Wl,-soname,liballfold.so old.c -o liballfold.so
        {CC} main.c -I$PREFIX/include -L. -lallfold -Wl,-rpath,$PREFIX/lib
        rm liballfold.so
        readelf -d a.out | grep -o 'liballfold[^]]*'
        allfold run -n 4 -- ./a.out"#,
        examples("docs/c.md", "c")[0]
    ));
    assert_eq!(printed, "liballfold.so\nthe ranks add up to 6\n");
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
