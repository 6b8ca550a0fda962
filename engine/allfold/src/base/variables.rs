//! The variables that settings are read from.

use super::error::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;
use std::fmt::Display;

/// Every variable that allfold reads.
pub(crate) const VARIABLES: &[&str] = &[
    "ALLFOLD_TRANSPORT",
    "ALLFOLD_PROVIDER",
    "ALLFOLD_DEVICE",
    "ALLFOLD_INTERFACE",
    "ALLFOLD_ALGORITHM",
    "ALLFOLD_ORDER",
    "ALLFOLD_TUNING",
    "ALLFOLD_TOPOLOGY",
    "ALLFOLD_SIMD",
    "ALLFOLD_TIMEOUT",
    "ALLFOLD_SILENCE",
    "ALLFOLD_PROGRESS",
    "ALLFOLD_PROGRESS_CPU",
    "ALLFOLD_THREADS",
    "ALLFOLD_REPORT",
    "ALLFOLD_TRACE",
    "ALLFOLD_LOG",
    "ALLFOLD_MPI_CALLS",
    "ALLFOLD_MPI_REPORT",
    "ALLFOLD_RANK",
    "ALLFOLD_SIZE",
    "ALLFOLD_ROOT",
    "ALLFOLD_TOKEN",
];

/// A name that is close to one of allfold's, but that a site's scripts are likely to mean as it is.
const SITES_OWN: &str = "ALLFOLD_REPO";

/// A copy of the environment, with values trimmed and empty ones left out.
#[derive(Debug, Default)]
pub(crate) struct Variables(FxHashMap<String, String>);

impl Variables {
    pub(crate) fn from_env() -> Self {
        Self::new(std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        }))
    }

    pub(crate) fn new(all: impl IntoIterator<Item = (impl Into<String>, impl AsRef<str>)>) -> Self {
        let trimmed =
            all.into_iter().map(|(name, value)| (name.into(), value.as_ref().trim().to_owned()));
        Self(trimmed.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// Sets a variable from `NAME=VALUE`. The name must be one of allfold's.
    pub(crate) fn assign(&mut self, assignment: &str) -> Result<()> {
        let (name, value) = assignment.split_once('=').unwrap_or_default();
        let Some(&name) = VARIABLES.iter().find(|known| known.eq_ignore_ascii_case(name.trim()))
        else {
            let names = VARIABLES.join(", ");
            let message = format!("{assignment:?} is not NAME=VALUE with one of the names {names}");
            return Err(Error::local(ErrorKind::InvalidSetting, message));
        };
        self.0.remove(name);
        self.0.extend(Self::new([(name, value)]).0);
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The variable's value as `parse` reads it, if it is set.
    pub(crate) fn read<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let Some(text) = self.get(name) else { return Ok(None) };
        let invalid = |problem| {
            Error::local(ErrorKind::InvalidSetting, format_args!("{name}={text:?}: {problem}"))
        };
        parse(text).map(Some).map_err(invalid)
    }

    pub(crate) fn set<T>(
        &self,
        field: &mut T,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<()> {
        if let Some(value) = self.read(name, parse)? {
            *field = value;
        }
        Ok(())
    }

    /// Refuses a name that looks like a misspelling or an abbreviation of one of allfold's. Other names with the prefix,
    /// such as a site's `ALLFOLD_HOME`, are allowed.
    pub(crate) fn check_spelling(&self) -> Result<()> {
        // The least name, so that the error does not depend on the map's order.
        let misspelt = self.0.keys().filter_map(|name| Some((name, meant_by(name)?))).min();
        misspelt.map_or(Ok(()), |(name, known)| {
            let message = format!("{name} is not a setting; did you mean {known}?");
            Err(Error::local(ErrorKind::InvalidSetting, message))
        })
    }
}

/// The variable that `name` misspells or abbreviates.
fn meant_by(name: &str) -> Option<&'static str> {
    let upper = name.to_uppercase();
    // Two typos leave six of the prefix's characters near the start. This test spares most names the slow edit distance.
    let has_prefix = upper.chars().take(10).filter(|&one| "ALLFOLD_".contains(one)).count() >= 6;
    if !has_prefix || VARIABLES.contains(&name) || name == SITES_OWN {
        return None;
    }
    let is_close = |known: &&str| {
        let typos = if known.len() < "ALLFOLD_TIMEOUT".len() { 1 } else { 2 };
        upper.chars().count().abs_diff(known.len()) <= typos
            && strsim::damerau_levenshtein(&upper, known) <= typos
    };
    let abbreviates =
        |known: &&str| upper.len() >= "ALLFOLD_ALGO".len() && known.starts_with(&upper);
    let all = || VARIABLES.iter().copied();
    all().find(is_close).or_else(|| all().find(abbreviates))
}
