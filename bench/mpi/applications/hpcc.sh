#!/usr/bin/env bash
# Usage: hpcc.sh LAUNCHER...
# The HPC Challenge on a small matrix, in a grid of one row. Prints the checks of its results.
set -euo pipefail
ranks=$("$@" echo | wc -l)
printf '%s\n' 'A small HPC Challenge' '' unused 8 1 400 1 40 0 1 1 "$ranks" 16.0 \
    1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 '# PTRANS has no sizes of its own' 0 400 0 40 >hpccinf.txt
rm -f hpccoutf.txt
"$@" hpcc
grep -E '^(Success|HPL_[RABX]norm.|PTRANS_residual|MPI(FFT_maxErr|RandomAccess(_LCG)?_Errors))=' hpccoutf.txt
