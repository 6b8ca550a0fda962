//! Opens a rank's endpoint, and tells it the addresses of the job's ranks.

use crate::backpressure::Backpressure;
use crate::choice::{self, Offer};
use crate::deferred::DeferredClose;
use crate::endpoint::{Domain, Endpoint};
use crate::failure::{Explainer, Failure};
use crate::provider_class::ProviderClass;
use crate::registrations::Registrations;
use crate::rendezvous::{MAX_SEGMENTS, Rendezvous};
use crate::transfers::Transfers;
use crate::wire::{HEADER_BYTES, OfiWire};
use crate::{Wish, info};
use allfold_net::{Backend, Inbox, Opened, Options};
use allfold_ofi_sys::{FI_ENOMEM, FI_SEND};
use allfold_oob::interface;
use allfold_oob::tcp::Channel;
use allfold_transport::support::agree;
use allfold_transport::{ConnectError, Exchange, Group, Limits, MAX_ALIGN};
use memmap2::MmapMut;
use nix::libc;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// A segment is folded while it is still in L2, and is long enough to hide what it costs to post.
const SEGMENT_BYTES: usize = 256 << 10;

/// Longer rounds spread the stop at the end of each over more bytes, and take more memory.
pub const ROUND_BYTES: usize = 2 << 20;

/// The longest message that travels in a frame, and so saves a trip at the cost of two copies. The frame fits one
/// buffer of ofi_rxm.
const EAGER_BYTES: usize = (16 << 10) - HEADER_BYTES;

/// The longest message that travels in a frame on a socket, where a trip takes far longer.
const STREAM_EAGER_BYTES: usize = 64 << 10;

/// About how much more memory an open endpoint of verbs has locked once it has sent long messages.
const LOCKED_BYTES: usize = 32 << 20;

/// How long a rank that is starting up may take to answer a first contact.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(60);

/// The [`Backend`] for libfabric. It uses what the request asks for, or fails.
#[derive(Clone, Debug, Default)]
pub struct Ofi(pub Wish);

impl Backend for Ofi {
    fn open(
        &self,
        options: Options,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Opened, ConnectError> {
        let choice = interface::agree(self.0.interface.as_deref(), job, exchange)?;
        let offer = choice::agree_on_offer(&self.0, &choice, job, exchange)?;
        let (Offer { fabric, info, .. }, limits) = (&offer, limits(&offer, options));
        let channel = Channel::connect(job, exchange, &choice.interface, options.silence)?;

        let place = format!("{}, device {}", fabric.provider, fabric.device);
        let explainer =
            Explainer { library: info.library, place, locks_memory: info.locks_memory() };
        let refusal =
            |explainer: &Explainer, it| format!("cannot use the fabric: {}", explainer.explain(it));
        let deferred = (fabric.provider == "shm").then(DeferredClose::join);
        let opened = open(&offer, job.size()).map_err(|failure| refusal(&explainer, failure));
        let (((endpoint, domain), _), names) = agree(exchange, opened, |(_, name)| name.clone())?;

        let class = ProviderClass::of(&fabric.provider);
        let backpressure = is_stream(&offer).then(Backpressure::default);
        let eager_bytes = if is_stream(&offer) { STREAM_EAGER_BYTES } else { EAGER_BYTES };
        // Before the wire, which must be dropped first.
        let mut inbox = Inbox::default();
        let mut wire = Box::new(OfiWire {
            transfers: Transfers::new(endpoint, (job, names), domain.inject_bytes(), backpressure),
            registrations: Registrations::new(class != ProviderClass::Other),
            domain: Some(domain),
            deferred,
            rendezvous: Rendezvous::new(limits.segment_bytes),
            class,
            eager_bytes: eager_bytes.min(limits.segment_bytes),
            channel: channel.clone(),
            explainer,
            polls: 0,
            reports: 0,
        });
        let listening = wire.listen(&mut inbox).map_err(|it| refusal(&wire.explainer, it));
        agree(exchange, listening, |()| Vec::new())?;
        if ["shm", "psm3"].contains(&fabric.provider.as_str()) {
            let met = introduce(&mut wire, &mut inbox, job);
            agree(exchange, met.map_err(|it| refusal(&wire.explainer, it)), |()| Vec::new())?;
        }
        let (has_sockets, credits_early) = (is_stream(&offer), class == ProviderClass::Verbs);
        Ok(Opened {
            wire,
            inbox,
            channel,
            name: "ofi",
            fabric: offer.fabric,
            limits,
            has_sockets,
            credits_early,
        })
    }
}

/// Has every rank make its first contact with every other, while all are there to answer. psm3 aborts the process
/// if a peer does not answer its first contact. shm in libfabric 2.6 crashes on a long first message from a rank of
/// the same process.
fn introduce(wire: &mut OfiWire, inbox: &mut Inbox, job: &Group) -> Result<(), Failure> {
    let (own, since) = (wire.transfers.rank, Instant::now());
    let mut peers = job.job_ranks.iter().filter(|&&peer| peer != own);
    peers.try_for_each(|&peer| wire.send_report(peer, false, inbox))?;
    while wire.reports + 1 < job.size() || wire.transfers.is_sending() {
        if since.elapsed() > FIRST_CONTACT_TIMEOUT {
            return Err(Failure::new("the first contact with all ranks", libc::ETIMEDOUT));
        }
        wire.progress(inbox)?;
        std::thread::yield_now();
    }
    Ok(())
}

/// The wanted sizes, as far as the provider allows them.
fn limits(offer: &Offer, options: Options) -> Limits {
    let wanted = options
        .limits
        .map_or((SEGMENT_BYTES, ROUND_BYTES), |it| (it.segment_bytes, it.round_bytes));
    let segment_bytes = wanted.0.min(offer.info.endpoint().max_msg_size).max(MAX_ALIGN);
    let mut limits = Limits::new(wanted.1.clamp(MAX_ALIGN, MAX_SEGMENTS * segment_bytes));
    limits.segment_bytes = segment_bytes;
    limits
}

fn is_stream(offer: &Offer) -> bool {
    writes_to_sockets(&offer.fabric.provider)
}

/// Whether a transport over `provider` reports that it uses sockets.
pub fn writes_to_sockets(provider: &str) -> bool {
    ProviderClass::of(provider) == ProviderClass::Stream
}

/// Opens an endpoint for a group of `ranks`. Also returns its domain and its name.
fn open(offer: &Offer, ranks: usize) -> Result<((Endpoint, Domain), Vec<u8>), Failure> {
    // Above 16 KiB ofi_rxm would use a rendezvous, which on a socket gains nothing and takes three more
    // trips. Credits bound what a reader must buffer.
    let frame = (HEADER_BYTES + STREAM_EAGER_BYTES).to_string();
    let eager = [("FI_OFI_RXM_EAGER_LIMIT", frame.as_str())];
    let defaults = [info::DEFAULTS, if is_stream(offer) { &eager } else { &[] }].concat();
    offer.info.library.with_defaults(&defaults, || {
        let mut domain = Domain::open(&offer.info)?;
        // SAFETY: from here on the two stay together, with the endpoint to be dropped first.
        let mut endpoint = unsafe { Endpoint::open(&mut domain, ranks) }?;
        // The provider locks its buffers only when it needs them. A low limit is better found now.
        if endpoint.is_under_lock_limit() {
            let mut memory =
                MmapMut::map_anon(LOCKED_BYTES).or(Err(Failure::new("mmap", FI_ENOMEM)))?;
            // SAFETY: the registration is dropped at once.
            unsafe {
                endpoint.register(NonNull::from(&mut *memory).cast(), LOCKED_BYTES, FI_SEND)
            }?;
        }
        let name = endpoint.name()?;
        Ok(((endpoint, domain), name))
    })
}
