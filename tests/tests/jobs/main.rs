//! Whole jobs. They share one binary, which is linked once and whose copies are the ranks.

mod abort;
mod algorithms;
mod arguments;
mod arrival;
mod blocks;
mod embedding;
mod faults;
mod float_mode;
mod footprint;
mod forcing;
mod groups;
mod harness;
mod limits;
mod local;
mod mismatches;
mod nodes;
mod persistent;
mod planned;
mod progress;
mod properties;
mod requests;
mod root_cause;
mod same_bits;
#[cfg(asan)]
mod sanitizer;
mod scale;
mod shared_buffers;
mod split;
mod startup;
mod strategies;
mod transports;
mod tuning;
mod values;
