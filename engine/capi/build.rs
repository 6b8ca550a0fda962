//! Names the shared library. The name has no version, since programs keep working with every later release.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liballfold.so");
}
