//! An allfold transport over plain TCP sockets, which needs no library.
//!
//! Two ranks connect when they first talk, and prove to each other that they hold the job's secret. That one
//! connection carries the [frames](allfold_net) of all their communicators. The kernel copies a payload straight
//! from the caller's memory, and straight into the buffer from which it is folded.

mod link;
mod peer;
mod sockets;

use allfold_net::{Backend, Fabric, Inbox, Opened, Options};
use allfold_oob::interface::{self, Interface};
use allfold_oob::tcp::Channel;
use allfold_transport::{ConnectError, Exchange, Group, Limits};
use sockets::Sockets;

/// The kernel's buffers for a round, and the round's view, should stay in L2. Shorter rounds stop more often.
pub const ROUND_BYTES: usize = 512 << 10;

/// The bytes that are read at once, and then folded while the next bytes are on their way.
const SEGMENT_BYTES: usize = 256 << 10;

/// The [`Backend`] for plain sockets.
#[derive(Clone, Debug, Default)]
pub struct Tcp {
    /// The interface that the user has asked for; see [`interface::agree`].
    pub interface: Option<String>,
}

/// How a rank that uses `interface` describes its network.
pub fn fabric(interface: &Interface) -> Fabric {
    let [device, interface] = [interface.name.clone(), interface.name.clone()];
    Fabric { provider: "tcp".into(), device, interface, version: String::new() }
}

impl Backend for Tcp {
    fn open(
        &self,
        options: Options,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Opened, ConnectError> {
        let interface = interface::agree(self.interface.as_deref(), job, exchange)?.interface;
        let channel = Channel::connect(job, exchange, &interface, options.silence)?;
        let port = channel.open_port(job, exchange, &interface)?;
        let mut tuned = Limits::new(ROUND_BYTES);
        tuned.segment_bytes = SEGMENT_BYTES;
        let limits = options.limits.unwrap_or(tuned);
        Ok(Opened {
            wire: Box::new(Sockets::new(port, job.job_ranks[job.rank], limits)),
            inbox: Inbox::default(),
            channel,
            name: "tcp",
            fabric: fabric(&interface),
            limits,
            has_sockets: true,
            // A writer that has exited would answer a credit with a reset, and not send a lost packet again.
            credits_early: false,
        })
    }
}
