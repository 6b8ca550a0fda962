#!/usr/bin/env bash
# Usage: compare.sh ALLFOLD [OPTION...]; --help lists the options.
#
# Builds allreduce.c for both MPI libraries, and runs compare.py in namespaces that have only a loopback
# interface and that take every rank with them when it ends.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# Python's cache would land in the checkout.
export PYTHONDONTWRITEBYTECODE=1

require() {
    command -v "$1" >/dev/null && return
    echo "$0: $1 is missing; $2" >&2
    exit 2
}
require python3 "install Debian's python3"
[[ " $* " != *" --help "* && $# != 0 ]] || exec python3 "$here/compare.py" --help
require ip "install Debian's iproute2"
require fi_pingpong "install Debian's libfabric-bin"
require mpicc.openmpi "install Debian's openmpi-bin and libopenmpi-dev"

# Debian's MPICH is built on UCX and cannot use libfabric.
if [ -z "${MPICH_PREFIX:-}" ]; then
    MPICH_PREFIX=${XDG_CACHE_HOME:-$HOME/.cache}/allfold/mpich
    if [ ! -x "$MPICH_PREFIX/bin/mpiexec" ]; then
        require micromamba "install it, or set MPICH_PREFIX to an MPICH with the device ch4:ofi"
        micromamba create --quiet --yes --prefix "$MPICH_PREFIX" --channel conda-forge mpich=5 >&2
    fi
fi

programs=$(mktemp -d)
trap 'rm -r "$programs"' EXIT
flags=(-O2 -Wall -Wextra "$here/allreduce.c")
cc "${flags[@]}" -I"$MPICH_PREFIX/include" -L"$MPICH_PREFIX/lib" -Wl,-rpath,"$MPICH_PREFIX/lib" -lmpi \
    -o "$programs/mpich"
mpicc.openmpi "${flags[@]}" -o "$programs/openmpi"

MPICH_PREFIX=$MPICH_PREFIX MPI_PROGRAMS=$programs \
    unshare --map-root-user --net --pid --mount-proc --kill-child \
    sh -ec 'ip link set lo up; exec "$@"' sh python3 "$here/compare.py" "$@"
