//! Hosts on a switch, made of namespaces.
//!
//! The switch is a bridge in a network namespace of its own. A host has its own network, `/dev/shm`,
//! name and process ids. When the namespaces go, the kernel kills the ranks in them.

use allfold_harness::namespaces::{HIDE_SYMBOLS, Holder, shell, words};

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
        Self::with(names, |host| format!("ip address add {}/24 dev eth0", address(host)), &["eth0"])
    }

    /// Hosts that have a cable to a switch for each of `networks`, in an interface of that name. The
    /// script that `set_up` returns for a host gives it its addresses.
    pub(crate) fn with(
        names: &[&str],
        set_up: impl Fn(usize) -> String,
        networks: &[&str],
    ) -> Self {
        let switch = Holder::start(words("unshare --map-root-user --net"));
        let in_switch = switch.enter("--net");
        for network in networks {
            shell(&in_switch, &format!("ip link add {network} up type bridge"));
        }

        let host = |(index, name)| {
            let unshare = words("unshare --net --uts --pid --fork --mount-proc");
            let host = Holder::start([switch.enter(""), unshare].concat());
            let mut script = format!(
                "mount -t tmpfs shm /dev/shm; {HIDE_SYMBOLS}; hostname {name}; ip link set lo up\n"
            );
            for (network, number) in networks.iter().zip(10 * (index + 1)..) {
                // An interface's index differs between hosts, as it may on real ones.
                let (port, pid) = (format!("port{number} up master {network}"), host.id());
                let cable =
                    format!("{port} index 1{number} type veth peer name {network} index {number}");
                shell(&in_switch, &format!("ip link add {cable} netns {pid}"));
                // The carrier comes a little later, and libfabric ignores an interface that has none.
                script += &format!(
                    "ip link set {network} addrgenmode none; ip link set {network} up
                     timeout 30 sh -c 'until ip link show {network} | grep -q state.UP; do sleep 0.01; done'\n"
                );
            }
            shell(&host.enter_host(), &(script + &set_up(index)));
            host
        };
        Self { hosts: names.iter().enumerate().map(host).collect(), _switch: switch }
    }

    /// The command that runs its arguments on `host`, without variables that affect libfabric's choice.
    pub(crate) fn login(&self, host: usize) -> Vec<String> {
        [self.hosts[host].enter_host(), words("env -u FI_PROVIDER -u FI_TCP_IFACE")].concat()
    }
}
