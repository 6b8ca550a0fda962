//! Jobs that Debian's MPICH and Open MPI start. The ranks are copies of this binary.

mod hosts;
mod jobs;
mod mpi;
mod sandbox;

use allfold::Communicator;
use allfold::op::Sum;
use std::{env, fs, process, thread};

/// Tells a process that it is a rank, and which test to run.
const TEST: &str = "TEST_OF_THIS_RANK";

/// What came of a script.
#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    /// The script succeeded, and this many ranks came to the end of their part.
    Succeeds(usize),
    /// The script failed, though at least this many ranks came to the end of their part, and then exited with an error.
    Fails(usize),
}

/// Runs each of `scripts`, in which `$PROGRAM` is a program that runs `body`. A test calls it once.
#[track_caller]
fn check(scripts: impl IntoIterator<Item = String>, expected: Outcome, body: impl FnOnce()) {
    if env::var_os(TEST).is_some() {
        body();
        // A launcher that ends the job may drop what a rank has printed.
        fs::write(format!("done-{}", process::id()), "").unwrap();
        process::exit(matches!(expected, Outcome::Fails(_)).into());
    }
    let (test, binary) = (thread::current(), env::current_exe().unwrap());
    let test = test.name().unwrap();
    for script in scripts {
        let program =
            format!("ln -s \"$BINARY\" rank; export PROGRAM='./rank {test} --exact --nocapture'");
        let variables = [(TEST, test.as_ref()), ("BINARY", binary.as_os_str())];
        let ran = sandbox::run(&format!("{program}\n{script}"), &variables);
        let files = fs::read_dir(&ran.directory).unwrap().map(|file| file.unwrap().file_name());
        let done = files.filter(|name| name.to_string_lossy().starts_with("done-")).count();
        let outcome = match (ran.succeeded, &expected) {
            (true, _) => Outcome::Succeeds(done),
            (false, Outcome::Fails(least)) => Outcome::Fails(done.min(*least)),
            (false, _) => Outcome::Fails(done),
        };
        assert_eq!(outcome, expected, "{}", ran.log);
    }
}

/// Joins a job that must have `size` ranks, each with a number of its own.
fn join(size: usize) -> Communicator {
    let comm = Communicator::from_env().unwrap();
    assert_eq!(comm.size(), size);
    assert_eq!(comm.allreduce_scalar(1_u64 << comm.rank(), Sum), Ok((1 << size) - 1));
    comm
}
