#!/usr/bin/env bash
# The README's two commands, and the examples as real jobs.
set -euxo pipefail
cargo test
cargo run --release -- bench allreduce -n 2

cargo build --examples --bins
target="${CARGO_TARGET_DIR:-target}/debug"
example() { "$target/allfold" run -n 4 -- "$target/examples/$1"; }
example conjugate_gradient | grep '^1000 points'
example global_offsets | grep -x 'rank 3 has primes 132..168 of 168'
example linear_recurrence | grep -x 'rank 3 reaches 1234'
