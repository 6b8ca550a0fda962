//! Reading names as people type them.

use std::fmt::Display;

/// A name that is not one of the valid ones, which the message lists.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {kind} {given:?}; the {kind}s are {valid}")]
pub struct UnknownName {
    kind: &'static str,
    given: String,
    valid: String,
}

/// Finds `text` among `all`, whatever its case, spaces, hyphens and underscores.
pub(crate) fn parse<T: Copy + Display>(
    kind: &'static str,
    all: &[T],
    text: &str,
) -> Result<T, UnknownName> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let wanted = plain(text.trim());
    all.iter().copied().find(|item| plain(&item.to_string()) == wanted).ok_or_else(|| UnknownName {
        kind,
        given: text.trim().to_owned(),
        valid: all.iter().map(T::to_string).collect::<Vec<_>>().join(", "),
    })
}
