#!/bin/sh
# Runs a command with the /dev/shm of its rank's node. NODES has a letter for each rank.
set -eu
rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}
node=/dev/shm/node-$(echo "$NODES" | cut -c $((rank + 1)))
mkdir -p "$node"
mount --bind "$node" /dev/shm
exec "$@"
