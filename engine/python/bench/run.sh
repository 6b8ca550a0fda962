#!/usr/bin/env bash
# Times the installed package against mpi4py and Gloo; --help lists the options. The Python on PATH needs mpi4py and torch.
here=$(dirname "$(realpath "$0")")
PYTHONPATH=$here/../../../bench/race exec python3 -B "$here/compare.py" "$@"
