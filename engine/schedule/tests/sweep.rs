//! Every algorithm in the table on many ranks, through the verifier.

#[path = "schedules/verifying.rs"]
mod verifying;

use verifying::{verify_all, verify_every_root};

#[test]
fn every_algorithm_is_right_on_25_to_50_ranks_with_every_root() {
    verify_every_root(25..=50);
}

#[test]
fn every_algorithm_is_right_on_51_to_58_ranks_with_every_root() {
    verify_every_root(51..=58);
}

#[test]
fn every_algorithm_is_right_on_59_to_64_ranks_with_every_root() {
    verify_every_root(59..=64);
}

#[test]
fn every_algorithm_is_right_with_three_levels_of_groups() {
    [129, 255, 256, 257].into_iter().for_each(|size| verify_all(size, &[1, size - 1]));
}
