#!/usr/bin/env bash
# Usage: run.sh [OPTION...]; --help lists the options.
#
# Installs the peers, builds allfold, and runs race.py in namespaces that have only a loopback interface
# and that take every rank with them when it ends.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
export RACE_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/allfold
# Python's cache would land in the checkout.
export PYTHONDONTWRITEBYTECODE=1

for program in cargo cc ip micromamba python3 taskset unshare; do
    command -v "$program" >/dev/null || {
        echo "$0: $program is missing; install it, or put it on the PATH" >&2
        exit 2
    }
done

from_conda() {
    [ -x "$RACE_CACHE/$1/bin/mpiexec" ] ||
        micromamba create --quiet --yes --prefix "$RACE_CACHE/$1" --channel conda-forge "${@:2}" >&2
}
from_pypi() {
    [ -x "$RACE_CACHE/$1/bin/pip" ] || python3 -m venv "$RACE_CACHE/$1"
    "$RACE_CACHE/$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}
from_pypi plots matplotlib
race=("$RACE_CACHE/plots/bin/python" "$here/race.py" "$@")
[[ " $* " != *" --help "* && " $* " != *" --from"* ]] || exec "${race[@]}"

from_conda openmpi openmpi=5 ucc ucx
from_conda mpich mpich=5
# Intel's packages ask for a libfabric that PyPI does not have, and that shared memory does not need.
from_pypi intel --no-deps impi-rt==2021.19.0 impi-devel==2021.19.0
cargo build --release --locked --quiet --manifest-path "$here/../../Cargo.toml"

exec unshare --map-root-user --net --pid --mount-proc --kill-child \
    sh -ec 'ip link set lo up; mount -t tmpfs race /dev/shm; exec "$@"' sh "${race[@]}"
