//! Whole jobs. They share one binary, which is linked once and whose copies are the ranks.

mod harness;
mod values;
