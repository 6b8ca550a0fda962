#!/usr/bin/env bash
# Formatting, clippy and documentation, with warnings denied; and the like for the scripts.
set -euxo pipefail
cargo fmt --all --check
rustfmt --check --edition 2024 tests/releases/bits.rs
# `--all-targets` would leave out the tests that have `test = false`.
cargo clippy --locked --workspace --features extension --lib --bins --examples --tests --test '*' -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps

git ls-files -z '*.sh' .ci/run ci/guest/init | xargs -0 shellcheck --external-sources
ruff format --no-cache --config bench/ruff.toml --check bench tests engine/python
ruff check --no-cache --config bench/ruff.toml bench tests engine/python
# ci/python.sh runs mypy on engine/python, which needs torch.
mypy --cache-dir /dev/null --strict bench/mpi bench/race
# shellcheck disable=SC2046 # Each flag is a word.
cc -fsyntax-only -Wall -Wextra -Werror $(mpicc.openmpi --showme:compile) -Iengine/capi/include bench/*/*.c
