#!/usr/bin/env bash
# Real jobs with random kills: ci/soak.sh [--seconds N | --calls N --kills N] [--seed N]
set -euo pipefail
cd "$(dirname "$0")/.."
# With --workspace the features are those of `cargo test`, so that its build is used.
exec cargo test --workspace --test soak -- "$@"
