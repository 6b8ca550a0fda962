//! Formats long lists of hosts compactly, and names safely.

use allfold::transport::support::ranges;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// The most entries in a list of hosts. More would fill a screen when the names follow no pattern.
/// The JSON document has all hosts.
const MOST_ENTRIES: usize = 16;

/// The first `most` of `items`, and how many are left out.
pub fn first_few(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Replaces control characters. A name may hold some, and they would break a table or a plot.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Lists each host once. Names that differ only in a number are merged as in Slurm:
/// `node[01-04,07]`.
pub(crate) fn list<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let mut patterns = BTreeMap::<_, BTreeSet<_>>::new();
    for host in hosts {
        let (pattern, number) = split_at_number(host).unzip();
        patterns.entry(pattern.unwrap_or((host, 0, ""))).or_default().extend(number);
    }
    let entries = patterns.into_iter().map(|((before, width, after), numbers)| {
        let ranges = ranges(&Vec::from_iter(numbers.iter().copied()), width).join(",");
        match numbers.len() {
            0 | 1 => format!("{before}{ranges}{after}"),
            _ => format!("{before}[{ranges}]{after}"),
        }
    });
    first_few(entries, MOST_ENTRIES)
}

/// Splits a name at its last number before the domain. `n07-ib.org` gives `(("n", 2, "-ib.org"),
/// 7)`, where 2 is the number of digits.
fn split_at_number(host: &str) -> Option<((&str, usize, &str), usize)> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let (through, after) = host.split_at(host.split('.').next()?.rfind(is_digit)? + 1);
    let (before, digits) = through.split_at(through.trim_end_matches(is_digit).len());
    Some(((before, digits.len(), after), digits.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_differ_in_a_number_are_merged() {
        for (hosts, expected) in [
            ("n09 n10 n08 n09 n12 login", "login, n[08-10,12]"),
            ("n9 n10 n11", "n9, n[10-11]"),
            ("r1c1-ib.hpc2.org r1c2-ib.hpc2.org r2c1", "r1c[1-2]-ib.hpc2.org, r2c1"),
            ("99999999999999999999999 ü7", "99999999999999999999999, ü7"),
        ] {
            assert_eq!(list(hosts.split(' ')), expected);
        }
    }

    #[test]
    fn names_without_a_pattern_are_cut_short() {
        let hosts = Vec::from_iter(('a'..='z').map(String::from));
        assert!(list(hosts.iter().map(String::as_str)).ends_with("o, p and 10 more"));
    }
}
