#!/usr/bin/env bash
# The solver example must have the same bits at every iteration on 1 to 13 ranks. ALLFOLD_TRANSPORT names the
# transport, shm by default. The bits must also be those of one rank on shm, even if ranks are killed midway.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --quiet --examples --bins
built=${CARGO_TARGET_DIR:-target}/debug
transport=${ALLFOLD_TRANSPORT:-shm}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Usage: solve RANKS TRANSPORT [KILL]... Prints all that must not depend on them. The job has a network of its own.
solve() {
    ALLFOLD_TRANSPORT=$2 timeout --signal KILL 60 unshare --map-root-user --net --pid --mount-proc --kill-child \
        sh -ec 'ip link set lo up; mount -t tmpfs shm /dev/shm; "$@"' sh \
        "$built/allfold" run -n "$1" ${3:+--keep-going} -- "$built/examples/conjugate_gradient" --trace "${@:3}" >"$work/printed"
    grep -v ' ranks, over ' "$work/printed"
}

solve 1 shm >"$work/expected"
iterations=$(grep -c '^iteration ' "$work/expected")
for ranks in {1..13}; do
    solve "$ranks" "$transport" >"$work/found"
    diff "$work/expected" "$work/found" || { echo "$0: $ranks ranks on $transport have other bits" >&2; exit 1; }
done
echo "$iterations iterations have the same bits on 1 to 13 ranks over $(sed -n 's/.* ranks, over //p' "$work/printed")"

solve 7 "$transport" --kill=3@0 --kill=0@60 --kill=5@60 --kill=1@124 >"$work/found"
diff "$work/expected" "$work/found" || { echo "$0: the survivors on $transport have other bits" >&2; exit 1; }
grep -q ' on 1 x 3 ranks' "$work/printed"
echo "and the same bits when 4 of 7 ranks are killed"
