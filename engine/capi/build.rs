//! Names the shared library. Its version stays 0, since programs keep working with every later release.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

const SONAME: &str = "liballfold.so.0";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // A program that is linked in the build folder looks for that name there. Cargo makes only liballfold.so.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let Some(built) = out.ancestors().find(|folder| folder.ends_with("build")) else {
        return Ok(());
    };
    match std::os::unix::fs::symlink("liballfold.so", built.with_file_name(SONAME)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
