//! A parser that also lists its names, for `--help` and for shell completions.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};

/// Unlike clap's own parser of names, this one leaves the parsing to a function. So other spellings
/// and lists work, and only the usual names are offered.
#[derive(Clone)]
pub(crate) struct Names<T> {
    parse: fn(&str) -> Result<T, String>,
    names: Vec<String>,
}

impl<T> Names<T> {
    pub(crate) fn new(parse: fn(&str) -> Result<T, String>, names: &[impl ToString]) -> Self {
        Self { parse, names: names.iter().map(ToString::to_string).collect() }
    }

    pub(crate) fn and(mut self, name: &str) -> Self {
        self.names.push(name.to_owned());
        self
    }
}

impl<T: Clone + Send + Sync + 'static> TypedValueParser for Names<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        self.parse.parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.names.iter().map(PossibleValue::new)))
    }
}
