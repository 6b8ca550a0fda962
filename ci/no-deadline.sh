#!/usr/bin/env bash
# The checks that only compute. None has a deadline, so they pass however little CPU time they get.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/suite.sh
source ci/suite.sh

# Cargo locks the folder that it builds in, which would hold up the suites that run meanwhile.
apart() { CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/lint "$@"; }
apart bash ci/lint.sh
apart bash ci/compatibility.sh api

in_full cargo test --workspace --test sweep
in_full cargo test --workspace --test header
in_full cargo test --workspace --test loom_inbox
in_full cargo test --workspace --test loom_shm
