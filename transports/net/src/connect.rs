//! Opens a rank's wire with the job's first communicator, and adds each later communicator to it.

use crate::bell::Backoff;
use crate::{Failure, Focus, Inbox, Network, Wire};
use allfold_oob::tcp::Channel;
use allfold_transport::support::{ForkGuard, SharedBoard, agree};
use allfold_transport::{ConnectError, Connector, Exchange, Group, Limits};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A host that does not answer for this long is taken to be gone. A shorter time finds that out sooner,
/// but fails jobs that a brief network outage would only have delayed.
pub const DEFAULT_SILENCE: Duration = Duration::from_secs(20);

/// A provider, device and interface through which a rank reaches other hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fabric {
    /// libfabric's provider, followed by any that is layered over it: `verbs;ofi_rxm`, say.
    pub provider: String,
    /// What libfabric calls the domain.
    pub device: String,
    /// The network interface at whose address the rank is reached.
    pub interface: String,
    /// The version of libfabric, or nothing where it is not used.
    pub version: String,
}

/// The settings that all back ends take.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long a host may answer nothing before its ranks are lost.
    pub silence: Duration,
    /// Replaces the back end's tuned sizes.
    pub limits: Option<Limits>,
}

/// A kind of network.
pub trait Backend: Send + Sync + 'static {
    /// Opens this rank's wire to all ranks of the job. They call this together, and it fails on all or on none.
    fn open(
        &self,
        options: Options,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Opened, ConnectError>;
}

/// A wire, and what its communicators need to know of it.
#[expect(missing_docs, reason = "the types and the transport's methods describe these fields")]
pub struct Opened {
    pub wire: Box<dyn Wire>,
    /// The wire may have taken blocks from its pool already.
    pub inbox: Inbox,
    pub channel: Arc<Channel>,
    pub name: &'static str,
    pub fabric: Fabric,
    pub limits: Limits,
    pub has_sockets: bool,
    /// Whether a writer may be sent a credit that it does not wait for, and may never read.
    pub credits_early: bool,
}

/// The wire and the inbox, which any communicator's call drives for all. The fields are dropped in this order.
pub(crate) struct Endpoint {
    pub(crate) wire: Box<dyn Wire>,
    pub(crate) inbox: Inbox,
    pub(crate) credits_early: bool,
    backoff: Arc<Backoff>,
}

impl Endpoint {
    /// Polls the wire once, and returns whether anything has moved.
    #[inline]
    pub(crate) fn poll(&mut self, focus: Focus) -> Result<bool, Failure> {
        let has_moved = self.wire.poll(focus, &mut self.inbox)?;
        if has_moved {
            self.backoff.reset();
        }
        Ok(has_moved)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.wire.shut_down(&mut self.inbox);
    }
}

/// What all communicators of one rank have in common.
pub(crate) struct Shared {
    /// Closing a forked child's copy would cut the parent's connections.
    pub(crate) endpoint: ForkGuard<Mutex<Endpoint>>,
    pub(crate) backoff: Arc<Backoff>,
    channel: Arc<Channel>,
    pub(crate) name: &'static str,
    pub(crate) fabric: Fabric,
    pub(crate) limits: Limits,
    pub(crate) has_sockets: bool,
}

impl Shared {
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Endpoint> {
        self.endpoint.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Connects ranks over a [`Backend`].
#[derive(Clone)]
pub struct NetworkConnector {
    backend: Arc<dyn Backend>,
    pub(crate) options: Options,
    /// Set once the job's first group is connected.
    shared: Option<Arc<Shared>>,
}

impl NetworkConnector {
    /// A connector with the default options.
    pub fn new(backend: impl Backend) -> Self {
        let options = Options { silence: DEFAULT_SILENCE, limits: None };
        Self { backend: Arc::new(backend), options, shared: None }
    }

    /// Sets [`Options::silence`].
    #[must_use]
    pub fn with_silence(mut self, silence: Duration) -> Self {
        self.options.silence = silence;
        self
    }

    /// Replaces the tuned sizes, so that tests reach segments and pieces with short vectors.
    #[must_use]
    pub fn with_sizes(mut self, segment_bytes: usize, round_bytes: usize) -> Self {
        self.options.limits.insert(Limits::new(round_bytes)).segment_bytes = segment_bytes;
        self
    }

    fn open(&self, job: &Group, exchange: &mut dyn Exchange) -> Result<Arc<Shared>, ConnectError> {
        let Opened { wire, inbox, channel, name, fabric, limits, has_sockets, credits_early } =
            self.backend.open(self.options, job, exchange)?;
        let backoff = Arc::<Backoff>::default();
        let endpoint = Endpoint { wire, inbox, credits_early, backoff: Arc::clone(&backoff) };
        let endpoint = ForkGuard::new(endpoint.into());
        Ok(Shared { endpoint, backoff, channel, name, fabric, limits, has_sockets }.into())
    }
}

impl Connector for NetworkConnector {
    type Transport = Network;

    fn connect(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<Network, ConnectError> {
        let shared = self.shared.clone().map_or_else(|| self.open(group, exchange), Ok)?;
        // Rank 0's random number identifies the communicator.
        let random = allfold_oob::random().map_err(|error| error.to_string());
        let bytes = if group.rank == 0 { size_of::<u64>() } else { 0 };
        let (_, all) = agree(exchange, random, |random| random[..bytes].to_vec())?;
        let id = u64::from_le_bytes(all[0][..].try_into().map_err(io::Error::other)?);

        // The last exchange comes after this, so that no frame or report of the communicator comes too early.
        let board = SharedBoard::default();
        let membership = shared.channel.register(id, &group.job_ranks, board.clone());
        let connector = Self { shared: Some(Arc::clone(&shared)), ..self.clone() };
        let network = membership.map(|it| Network::new(shared, (id, it, board), group, connector));
        Ok(agree(exchange, network, |_| Vec::new())?.0)
    }
}
