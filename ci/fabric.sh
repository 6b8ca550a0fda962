#!/usr/bin/env bash
# The tests that need libfabric, namespaces, launchers or time; and the transport's once more, on real verbs.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/suite.sh
source ci/suite.sh

# With --workspace the features are those of `cargo test`, so that its build is used.
for target in fabric faults hosts launchers fabric_commands injection; do
    in_full cargo test --workspace --test "$target"
done

# Cargo would be slow in the guest, so the binary is run there as cargo runs it.
program=$(cargo test --workspace --test fabric --no-run --message-format json |
    jq -r 'select(.target.name == "fabric") | .executable')
cd tests
in_full env TEST_PROVIDER=verbs GUEST_SECONDS=600 ../ci/verbs.sh "$program" --test-threads 1
