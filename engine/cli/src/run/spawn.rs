//! Starts one rank, with its environment, streams, CPUs and limits.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use allfold::transport::support::CpuMask;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpid, getppid};

use super::Error;
use super::placement::Placement;

/// The variable that names the job's rendezvous, and so marks its processes.
pub(super) const ROOT_VARIABLE: &str = "ALLFOLD_ROOT";

/// The descriptors that are needed beyond two for each rank: the launcher's own, and a few
/// inherited ones. A higher number would refuse jobs that fit. A lower number would let a job fail
/// half started.
const SPARE_FILES: rlim_t = 32;

/// A rank that has just started.
pub(super) struct Started {
    pub(super) pid: Pid,
    pub(super) stdout: PipeReader,
    pub(super) stderr: PipeReader,
}

/// What the ranks of one job have in common. The launcher's limit on open files stays raised until
/// this is dropped.
pub(super) struct Spawner<'a> {
    pub(super) ranks: usize,
    pub(super) root: String,
    token: String,
    placement: Option<Placement>,
    program: &'a OsStr,
    args: &'a [OsString],
    /// The user's soft and hard limit.
    open_files: (rlim_t, rlim_t),
}

impl<'a> Spawner<'a> {
    pub(super) fn new(
        ranks: usize,
        placement: Option<Placement>,
        program: &'a OsStr,
        args: &'a [OsString],
    ) -> Result<Self, Error> {
        Ok(Self {
            ranks,
            root: format!("@allfold-{}", random_hex()?),
            token: random_hex()?,
            placement,
            program,
            args,
            open_files: raise_open_files(ranks)?,
        })
    }

    /// The rank is killed when the calling *thread* ends, so that thread must outlive the job.
    pub(super) fn start(&self, rank: usize) -> Result<Started, Error> {
        self.try_start(rank).map_err(|source| {
            match Errno::from_raw(source.raw_os_error().unwrap_or(0)) {
                Errno::ENOENT | Errno::ENOTDIR => Error::NotFound(self.program.into()),
                Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => {
                    Error::Exhausted { rank, source }
                }
                _ => Error::NotRunnable { program: self.program.into(), source },
            }
        })
    }

    fn try_start(&self, rank: usize) -> io::Result<Started> {
        let (stdout, stdout_of_rank) = io::pipe()?;
        let (stderr, stderr_of_rank) = io::pipe()?;
        let mut command = Command::new(self.program);
        command
            .args(self.args)
            .env("ALLFOLD_RANK", rank.to_string())
            .env("ALLFOLD_SIZE", self.ranks.to_string())
            .env(ROOT_VARIABLE, &self.root)
            .env("ALLFOLD_TOKEN", &self.token)
            .stdout(stdout_of_rank)
            .stderr(stderr_of_rank);
        if rank != 0 {
            command.stdin(Stdio::null());
        }

        let launcher = getpid();
        let (soft, hard) = self.open_files;
        let cpus = self.placement.as_ref().map(|all| CpuMask::new(&all[rank]));
        let unbound =
            format!("allfold: rank {rank} runs unbound, since the kernel refused to bind it\n");
        // The standard library puts SIGPIPE back to its default by itself.
        let prepare = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            // A launcher that died before the line above sends no signal.
            if getppid() != launcher {
                return Err(Errno::ESRCH.into());
            }
            if cpus.as_ref().is_some_and(|cpus| cpus.bind_this_thread().is_err()) {
                let _ = nix::unistd::write(rustix::stdio::stderr(), unbound.as_bytes());
            }
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: the closure only makes system calls on values that it owns. It neither
        // allocates nor locks, so it may run between fork and exec.
        unsafe { command.pre_exec(prepare) };

        Ok(Started { pid: Pid::from_raw(command.spawn()?.id().cast_signed()), stdout, stderr })
    }
}

impl Drop for Spawner<'_> {
    fn drop(&mut self) {
        // Restore the user's limit, which a later job passes to its ranks. Lowering a soft limit
        // cannot fail.
        let (soft, hard) = self.open_files;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
    }
}

/// Raises the soft limit to the hard limit, and returns both old limits.
fn raise_open_files(ranks: usize) -> Result<(rlim_t, rlim_t), Error> {
    let (soft, limit) =
        getrlimit(Resource::RLIMIT_NOFILE).map_err(Error::during("read its open-file limit"))?;
    let needed = 2 * ranks as rlim_t + SPARE_FILES;
    if needed > limit {
        return Err(Error::OpenFiles { ranks, needed, limit });
    }
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)
        .map_err(Error::during("raise its open-file limit"))?;
    Ok((soft, limit))
}

fn random_hex() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::during("draw a random name for the job"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
