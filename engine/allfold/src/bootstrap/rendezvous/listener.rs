//! Where rank 0 listens.

use crate::bootstrap::launch::Launch;
use crate::bootstrap::root::{Root, outer_interfaces};
use allfold_oob::{Claim, Deadline, Listener, Stream};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// How many connections may be in their handshake, beyond one for each rank.
const SPARE_CONNECTIONS: usize = 16;

/// How long a root whose name leads to the loopback interface listens only there. A job on one host
/// has mostly connected by then. A job across hosts starts this much later.
const LOOPBACK_ONLY: Duration = Duration::from_secs(1);

pub(super) struct RootListener {
    listener: Listener,
    /// When to listen on the host's other interfaces too, and at which port.
    widening: Option<(Deadline, u16)>,
}

impl RootListener {
    /// Listens at those of the root's addresses that are this host's.
    pub(super) fn open(root: &Root, launch: &Launch) -> io::Result<Self> {
        let mut listener = Listener::new(launch.key(), launch.size + SPARE_CONNECTIONS);
        let (mut is_bound, mut failure) = (false, None);
        for address in &root.addresses {
            match listener.bind(address) {
                Ok(_) => is_bound = true,
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure.filter(|_| !is_bound) {
            return Err(error);
        }
        let port = root.outer_port.filter(|_| !launch.is_one_host);
        let widening = port.map(|port| (Deadline::after(Some(LOOPBACK_ONLY)), port));
        Ok(Self { listener, widening })
    }

    /// See [`Listener::wait`].
    pub(super) fn wait(
        &mut self,
        deadline: Deadline,
        other: Option<BorrowedFd<'_>>,
    ) -> io::Result<Vec<(Claim, Stream)>> {
        if let Some((_, port)) = self.widening.take_if(|(when, _)| when.has_passed()) {
            for interface in outer_interfaces()? {
                // The root's name may have led to this address already.
                let _ = self.listener.bind(&interface.socket_address(interface.ip, port).into());
            }
        }
        let wake = self.widening.map_or(deadline, |(when, _)| deadline.earlier(when));
        self.listener.wait(wake, other)
    }
}

/// Raises the soft limit on open files until it is dropped. The usual 1,024 are too few for a large job.
pub(super) struct RaisedFileLimit {
    soft: rlim_t,
    hard: rlim_t,
}

impl RaisedFileLimit {
    /// `None` if the ranks take less than half of the limit, or if it cannot be raised.
    pub(super) fn new(ranks: usize) -> Option<Self> {
        let wanted = (ranks + SPARE_CONNECTIONS) as rlim_t;
        let limits = getrlimit(Resource::RLIMIT_NOFILE).ok();
        let (soft, hard) = limits.filter(|&(soft, _)| soft < 2 * wanted)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(soft + wanted), hard).ok()?;
        Some(Self { soft, hard })
    }
}

impl Drop for RaisedFileLimit {
    fn drop(&mut self) {
        // Lowering a soft limit cannot fail.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, self.soft, self.hard);
    }
}
