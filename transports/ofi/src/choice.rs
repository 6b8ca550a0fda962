//! Which provider, device and interface a rank uses.

use crate::failure::{Failure, exhausted_limit};
use crate::info::{self, Info};
use crate::wire::MIN_TAG_BITS;
use allfold_net::Fabric;
use allfold_ofi_sys::Library;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use std::net::IpAddr;
use std::sync::Arc;

/// The providers that are used without being asked for, in order of preference.
const DEFAULT_PROVIDERS: [&str; 2] = ["verbs", "tcp"];

/// The provider, device and interface that the user has asked for. If they are not available, nothing
/// else is used instead.
#[doc(alias = "FabricRequest")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    /// Such as `verbs`, or `verbs;ofi_rxm`. If `None`, libfabric's `FI_PROVIDER` applies.
    pub provider: Option<String>,
    /// Such as `mlx5_0`.
    pub device: Option<String>,
    /// Such as `ib0`, or one of its addresses.
    pub interface: Option<String>,
}

/// A usable result of `fi_getinfo`, paired with an interface.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) fabric: Fabric,
    pub(crate) ip: IpAddr,
    pub(crate) info: Arc<Info>,
}

/// What a rank on this host would use in a job that spans hosts.
pub fn choose_here(request: &Wish) -> Result<Fabric, String> {
    choose(info::load(1)?, request, true).map(|offer| offer.fabric)
}

/// All that the default providers offer here, or those in `FI_PROVIDER`, in order of preference.
pub fn available() -> Result<Vec<Fabric>, String> {
    let library = info::load(1)?;
    offers(library, None, true).map(distinct).map_err(|failure| failure.explain(library, false))
}

/// Whether a provider or device is asked for, or this host has an RDMA device.
pub fn wants_fabric(request: &Wish) -> bool {
    let has_device = || std::fs::read_dir("/sys/class/infiniband").is_ok_and(|it| it.count() > 0);
    request.provider.is_some()
        || request.device.is_some()
        || variable("FI_PROVIDER").is_some()
        || has_device()
}

/// The best offer that matches `request`. A job on one host prefers the loopback interface.
pub(crate) fn choose(
    library: &'static Library,
    request: &Wish,
    spans_hosts: bool,
) -> Result<Offer, String> {
    let normalise = |name: &Option<String>| name.as_ref().map(|name| name.trim().to_lowercase());
    let [provider, device, interface] =
        [&request.provider, &request.device, &request.interface].map(normalise);
    let explain = |failure: Failure| failure.explain(library, false);
    let all = offers(library, provider.as_deref(), spans_hosts).map_err(explain)?;
    let matches = |Offer { fabric, ip, .. }: &&Offer| {
        let is_interface =
            |name: &String| name.eq_ignore_ascii_case(&fabric.interface) || name.parse() == Ok(*ip);
        device.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&fabric.device))
            && interface.as_ref().is_none_or(is_interface)
    };
    all.iter().find(matches).cloned().ok_or_else(|| match exhausted_limit() {
        Some(limit) => format!("libfabric finds no endpoint; {}", limit.cure()),
        None => explain_no_match(library, request, all, spans_hosts).unwrap_or_else(explain),
    })
}

fn offers(
    library: &'static Library,
    provider: Option<&str>,
    spans_hosts: bool,
) -> Result<Vec<Offer>, Failure> {
    let mut infos = Vec::new();
    for &name in provider.as_ref().map_or(&DEFAULT_PROVIDERS[..], std::slice::from_ref) {
        infos.extend(Info::offers(library, Some(name), false)?);
    }
    // libfabric filters by `FI_PROVIDER`, which may name any other provider.
    if infos.is_empty() && provider.is_none() && variable("FI_PROVIDER").is_some() {
        infos = Info::offers(library, None, false)?;
    }
    infos.retain(|info| 64 - info.endpoint().mem_tag_format.leading_zeros() >= MIN_TAG_BITS);
    // verbs also offers InfiniBand's own addresses, and then fails to open them.
    infos.retain(|info| info.ip().is_some() || !info.provider().starts_with("verbs"));

    let (interfaces, (major, minor)) = (interfaces()?, library.version);
    let mut offers = Vec::new();
    for info in infos.into_iter().map(Arc::new) {
        // An IP address itself shows how far an endpoint reaches. Otherwise libfabric is asked.
        if spans_hosts
            && info.ip().is_none()
            && Info::offers(library, Some(&info.provider()), true)?.is_empty()
        {
            continue;
        }
        // A provider without IP addresses is paired with every interface, for the out-of-band channel.
        for (name, ip) in interfaces.iter().filter(|(_, ip)| info.ip().is_none_or(|own| own == *ip))
        {
            let (provider, device) = (info.provider(), info.device());
            let version = format!("{major}.{minor}");
            let fabric = Fabric { provider, device, interface: name.clone(), version };
            offers.push(Offer { fabric, ip: *ip, info: Arc::clone(&info) });
        }
    }
    // Equal offers keep libfabric's order, which puts the faster interface first.
    offers.sort_by_key(|Offer { fabric, ip, .. }| {
        let preference = DEFAULT_PROVIDERS
            .iter()
            .position(|&one| fabric.provider.split(';').next() == Some(one));
        // A provider's own endpoints are faster than a layer's, and those over datagrams are slowest.
        let (is_layered, is_slow) =
            (fabric.provider.contains(';'), fabric.provider.ends_with("ofi_rxd"));
        (is_slow, preference, is_layered, ip.is_loopback() == spans_hosts, ip.is_ipv6())
    });
    Ok(offers)
}

/// The addresses of the interfaces that are up. A link-local address means nothing to another host.
fn interfaces() -> Result<Vec<(String, IpAddr)>, Failure> {
    let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let all = getifaddrs().map_err(|errno| Failure::new("getifaddrs", errno as i32))?;
    Ok(all
        .filter(|one| one.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|one| Some((one.interface_name, ip_of(&one.address?)?)))
        .filter(|(_, ip)| !is_link_local(ip))
        .collect())
}

pub(crate) fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
}

fn distinct(offers: Vec<Offer>) -> Vec<Fabric> {
    offers.into_iter().fold(Vec::new(), |mut fabrics, offer| {
        if !fabrics.contains(&offer.fabric) {
            fabrics.push(offer.fabric);
        }
        fabrics
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Says what was asked for, what there is, and which of libfabric's variables may hide the rest.
fn explain_no_match(
    library: &'static Library,
    request: &Wish,
    of_provider: Vec<Offer>,
    spans_hosts: bool,
) -> Result<String, Failure> {
    let parts = [
        ("provider", &request.provider),
        ("device", &request.device),
        ("interface", &request.interface),
    ];
    let asked =
        parts.iter().filter_map(|(what, name)| Some(format!("{what} {:?}", name.as_ref()?)));
    let filters = ["FI_PROVIDER", "FI_TCP_IFACE", "FI_VERBS_IFACE", "FI_VERBS_DEVICE_NAME"];
    let filters = filters.iter().filter_map(|name| Some(format!("{name}={:?}", variable(name)?)));
    let mut text = match Vec::from_iter(asked.chain(filters)).join(", ") {
        terms if terms.is_empty() => "libfabric offers no endpoint of verbs or tcp".to_owned(),
        terms => format!("libfabric offers no endpoint for {terms}"),
    };
    let provider = request.provider.as_deref().map(|name| name.trim().to_lowercase());
    if spans_hosts
        && of_provider.is_empty()
        && !offers(library, provider.as_deref(), false)?.is_empty()
    {
        text += " that reaches other hosts";
    }
    let others = if of_provider.is_empty() { offers(library, None, true)? } else { of_provider };
    let describe =
        |one: Fabric| format!("{} on device {} ({})", one.provider, one.device, one.interface);
    let others = Vec::from_iter(distinct(others).into_iter().map(describe));
    if !others.is_empty() {
        text += &format!("; it offers {}", others.join(", "));
    }
    if request
        .provider
        .as_ref()
        .or(variable("FI_PROVIDER").as_ref())
        .is_some_and(|name| name.contains("verbs"))
    {
        text += "; verbs needs an active port whose interface has an IP address";
    }
    let loaded = info::providers(library)?.join(", ");
    Ok(format!("{text}; the providers that it has loaded are {loaded}"))
}
