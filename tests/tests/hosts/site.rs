//! Hosts on a switch, made of namespaces.
//!
//! The switch is a bridge in a network namespace of its own. A host has its own network, `/dev/shm`,
//! name and process ids. Each is held by a process that reads a pipe from the test, so however the
//! test ends, the namespaces go, and the kernel kills the ranks in them.

use std::io::Read;
use std::process::{Child, Command, Stdio};

const NEEDS: &str = "these tests need user namespaces, and Debian's iproute2, mount and util-linux";

/// Where a host is reached. The range is set aside for examples, and nothing routes out of it.
pub(crate) fn address(host: usize) -> String {
    format!("192.0.2.{}", host + 1)
}

pub(crate) struct Site {
    hosts: Vec<Holder>,
    _switch: Holder,
}

impl Site {
    pub(crate) fn new(names: &[&str]) -> Self {
        let switch = Holder::start(words("unshare --map-root-user --net"));
        let in_switch = switch.enter("--net");
        shell(&in_switch, "ip link add switch up type bridge");

        let host = |(index, name)| {
            let unshare = words("unshare --net --uts --pid --fork --mount-proc");
            let host = Holder::start([switch.enter(""), unshare].concat());
            let (cable, pid) = (format!("port{index} up master switch"), host.0.id());
            shell(&in_switch, &format!("ip link add {cable} type veth peer name eth0 netns {pid}"));
            // The kernel sees a carrier a little later, and libfabric passes over an interface without.
            let set_up = format!(
                "mount -t tmpfs shm /dev/shm
                 hostname {name}
                 ip link set lo up
                 ip address add {}/24 dev eth0
                 ip link set eth0 up
                 timeout 30 sh -c 'until ip link show eth0 | grep -q state.UP; do sleep 0.01; done'",
                address(index)
            );
            shell(&host.enter_host(), &set_up);
            host
        };
        Self { hosts: names.iter().enumerate().map(host).collect(), _switch: switch }
    }

    /// The command that runs its arguments on `host`, with nothing to sway libfabric's choice.
    pub(crate) fn login(&self, host: usize) -> Vec<String> {
        [self.hosts[host].enter_host(), words("env -u FI_PROVIDER -u FI_TCP_IFACE")].concat()
    }
}

/// A process that keeps namespaces alive until its input ends.
struct Holder(Child);

impl Holder {
    /// Returns when `unshare` has made the namespaces.
    fn start(unshare: Vec<String>) -> Self {
        let mut command = script(&unshare, "echo; exec cat");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut holder =
            Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}; {NEEDS}")));
        let has_spoken = holder.0.stdout.as_mut().unwrap().read_exact(&mut [0]).is_ok();
        assert!(has_spoken, "{command:?} failed; {NEEDS}");
        holder
    }

    /// The command that runs its arguments in this user namespace, and the others that `flags` name.
    fn enter(&self, flags: &str) -> Vec<String> {
        words(&format!("nsenter --target {} --user --preserve-credentials {flags}", self.0.id()))
    }

    fn enter_host(&self) -> Vec<String> {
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

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

fn script(wrapper: &[String], lines: &str) -> Command {
    let mut command = Command::new(&wrapper[0]);
    command.args(&wrapper[1..]).args(["sh", "-ec", lines]);
    command
}

fn shell(wrapper: &[String], lines: &str) {
    let output = script(wrapper, lines).output();
    let output = output.unwrap_or_else(|error| panic!("{wrapper:?}: {error}; {NEEDS}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{lines}\nfailed with {complaint}\n{NEEDS}");
}
