#!/usr/bin/env bash
# Formatting, clippy and documentation, with warnings denied.
set -euxo pipefail
cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
