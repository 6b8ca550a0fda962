//! Fuzzes the parsers for the files in /proc and /sys that `allfold run` reads.

use super::processes::parse_stat;
use allfold::transport::support::Domain;
use nix::unistd::Pid;

include!("target.rs");

targets! {
    process_status: ["41 (a) (b) S 7 41 9 0 -1 4194560\n"],
    cpu_lists: ["4-7,68-71\n", "22,86\n", "1\n"],
}

fn process_status(input: &[u8]) -> bool {
    let pid = Pid::from_raw(41);
    // A process chooses its own name, and no name may change how the other fields are parsed.
    let named = |name: &[u8]| parse_stat(pid, &[b"41 (", name, b") S 7 41 9 0\n"].concat());
    assert_eq!(named(input).unwrap(), named(b"plain").unwrap());
    parse_stat(pid, input).is_some()
}

fn cpu_lists(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some(first) = Domain::parse(&text).and_then(|list| list.first()) else { return false };
    let longer = Domain::parse(&format!("{},99", text.trim())).unwrap();
    assert!(longer.first() == Some(first) && longer.holds(&[99]));
    assert!(text.contains(&first.to_string()));
    true
}
