#!/usr/bin/env bash
# Usage: solver.sh [shm|tcp|ofi|shm+tcp]...
#
# On each transport the solver example must have, at every iteration, the bits of one rank on shm: on 1 to 13 ranks,
# and when ranks are killed midway.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/suite.sh
source ci/suite.sh

[ $# != 0 ] || set -- shm tcp ofi shm+tcp
cargo build --quiet --examples --bins
built=${CARGO_TARGET_DIR:-target}/debug
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Ranks that see different folders as /dev/shm are on different nodes. Pairs of ranks are dealt to two nodes in turn.
# shellcheck disable=SC2016 # Each rank expands its own variable.
on_two_nodes=(unshare --mount sh -ec
    'node=/dev/shm/$((ALLFOLD_RANK / 2 % 2)); mkdir -p $node; mount --bind $node /dev/shm; exec "$@"' sh)

# Usage: solve RANKS TRANSPORT [KILL]... Prints all that must not depend on them.
solve() {
    local transport=$2 wrapper=()
    if [ "$2" = shm+tcp ]; then transport=auto wrapper=("${on_two_nodes[@]}"); fi
    ALLFOLD_TRANSPORT=$transport SECONDS_ALLOWED=60 isolated "${without_symbols[@]}" "$built/allfold" run -n "$1" ${3:+--keep-going} -- \
        "${wrapper[@]}" "$built/examples/conjugate_gradient" --trace "${@:3}" >"$work/printed"
    grep -v ' ranks, over ' "$work/printed"
}

# Usage: ended_on GRID TRANSPORT
ended_on() { grep -q " on $1 ranks, over $2$" "$work/printed" || fail "the solver did not end on $1 ranks over $2"; }

solve 1 shm >"$work/expected"
iterations=$(grep -c '^iteration ' "$work/expected")
for transport; do
    for ranks in {1..13}; do
        solve "$ranks" "$transport" >"$work/found"
        diff "$work/expected" "$work/found" || fail "$ranks ranks on $transport have other bits"
    done
    ended_on '1 x 13' "$transport"
    solve 7 "$transport" --kill=3@0 --kill=0@60 --kill=5@60 --kill=1@124 >"$work/found"
    diff "$work/expected" "$work/found" || fail "the survivors on $transport have other bits"
    ended_on '1 x 3' "$transport"
    echo "$iterations iterations have the same bits over $transport on 1 to 13 ranks, and when 4 of 7 ranks are killed"
done
