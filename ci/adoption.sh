#!/usr/bin/env bash
# The C API, the MPI drop-in and the ways to install. With arguments, only the tests that they name.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/packages.sh
source ci/packages.sh
# shellcheck source=ci/suite.sh
source ci/suite.sh

need cmake make g++ gfortran pkgconf libmpich-dev libopenmpi-dev scalapack-mpi-test python3-petsc4py python3-venv lammps hpcc

# Intel's packages ask for a libfabric that PyPI does not have; Debian's serves.
export TEST_INTEL_MPI=${XDG_CACHE_HOME:-$HOME/.cache}/allfold/intel
[ -x "$TEST_INTEL_MPI/bin/pip" ] || /usr/bin/python3 -m venv "$TEST_INTEL_MPI"
"$TEST_INTEL_MPI/bin/pip" install --quiet --disable-pip-version-check --no-deps \
    impi-rt==2021.19.0 impi-devel==2021.19.0 mpi4py==4.1.2

export TEST_NEWEST_MPICH=${XDG_CACHE_HOME:-$HOME/.cache}/allfold/mpich
[ -x "$TEST_NEWEST_MPICH/bin/mpiexec" ] ||
    micromamba create --quiet --yes --prefix "$TEST_NEWEST_MPICH" --channel conda-forge mpich=5

if [ $# = 0 ]; then
    in_full cargo test --workspace --test header
    in_full cargo test --workspace --test adoption -- --test-threads 1
else
    in_part cargo test --workspace --test adoption -- --test-threads 1 "$@"
fi
