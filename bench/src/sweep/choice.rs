//! The values of `--datatype` and `--op`.

use allfold::UnknownName;
use std::fmt;
use std::str::FromStr;

/// Some types or operators, or all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice<T> {
    /// Every type or operator that fits.
    All,
    /// The values that are named, in the order given. None comes twice.
    Named(Vec<T>),
}

impl<T> Choice<T> {
    pub(super) fn among<'a>(&'a self, all: &'a [T]) -> &'a [T] {
        match self {
            Self::All => all,
            Self::Named(named) => named,
        }
    }

    pub(super) fn named(&self) -> &[T] {
        self.among(&[])
    }
}

impl<T: FromStr<Err = UnknownName> + PartialEq> FromStr for Choice<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut named, mut has_all) = (Vec::new(), false);
        for name in text.split(',').map(str::trim) {
            match name.parse() {
                _ if name.eq_ignore_ascii_case("all") => has_all = true,
                Ok(one) if named.contains(&one) => {}
                Ok(one) => named.push(one),
                Err(error) => return Err(format!("{error}, and all")),
            }
        }
        Ok(if has_all { Self::All } else { Self::Named(named) })
    }
}

impl<T: fmt::Display> fmt::Display for Choice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.pad("all"),
            Self::Named(named) => f.pad(&Vec::from_iter(named.iter().map(T::to_string)).join(",")),
        }
    }
}
