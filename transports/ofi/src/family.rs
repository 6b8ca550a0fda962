//! What can be relied on of a provider, beyond what libfabric promises of all.

/// The providers that behave alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// It writes to sockets, so what it has injected is the kernel's.
    Stream,
    /// Its device sends what has been injected by itself, and serves no peer's read after a close.
    Verbs,
    /// An injected message may need further calls, and a peer may fetch a message from our memory
    /// even after we have closed. So nothing is injected, and the caller's memory is never lent.
    Other,
}

impl Family {
    /// `provider` is the whole name, such as `verbs;ofi_rxm`.
    pub(crate) fn of(provider: &str) -> Self {
        match provider.strip_suffix(";ofi_rxm").unwrap_or(provider) {
            "tcp" | "net" => Self::Stream,
            "verbs" => Self::Verbs,
            _ => Self::Other,
        }
    }
}
