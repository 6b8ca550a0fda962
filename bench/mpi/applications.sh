#!/usr/bin/env bash
# Runs five applications without and with the MPI drop-in; --help lists the options.
exec python3 -B "$(dirname "$(realpath "$0")")/../race/applications.py" "$@"
