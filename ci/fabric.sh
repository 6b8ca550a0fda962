#!/usr/bin/env bash
# The tests that need libfabric, namespaces or launchers; and the transport's once more, on real verbs.
# With --all-on-verbs that is its whole suite, and not only the tests of its data path.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/suite.sh
source ci/suite.sh

# With --workspace the features are those of `cargo test`, so that its build is used.
in_full "${without_symbols[@]}" cargo test --workspace --test fabric
for target in faults hosts launchers fabric_commands; do
    in_full cargo test --workspace --test "$target"
done

# The fabric's tests use libfabric unless told otherwise, and the hosts' tests plain TCP.
TEST_PROVIDER=none in_part cargo test --workspace --test fabric -- \
    --skip bindings:: --skip counts:: --skip process:: --skip setup:: --skip conformance::alone::
TEST_PROVIDER=tcp in_part cargo test --workspace --test hosts -- connections:: interfaces:: in_blocks

ci/solver.sh

# Cargo would be slow in the guest, so the binary is run there as cargo runs it.
program=$(cargo test --workspace --test fabric --no-run --message-format json |
    jq -r 'select(.target.name == "fabric") | .executable')
cd tests
on_verbs=(env TEST_PROVIDER=verbs GUEST_SECONDS=1200 ../ci/verbs.sh "${without_symbols[@]}" "$program" --test-threads 1)
if [ "${1-}" = --all-on-verbs ]; then
    in_full "${on_verbs[@]}"
else
    in_part "${on_verbs[@]}" conformance::alone:: collectives:: counts:: sharing::a_broken
fi
