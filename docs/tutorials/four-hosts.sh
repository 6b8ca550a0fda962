#!/usr/bin/env bash
# Runs a command, or a shell, in which MPICH's `mpiexec` starts ranks on four hosts, node0 to node3. The hosts are
# network namespaces on one switch. They reach nothing else, and vanish when the command ends.
#
# Each host sends at 1 Gb/s, except node2, which sends at 200 Mb/s. It needs mpich, iproute2 and user namespaces.
set -euo pipefail
[ "${1:-}" = --inside ] ||
    exec unshare --map-root-user --net --uts --pid --mount-proc --kill-child bash "$0" --inside "$@"
shift

export PATH=/run/bin:$PATH:/usr/sbin HYDRA_LAUNCHER=ssh HYDRA_LAUNCHER_EXEC=/run/bin/enter
mount -t tmpfs tmpfs /run
mkdir /run/bin
# The system's mpiexec may be Open MPI's. Hydra looks for its proxy beside the name that it was called by.
hydra=$(command -v mpiexec.hydra) || { echo "$0: install MPICH, whose mpiexec.hydra is missing" >&2; exit 1; }
ln -s "$hydra" /run/bin/mpiexec
ln -s "${hydra%/*}/hydra_pmi_proxy" /run/bin

# In the place of ssh. A host has its own name and its own shared memory.
cat >/run/bin/enter <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -ec "hostname $host; mount -t tmpfs tmpfs /dev/shm; $*"
END
chmod +x /run/bin/enter

hostname login
printf '127.0.0.1 localhost\n10.0.0.1 login\n' >/run/hosts
ip link set lo up
ip link add switch up type bridge
ip address add 10.0.0.1/24 dev switch
rates=(1gbit 1gbit 200mbit 1gbit)
for n in "${!rates[@]}"; do
    echo "10.0.0.1$n node$n" >>/run/hosts
    ip netns add "node$n"
    ip link add "port$n" up master switch type veth peer name eth0 netns "node$n"
    ip -n "node$n" address add "10.0.0.1$n/24" dev eth0
    ip -n "node$n" link set lo up
    ip -n "node$n" link set eth0 up
    tc -n "node$n" qdisc add dev eth0 root tbf rate "${rates[n]}" burst 128k latency 50ms
done
mount --bind /run/hosts /etc/hosts
# The user's .bashrc could put another mpiexec first.
[ $# -gt 0 ] || set -- bash --norc
"$@"
