//! Which provider, device and interface a rank uses.

use crate::endpoint::Domain;
use crate::failure::Failure;
use crate::fallback::uses_sockets;
use crate::host::Host;
use crate::info::{self, Info, Needs};
use crate::offers::{Offers, variable};
use crate::provider_class::ProviderClass;
use crate::ranking;
use allfold_net::Fabric;
use allfold_oob::interface::{self, Choice};
use allfold_transport::support::{StartUpLog, agree, kernel_id};
use allfold_transport::{ConnectError, Exchange, Group};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::sync::atomic::AtomicPtr;
use std::sync::{Arc, OnceLock};

/// No message of the transport is longer, so adapters whose limits are above this go together.
const LONGEST_MESSAGE_BYTES: usize = 8 << 20;

/// The provider, device and interface that the user has asked for. If they are not available, nothing
/// else is used instead.
#[doc(alias = "FabricRequest")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    /// Such as `verbs`, or `verbs;ofi_rxm`. If `None`, libfabric's `FI_PROVIDER` applies.
    pub provider: Option<String>,
    /// Such as `mlx5_0`.
    pub device: Option<String>,
    /// Such as `ib0`, one of its addresses, or a subnet.
    pub interface: Option<String>,
}

/// A usable result of `fi_getinfo`, paired with an interface.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) fabric: Fabric,
    pub(crate) ip: IpAddr,
    pub(crate) info: Arc<Info>,
}

/// What libfabric would give the first rank on this host, in a job that spans hosts.
pub fn choose_here(request: &Wish) -> Result<Fabric, String> {
    let interfaces = interface::local(request.interface.as_deref())?;
    let offers =
        Offers::query(request.provider.as_deref(), Needs::Messages, (true, interfaces.first()))?;
    Ok(offers.best(request, &interfaces)?.swap_remove(0).fabric)
}

/// All that this host's usual providers offer, or those in `FI_PROVIDER`, in order of preference.
pub fn available() -> Result<Vec<Fabric>, String> {
    Offers::query(None, Needs::Messages, (true, None))?.all()
}

/// Whether this rank should reach other hosts through libfabric: a provider, a device or its tcp provider's interface is asked for,
/// or libfabric can use an RDMA adapter. A host without an active adapter does not load libfabric.
pub fn wants_fabric(request: &Wish) -> bool {
    request.provider.is_some()
        || request.device.is_some()
        || variable("FI_TCP_IFACE").is_some()
        || variable("FI_PROVIDER").is_some_and(|list| !ranking::listed(&list).is_empty())
        || Host::read().adapters.iter().any(|adapter| adapter.is_active)
            && choose_here(request).is_ok_and(|fabric| !uses_sockets(&fabric.provider))
}

/// Chooses an offer for each rank. All ranks of `group` call this together, and all fail or none. Their
/// offers have the same provider, protocol, bits of tag and longest message.
pub(crate) fn agree_on_offer(
    request: &Wish,
    interfaces: &Choice,
    group: &Group,
    exchange: &mut dyn Exchange,
) -> Result<Offer, ConnectError> {
    agree_on_offer_for(Needs::Messages, request, interfaces, group, exchange)
}

/// As [`agree_on_offer`], for an endpoint that has other needs than the transport's.
pub(crate) fn agree_on_offer_for(
    needs: Needs,
    request: &Wish,
    interfaces: &Choice,
    group: &Group,
    exchange: &mut dyn Exchange,
) -> Result<Offer, ConnectError> {
    let best = Offers::query(
        request.provider.as_deref(),
        needs,
        (interfaces.spans_hosts, Some(&interfaces.interface)),
    )
    .and_then(|offers| offers.best(request, &interfaces.ranked))
    .map_err(|reason| format!("cannot use the fabric: {reason}"))
    .and_then(|best| match interfaces.spans_hosts && best[0].ip.is_loopback() {
        true => Err(format!(
            "would use the interface {}, which the job's other hosts cannot reach; set \
                 ALLFOLD_INTERFACE to another",
            best[0].fabric.interface
        )),
        false => Ok(best),
    });
    let (mut best, keys) = agree(exchange, best, |best| key_of(best))?;
    let offer = best.swap_remove(ranking::turn(&keys, group.rank) % best.len());
    log(&offer.fabric, request, best.len());
    let endpoint = offer.info.endpoint();
    exchange.require_same(&format!(
        "the provider {} on IPv{}, with protocol {}.{}, {} bits of tag and messages of up to {} bytes",
        offer.fabric.provider,
        if offer.ip.is_ipv4() { 4 } else { 6 },
        endpoint.protocol,
        endpoint.protocol_version,
        offer.info.tag_bits(),
        endpoint.max_msg_size.min(LONGEST_MESSAGE_BYTES),
    ))?;
    keep_a_domain_open(&offer);
    Ok(offer)
}

/// `equals` is the number of other devices that are just as good.
fn log(fabric: &Fabric, request: &Wish, equals: usize) {
    let reason = match (&request.provider, variable("FI_PROVIDER")) {
        (Some(_), _) => "ALLFOLD_PROVIDER says so".to_owned(),
        (None, Some(list)) => format!("FI_PROVIDER is {list:?}"),
        (None, None) => "no preferred provider offers an endpoint here".to_owned(),
    };
    StartUpLog::line(
        "provider",
        format_args!("{} of libfabric {}", fabric.provider, fabric.version),
        reason,
    );
    let reason = match equals {
        _ if request.device.is_some() => "ALLFOLD_DEVICE says so".to_owned(),
        _ if uses_sockets(&fabric.provider) => "that is the chosen interface".to_owned(),
        0 => "it is the nearest of the fastest".to_owned(),
        _ => format!("the host's ranks take the {} nearest of the fastest in turn", equals + 1),
    };
    StartUpLog::line("adapter", format_args!("{} on {}", fabric.device, fabric.interface), reason);
}

/// Equal for ranks that run on one kernel and have the same devices to choose from.
fn key_of(best: &[Offer]) -> Vec<u8> {
    let kernel = kernel_id().unwrap_or_default();
    let devices = Vec::from_iter(best.iter().map(|offer| &offer.fabric.device));
    BuildHasherDefault::<DefaultHasher>::new().hash_one((kernel, devices)).to_le_bytes().into()
}

/// Keeps one domain open until the process ends. For its registration cache, libfabric patches `munmap`
/// and related functions when the first domain opens, and undoes the patch when the last one closes.
/// Either can crash a thread that is in such a function. So it must happen once, before allfold has a thread.
fn keep_a_domain_open(offer: &Offer) {
    // Never read. It keeps the domain reachable, or leak checkers would report it.
    static DOMAIN: OnceLock<AtomicPtr<Result<Domain, Failure>>> = OnceLock::new();
    // If this fails, opening the endpoint's own domain fails too, and that error is reported.
    let open = || offer.info.library.with_defaults(info::DEFAULTS, || Domain::open(&offer.info));
    if ProviderClass::of(&offer.fabric.provider) != ProviderClass::Stream {
        DOMAIN.get_or_init(|| Box::into_raw(Box::new(open())).into());
    }
}
