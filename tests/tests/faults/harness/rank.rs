//! A rank's view of its scenario.

use super::{Transport, notes};
use allfold::{Communicator, Fabric};
use nix::libc;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, process};

/// The longest time from a fault to its error.
const PROMPTLY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rank {
    pub(crate) transport: Transport,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

impl Rank {
    pub(super) fn new(transport: Transport, rank: usize, size: usize) -> Self {
        notes::write(&format!("process {rank}"), process::id().into());
        Self { transport, rank, size }
    }

    /// Joins the job, and shows that it has the transport.
    pub(crate) fn join(&self) -> Communicator {
        let comm = Communicator::from_env().unwrap();
        assert_eq!(comm.transport(), self.transport.name());
        comm
    }

    /// Opens libfabric, which takes a while, if the job is going to need it.
    pub(crate) fn warm_up(&self) {
        if self.transport != Transport::Shm {
            Fabric::available().unwrap();
        }
    }

    /// Notes that `event` happens now.
    pub(crate) fn mark(&self, event: &str) {
        notes::write(event, clock(libc::CLOCK_MONOTONIC).as_nanos() as u64);
    }

    pub(crate) fn has_happened(&self, event: &str) -> bool {
        notes::peek(event).is_some()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, event: &str) {
        notes::wait_for(event, || notes::peek(event));
    }

    /// Notes that this rank has come to `point`.
    pub(crate) fn pass(&self, point: &str) {
        self.mark(&format!("{point} {}", self.rank));
    }

    #[track_caller]
    pub(crate) fn wait_until_passed(&self, point: &str, ranks: impl IntoIterator<Item = usize>) {
        for rank in ranks {
            self.wait_for(&format!("{point} {rank}"));
        }
    }

    /// A barrier.
    #[track_caller]
    pub(crate) fn meet(&self, point: &str) {
        self.pass(point);
        self.wait_until_passed(point, 0..self.size);
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.rank).chain(self.rank + 1..self.size)
    }

    #[track_caller]
    pub(crate) fn assert_prompt(&self, event: &str) {
        let now = clock(libc::CLOCK_MONOTONIC);
        let delay = now - Duration::from_nanos(notes::peek(event).expect("it has happened"));
        println!("{delay:?} after {event}");
        assert!(delay < PROMPTLY, "{delay:?} have passed since {event}");
    }

    pub(crate) fn process_of(&self, rank: usize) -> i32 {
        let name = format!("process {rank}");
        notes::wait_for(&name, || notes::peek(&name)) as i32
    }

    /// Waits until the kernel shows `rank` in `state`. One that is gone counts as `'Z'`.
    #[track_caller]
    pub(crate) fn wait_for_state(&self, rank: usize, state: char) {
        let path = format!("/proc/{}/stat", self.process_of(rank));
        let now = || fs::read_to_string(&path).ok()?.rsplit_once(") ")?.1.chars().next();
        let what = format!("rank {rank} to be in state {state}");
        notes::wait_for(&what, || (now().unwrap_or('Z') == state).then_some(()));
    }
}

/// What all threads of this process have used.
pub(crate) fn cpu_time() -> Duration {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Whatever has a name in this node's shared memory.
pub(crate) fn regions() -> Vec<PathBuf> {
    fs::read_dir("/dev/shm").unwrap().map(|file| file.unwrap().path()).collect()
}

fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    assert_eq!(unsafe { libc::clock_gettime(id, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
