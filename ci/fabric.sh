#!/usr/bin/env bash
# The tests that need libfabric, namespaces or launchers; and the transport's once more, on real verbs.
set -euo pipefail
cd "$(dirname "$0")/.."
log=$(mktemp)
trap 'rm "$log"' EXIT

# Runs a suite, which must also have run some tests and left none out.
in_full() {
    echo "+ $*"
    "$@" 2>&1 | tee "$log"
    # The last summary is the suite's own.
    [[ $(grep -a '^test result: ' "$log" | tail -n 1) =~ ok\.\ [1-9][0-9]*\ passed.*\ 0\ ignored.*\ 0\ filtered ]] || {
        echo "$0: '$*' ran no test, or left one out" >&2
        exit 1
    }
}

# With --workspace the features are those of `cargo test`, so that its build is used.
for target in fabric faults hosts launchers fabric_commands; do
    in_full cargo test --workspace --test "$target"
done

# Cargo would be slow in the guest, so the binary is run there as cargo runs it.
program=$(cargo test --workspace --test fabric --no-run --message-format json |
    jq -r 'select(.target.name == "fabric") | .executable')
cd tests
in_full env TEST_PROVIDER=verbs GUEST_SECONDS=600 ../ci/verbs.sh "$program" --test-threads 1
