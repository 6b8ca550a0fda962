//! Namespaces for a test's ranks to run in. Each set is held by a process that reads a pipe from the
//! test, so however the test ends, they go.

use std::io::Read;
use std::process::{Child, Command, Stdio};

const NEEDS: &str =
    "these tests need user namespaces, and Debian's iproute2, nftables, mount and util-linux";

/// A line of script for a mount namespace. Debian's libfabric reads all the kernel's symbols in every process, which
/// takes longer than most tests.
pub const HIDE_SYMBOLS: &str = "[ ! -e /proc/kallsyms ] || mount --bind /dev/null /proc/kallsyms";

/// A process that keeps namespaces alive until its input ends.
#[derive(Debug)]
pub struct Holder(Child);

impl Holder {
    /// Returns when `unshare` has made the namespaces.
    pub fn start(unshare: Vec<String>) -> Self {
        let mut command = script(&unshare, "echo; exec cat");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut holder =
            Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}; {NEEDS}")));
        let has_spoken = holder.0.stdout.as_mut().unwrap().read_exact(&mut [0]).is_ok();
        assert!(has_spoken, "{command:?} failed; {NEEDS}");
        holder
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// The command that runs its arguments in this user namespace, and the others that `flags` name.
    pub fn enter(&self, flags: &str) -> Vec<String> {
        words(&format!("nsenter --target {} --user --preserve-credentials {flags}", self.0.id()))
    }

    /// The same, with its network, name, mounts and process ids.
    pub fn enter_host(&self) -> Vec<String> {
        let pids = format!("/proc/{}/ns/pid_for_children", self.0.id());
        self.enter(&format!("--net --uts --mount --wd --pid={pids}"))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // This closes its input first.
        self.0.wait().expect("it is our child");
    }
}

/// A command line that needs no quotes.
pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

fn script(wrapper: &[String], lines: &str) -> Command {
    let mut command = Command::new(&wrapper[0]);
    command.args(&wrapper[1..]).args(["sh", "-ec", lines]);
    command
}

/// Runs `lines` under `wrapper`, and panics if one fails.
pub fn shell(wrapper: &[String], lines: &str) {
    let output = script(wrapper, lines).output();
    let output = output.unwrap_or_else(|error| panic!("{wrapper:?}: {error}; {NEEDS}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{lines}\nfailed with {complaint}\n{NEEDS}");
}
