//! What libfabric offers on this host, in the terms of the [`ranking`].

use crate::choice::{Offer, Wish};
use crate::failure::{Failure, exhausted_limit};
use crate::host::Host;
use crate::info::{self, Info, Needs};
use crate::ranking::{self, Candidate, Described};
use allfold_net::Fabric;
use allfold_ofi_sys::Library;
use allfold_oob::interface::{self, Interface};
use std::ffi::CString;
use std::sync::Arc;

/// The offers of the providers that a rank may use.
pub(crate) struct Offers {
    library: &'static Library,
    host: Host,
    needs: Needs,
    providers: Vec<String>,
    infos: Vec<Arc<Info>>,
    /// One for each of `infos`.
    described: Vec<Described>,
}

impl Offers {
    /// Asks `provider`, or else those in `FI_PROVIDER`, or else those that suit this host. `interface`
    /// is the one that the rank would rather use.
    pub(crate) fn query(
        provider: Option<&str>,
        needs: Needs,
        (spans_hosts, interface): (bool, Option<&Interface>),
    ) -> Result<Self, String> {
        let (library, host) = (info::load()?, Host::read());
        let fi_provider = variable("FI_PROVIDER").unwrap_or_default();
        let providers = ranking::providers(provider, &fi_provider, &host);
        let explain = |failure: Failure| failure.explain(library, false);
        let ask_at = |wanted| Info::offers(library, wanted, needs, spans_hosts).map_err(explain);
        let ask = |name| ask_at((name, None));
        let mut infos = Vec::new();
        for name in &providers {
            infos.extend(ask(Some(name))?);
        }
        // `FI_PROVIDER` may exclude the usual providers and leave others.
        if infos.is_empty() && provider.is_none() && !fi_provider.is_empty() {
            infos = ask(None)?;
        }
        if let Some(&Interface { ip, scope_id, .. }) = interface {
            // Several interfaces may have one link-local address.
            infos.retain(|info| [0, scope_id].contains(&info.scope_id()));
            // Unasked, tcp offers no routable address on `lo`.
            let has_tcp = providers.iter().any(|name| ranking::core(name) == "tcp");
            let is_missing = infos.iter().all(|info| info.ip() != Some(ip));
            if has_tcp && is_missing && scope_id == 0 && variable("FI_TCP_IFACE").is_none() {
                let source = CString::new(ip.to_string()).expect("an address has no NUL");
                infos.extend(ask_at((Some("tcp"), Some(&source)))?);
            }
        }
        let describe = |info: &Info| Described {
            provider: info.provider(),
            device: info.device(),
            adapter: info.adapter(),
            ip: info.ip(),
            fabric: info.fabric(),
            bits_per_second: info.link().map_or(0, |link| link.speed as u64),
        };
        let described = infos.iter().map(describe).collect();
        let infos = infos.into_iter().map(Arc::new).collect();
        Ok(Self { library, host, needs, providers, infos, described })
    }

    /// The offers that match `request` and that are equally good for this rank. There is at least one.
    pub(crate) fn best(
        &self,
        request: &Wish,
        interfaces: &[Interface],
    ) -> Result<Vec<Offer>, String> {
        let mut ranked = ranking::rank(&self.described, &self.providers, interfaces, &self.host);
        if let Some(asked) = request.device.as_deref().map(str::trim) {
            ranked.retain(|Candidate { offer, .. }| {
                [&offer.device, &offer.adapter].iter().any(|name| name.eq_ignore_ascii_case(asked))
            });
        }
        match &ranking::nearest(&ranked, request.interface.is_some(), &self.host)[..] {
            [] => Err(match exhausted_limit() {
                Some(limit) => format!("libfabric finds no endpoint; {}", limit.cure()),
                None => self.explain_no_match(request)?,
            }),
            nearest => Ok(nearest.iter().map(|one| self.offer(one)).collect()),
        }
    }

    /// Every usable offer on any interface, best first.
    pub(crate) fn all(&self) -> Result<Vec<Fabric>, String> {
        let (interfaces, mut all) = (interface::local(None)?, Vec::new());
        for one in ranking::rank(&self.described, &self.providers, &interfaces, &self.host) {
            let fabric = self.offer(&one).fabric;
            if !all.contains(&fabric) {
                all.push(fabric);
            }
        }
        Ok(all)
    }

    fn offer(&self, &Candidate { index, offer, interface, .. }: &Candidate<'_>) -> Offer {
        let (major, minor) = self.library.version;
        let fabric = Fabric {
            provider: offer.provider.clone(),
            device: offer.device.clone(),
            interface: interface.name.clone(),
            version: format!("{major}.{minor}"),
        };
        Offer { fabric, ip: interface.ip, info: Arc::clone(&self.infos[index]) }
    }

    /// Says what was asked for, what there is, and which of libfabric's variables may hide the rest.
    fn explain_no_match(&self, request: &Wish) -> Result<String, String> {
        let Wish { provider, device, interface } = request;
        let parts = [("provider", provider), ("device", device), ("interface", interface)];
        let asked =
            parts.iter().filter_map(|(what, name)| Some(format!("{what} {:?}", name.as_ref()?)));
        let filters = ["FI_PROVIDER", "FI_TCP_IFACE", "FI_VERBS_IFACE", "FI_VERBS_DEVICE_NAME"];
        let filters =
            filters.iter().filter_map(|name| Some(format!("{name}={:?}", variable(name)?)));
        let mut text = match Vec::from_iter(asked.chain(filters)).join(", ") {
            terms if terms.is_empty() => {
                format!("libfabric offers no endpoint of {}", self.providers.join(" or "))
            }
            terms => format!("libfabric offers no endpoint for {terms}"),
        };
        match self.needs {
            Needs::Messages => {}
            Needs::Rma => return Ok(text + " that has RMA"),
            Needs::OrderedWrites => return Ok(text + " that keeps a send behind a write"),
        }
        let mut others = self.all()?;
        if others.is_empty() {
            if !Self::query(provider.as_deref(), Needs::Messages, (false, None))?.all()?.is_empty()
            {
                text += " that reaches other hosts";
            }
            others = Self::query(None, Needs::Messages, (true, None))?.all()?;
        }
        let describe =
            |one: &Fabric| format!("{} on device {} ({})", one.provider, one.device, one.interface);
        if !others.is_empty() {
            text +=
                &format!("; it offers {}", Vec::from_iter(others.iter().map(describe)).join(", "));
        }
        if provider.clone().or(variable("FI_PROVIDER")).is_some_and(|name| name.contains("verbs")) {
            text += "; verbs needs an active port whose interface has an IP address";
        }
        let loaded = info::providers(self.library).map_err(|it| it.explain(self.library, false))?;
        Ok(format!("{text}; the providers that it has loaded are {}", loaded.join(", ")))
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
