//! Every algorithm on every number of ranks, over a loopback with the least buffering that a transport may have.
//! Its ranks switch threads for each message, which takes too long for `cargo test`.

use allfold_harness::{Medium, check_every_size};

#[test]
fn every_algorithm_at_every_size_with_the_least_buffering() {
    check_every_size(Medium::Starved, &[33]);
}

#[test]
fn every_algorithm_at_every_size_on_a_fabric() {
    check_every_size(Medium::StarvedFabric, &[19]);
}
