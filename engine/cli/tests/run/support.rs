//! Runs the launcher in a scratch directory, with a bound on every wait.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Turns a hang into a failure. `idle` sleeps for longer than this, so a test cannot pass by
/// waiting for idle ranks to exit.
const TIMEOUT: Duration = Duration::from_secs(40);

/// Shell functions for the ranks. Each gives up by itself, so a failed test leaves nothing behind.
const PRELUDE: &str = r#"
R=$ALLFOLD_RANK
mark() { echo "${2:-$$}" > "$1.new" && mv "$1.new" "$1"; }
await() { i=0; until [ -e "$1" ]; do [ $((i += 1)) -lt 3000 ] || exit 99; sleep 0.02; done; }
idle() { for j in 1 2 3 4 5 6; do sleep 10 & wait $!; done; }
"#;

pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The state letter of a process, if it exists.
pub(crate) fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

pub(crate) fn is_gone(pid: Pid) -> bool {
    matches!(state(pid), None | Some('Z' | 'X'))
}

pub(crate) fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

pub(crate) fn read_in_background(mut pipe: impl Read + Send + 'static) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).unwrap();
        bytes
    })
}

/// A launcher to be started. Its stdout and stderr go to files of those names.
pub(crate) struct Launch {
    command: Command,
    directory: TempDir,
}

/// `allfold run OPTIONS -- sh -c SCRIPT`.
pub(crate) fn ranks(options: &str, script: &str) -> Launch {
    ranks_under("exec", options, script)
}

/// The same after `prefix`, which is shell code that ends in `exec` and perhaps a wrapper.
pub(crate) fn ranks_under(prefix: &str, options: &str, script: &str) -> Launch {
    let mut launch = allfold_run(prefix, &format!(r#"{options} -- sh -c "$1""#));
    launch.command.arg(format!("{PRELUDE}{script}"));
    launch
}

/// `PREFIX allfold run ARGUMENTS`, as a shell reads it.
pub(crate) fn allfold_run(prefix: &str, arguments: &str) -> Launch {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!(r#"{prefix} "$0" run {arguments}"#)])
        .arg(env!("CARGO_BIN_EXE_allfold"))
        .current_dir(&directory)
        .stdin(Stdio::null())
        .stdout(File::create(directory.path().join("stdout")).unwrap())
        .stderr(File::create(directory.path().join("stderr")).unwrap());
    Launch { command, directory }
}

impl Launch {
    pub(crate) fn stdin(mut self, from: impl Into<Stdio>) -> Self {
        self.command.stdin(from);
        self
    }

    /// Has the kernel refuse a system call, as some containers do.
    pub(crate) fn refusing(mut self, system_call: nix::libc::c_long) -> Self {
        use nix::libc::{
            self, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog,
        };
        let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            step(BPF_LD | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, 1, system_call as u32),
            step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let install = move || {
            nix::sys::prctl::set_no_new_privs()?;
            let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            // SAFETY: the kernel only reads the program.
            let outcome = unsafe {
                libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program)
            };
            Ok(nix::errno::Errno::result(outcome).map(drop)?)
        };
        // SAFETY: the closure makes only system calls.
        unsafe { std::os::unix::process::CommandExt::pre_exec(&mut self.command, install) };
        self
    }

    pub(crate) fn stdout(mut self, to: impl Into<Stdio>) -> Self {
        self.command.stdout(to);
        self
    }

    pub(crate) fn start(mut self) -> Job {
        Job { launcher: self.command.spawn().unwrap(), directory: self.directory }
    }

    /// Runs the job to its end, which must come with `status`.
    #[track_caller]
    pub(crate) fn ends_with(self, status: i32) -> Job {
        let mut job = self.start();
        job.ends_with(status);
        job
    }
}

pub(crate) struct Job {
    launcher: Child,
    directory: TempDir,
}

impl Job {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.launcher.id().cast_signed())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn ends_with(&mut self, status: i32) {
        let launcher = &mut self.launcher;
        eventually("the launcher ends", || launcher.try_wait().unwrap().is_some());
        let code = launcher.wait().unwrap().code();
        assert_eq!(code, Some(status), "stderr: {}", self.read("stderr"));
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.path().join(file)).unwrap()
    }

    /// Lets ranks that `await` this name go on.
    pub(crate) fn release(&self, name: &str) {
        File::create(self.directory.path().join(name)).unwrap();
    }

    /// Waits for a rank to `mark` this name, and returns the process id that it left.
    pub(crate) fn marked(&self, name: &str) -> Pid {
        let file = self.directory.path().join(name);
        eventually(&format!("{name} is marked"), || file.exists());
        Pid::from_raw(self.read(name).trim().parse().unwrap())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}
