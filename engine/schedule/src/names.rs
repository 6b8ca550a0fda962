//! Reading names as people type them.

use std::fmt::Display;

/// The part of a name that matters: not its case, spaces, hyphens or underscores.
pub(crate) fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| c.is_whitespace() || matches!(c, '-' | '_'), "")
}

/// The one of `all` that `text` names.
pub(crate) fn find<T: Display>(all: impl IntoIterator<Item = T>, text: &str) -> Option<T> {
    all.into_iter().find(|item| plain(&item.to_string()) == plain(text))
}

/// Their names, with commas between them.
pub(crate) fn list(all: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(all.into_iter().map(|item| item.to_string())).join(", ")
}
