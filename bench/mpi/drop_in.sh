#!/usr/bin/env bash
# What the drop-in adds to a call, and what it does to a solver, with Debian's Open MPI on two bound ranks.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
if [ $# != 1 ] || [ ! -f "$1/liballfold_mpi.so" ]; then
    echo "usage: $0 FOLDER    # the one with liballfold.so and liballfold_mpi.so, such as target/release" >&2
    echo "It needs Debian's openmpi-bin, libopenmpi-dev, python3-petsc4py and iproute2." >&2
    exit 2
fi
libraries=$(realpath "$1")
programs=$(mktemp -d)
trap 'rm -r "$programs"' EXIT

# In namespaces that have only a loopback interface, and that take every rank with them.
two_ranks() {
    unshare --map-root-user --net --pid --mount-proc --kill-child sh -ec 'ip link set lo up; exec "$@"' sh \
        mpirun.openmpi --allow-run-as-root --bind-to core -n 2 env "$@"
}
preload=LD_PRELOAD=$libraries/liballfold_mpi.so

mpicc.openmpi -O2 -Wall -Wextra "$here/overhead.c" -I"$here/../../engine/capi/include" \
    -L"$libraries" -Wl,-rpath,"$libraries" -lallfold -o "$programs/overhead"
two_ranks "$preload" "$programs/overhead"

PYTHONPATH=$(echo /usr/lib/petscdir/*/*-real/lib/python3/dist-packages)
export PYTHONPATH PYTHONDONTWRITEBYTECODE=1
milliseconds() { two_ranks "$@" | awk '{ print $NF }'; }
median() { cut -d ' ' -f "$1" "$programs/pairs" | sort -g | sed -n 5p; }
for case in "16 2000" "64 100" "256 3"; do
    solver=(/usr/bin/python3 "$here/solver.py" --side "${case% *}" --solves "${case#* }")
    for _ in {1..9}; do
        echo "$(milliseconds "${solver[@]}") $(milliseconds "$preload" "${solver[@]}")"
    done | awk '{ print $1, $2, $1 / $2 }' >"$programs/pairs"
    echo "side ${case% *}: $(median 1) ms without, $(median 2) ms with; the median pair is $(median 3) times as fast"
done
