//! The committed header and pkg-config file, against the source.

use engine::{DataType, Operator};
use std::fmt::Display;
use std::{env, fs};

const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include/allfold.h");

fn generated() -> String {
    let folder = env!("CARGO_MANIFEST_DIR");
    let config = cbindgen::Config::from_file(format!("{folder}/cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(format!("{folder}/src/lib.rs"));
    let mut bytes = Vec::new();
    builder.generate().unwrap().write(&mut bytes);
    // cbindgen gives even the shortest comment three lines.
    let text = String::from_utf8(bytes).unwrap();
    let mut lines = Vec::<String>::new();
    for line in text.lines() {
        match (&lines[..], line.trim()) {
            ([.., open, only], "*/") if open.trim() == "/**" => {
                let short = format!("{open}{} */", only.trim().trim_start_matches('*'));
                lines.splice(lines.len() - 2.., [short]);
            }
            _ => lines.push(line.to_owned()),
        }
    }
    keep_the_reserved_words(&mut lines);
    lines.join("\n") + "\n"
}

/// Release 0.1 ended `allfold_call` in `reserved[8]`, which its programs may name. cbindgen has no anonymous unions.
fn keep_the_reserved_words(lines: &mut Vec<String>) {
    let find = |member: &str| lines.iter().position(|line| line.ends_with(member)).unwrap();
    let members = find("*output_counts;") - 1..find("spare[7];") + 1;
    let inner = Vec::from_iter(lines[members.clone()].iter().map(|line| format!("    {line}")));
    let before = [
        "  __extension__ union {",
        "    /** The members below, as words. */",
        "    void *reserved[8];",
        "    __extension__ struct {",
    ];
    lines.splice(
        members,
        [&before.map(String::from)[..], &inner, &["    };", "  };"].map(String::from)].concat(),
    );
}

#[test]
fn the_header_is_what_the_source_gives() {
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(HEADER, generated()).unwrap();
    }
    let is_current = fs::read_to_string(HEADER).unwrap() == generated();
    assert!(is_current, "include/allfold.h is out of date; run this test with UPDATE_HEADER=1");
}

#[test]
fn every_type_and_operator_has_the_code_of_its_index() {
    fn check(header: &str, all: &[impl Display], first: usize) {
        for (index, name) in all.iter().enumerate() {
            let line =
                format!("#define ALLFOLD_{} {}", name.to_string().to_uppercase(), first + index);
            assert!(header.lines().any(|found| found == line), "the header lacks {line}");
        }
    }
    let header = generated();
    check(&header, DataType::ALL, 101);
    check(&header, Operator::ALL, 301);
}

#[test]
fn the_fortran_module_has_the_headers_constants() {
    let (header, module) = (generated(), include_str!("../include/allfold.f90").replace(',', " "));
    let words = Vec::from_iter(module.split_whitespace());
    let constants =
        words.windows(3).filter(|words| words[0].starts_with("ALLFOLD_") && words[1] == "=");
    let lines = Vec::from_iter(constants.map(|words| format!("#define {} {}", words[0], words[2])));
    assert!(lines.len() > Operator::ALL.len());
    for line in lines {
        assert!(header.lines().any(|found| found == line), "the header lacks {line}");
    }
}

#[test]
fn the_header_and_the_packages_have_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert!(include_str!("../allfold.pc").contains(&format!("\nVersion: {version}\n")));
    assert!(
        include_str!("../cmake/allfold-config-version.cmake")
            .contains(&format!("(PACKAGE_VERSION {version})"))
    );
    let header = generated();
    for (part, number) in ["MAJOR", "MINOR", "PATCH"].into_iter().zip(version.split('.')) {
        assert!(header.contains(&format!("#define ALLFOLD_VERSION_{part} {number}\n")), "{part}");
    }
}
