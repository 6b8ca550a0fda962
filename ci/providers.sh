#!/usr/bin/env bash
# Usage: providers.sh [1.17|2|psm3]...
#
# The conformance suite and the collectives on libfabric's other providers: those of Debian's 1.17, those of
# conda-forge's 2.x (which needs micromamba), and psm3 from Intel MPI's wheel. verbs is in fabric.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/packages.sh
source ci/packages.sh
# shellcheck source=ci/suite.sh
source ci/suite.sh

need iproute2 jq libfabric1 python3-venv
cache=${XDG_CACHE_HOME:-$HOME/.cache}/allfold
program=$(build_tests --workspace --test fabric | test_program /dev/stdin allfold-tests fabric)
cd tests

log=$(mktemp)
trap 'rm "$log"' EXIT
tests=$("$program" --list conformance::alone:: collectives:: | sed -n 's/: test$//p')
[ -n "$tests" ]

# Usage: on PROVIDER [VARIABLE=VALUE...]. The tests get a /dev/shm and a network of their own. For psm3 that network
# has an interface other than loopback, and each test has a process, since a process can open only so many endpoints.
on() {
    local set_up='mount -t tmpfs shm /dev/shm; ip link set lo up
        ip link add eth0 up type veth peer name eth1; ip link set eth1 up; ip address add 192.0.2.1/24 dev eth0
        until ip link show eth0 | grep -q state.UP; do sleep 0.01; done'
    unshare --map-root-user --net --pid --mount-proc --kill-child sh -ec "$set_up; \"\$@\"" sh \
        env "TEST_PROVIDER=$1" "${@:2}" xargs -n 1 -P 2 "$program" --quiet --exact <<<"$tests" >"$log" 2>&1 ||
        { cat "$log"; exit 1; }
    passed=$(grep -c '^test result: ok. 1 passed' "$log")
    echo "$1 ($library): $passed of $(wc -l <<<"$tests") tests passed"
}
[ $# != 0 ] || set -- 1.17 2 psm3
for library; do
    case $library in
    1.17)
        for provider in tcp sockets udp shm; do on $provider; done
        ;;
    2)
        [ -d "$cache/libfabric" ] || micromamba create --yes --prefix "$cache/libfabric" --channel conda-forge libfabric=2
        for provider in tcp sockets udp shm; do on $provider "LD_LIBRARY_PATH=$cache/libfabric/lib"; done
        ;;
    psm3)
        # Later wheels leave libfabric out.
        [ -x "$cache/psm3/bin/pip" ] || /usr/bin/python3 -m venv "$cache/psm3"
        "$cache/psm3/bin/pip" install --quiet --disable-pip-version-check --no-deps impi-rt==2021.17.2
        on psm3 "LD_LIBRARY_PATH=$cache/psm3/lib" "FI_PROVIDER_PATH=$cache/psm3/lib" PSM3_HAL=sockets \
            PSM3_CLOSE_TIMEOUT=1 PSM3_CLOSE_GRACE_PERIOD=0
        ;;
    *)
        echo "$0: there is no library '$library'; the top of this script lists them" >&2
        exit 2
        ;;
    esac
done
