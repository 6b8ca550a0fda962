#!/usr/bin/env bash
# The tests that need no library: the README's command, the long ones, and the examples as real jobs.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/suite.sh
source ci/suite.sh

cargo test
python3 -B -m unittest discover -s bench/race

# One build of all other suites keeps both cores busy, which a build before each suite would not.
cargo test --workspace --no-run --test '*'
for target in run bench starved injection transfers; do
    in_full cargo test --workspace --test "$target"
done

cargo build --examples --bins
target="${CARGO_TARGET_DIR:-target}/debug"
example() { "$target/allfold" run -n "${2:-4}" -- "$target/examples/$1"; }
example conjugate_gradient | grep '^96 x 96 points on 2 x 2 ranks'
example conjugate_gradient 5 | grep '^96 x 96 points on 1 x 5 ranks'
example sample_sort | grep '^400000 keys are in order on 4 ranks'
example tokio_tasks | grep '^the allreduce outlived its time-out, and 4 tasks'
example global_offsets | grep -x 'rank 3 has primes 132..168 of 168'
example linear_recurrence | grep -x 'rank 3 reaches 1234'
