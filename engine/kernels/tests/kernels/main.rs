//! The kernels, through the public interface, on every instruction set that this machine has.

mod built_in;
mod closures;
mod digests;
mod exact;
mod exact_oracle;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod float_modes;
mod halves;
mod harness;
mod ids;
mod lists;
mod names;
mod oracle;
#[cfg(asan)]
mod sanitizer;
mod values;
