# shellcheck shell=bash
# Building and running test suites, for the scripts that source this.

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Builds the tests that cargo's arguments name, and prints its account of them.
build_tests() {
    cargo test --locked --no-run --message-format json-render-diagnostics "$@"
}

# Usage: test_program ACCOUNT PACKAGE TEST
test_program() {
    jq -ser --arg package "#$2@" --arg test "$3" \
        'map(select(.target.name == $test and (.package_id | contains($package))).executable)[0]
         // error("\($test) was not built")' "$1"
}

# Runs a suite, which must also have run some tests and left none out.
in_full() { summed_up_as '0 ignored.* 0 filtered' "$@"; }

# Runs what a filter leaves of a suite, which must be something.
in_part() { summed_up_as '0 ignored' "$@"; }

# Runs a command with a network, a /dev/shm and processes of its own, for $SECONDS_ALLOWED or five minutes at most.
isolated() {
    timeout --signal KILL "${SECONDS_ALLOWED:-300}" unshare --map-root-user --net --pid --mount-proc --kill-child \
        sh -ec 'ip link set lo up; mount -t tmpfs shm /dev/shm; "$@"' sh "$@"
}

# Debian's libfabric reads all the kernel's symbols in every process, which takes longer than most tests. This
# command gives its arguments none to read. Only root can do that without a user namespace, in which a test could
# not change its user.
without_symbols=()
# shellcheck disable=SC2034 # The scripts that source this use it.
[ "$(id -u)" != 0 ] || [ ! -e /proc/kallsyms ] ||
    without_symbols=(unshare --mount sh -ec 'mount --bind /dev/null /proc/kallsyms; exec "$@"' sh)

summed_up_as() (
    set -o pipefail
    summary="ok\. [1-9][0-9]* passed.* $1"
    shift
    log=$(mktemp)
    trap 'rm "$log"' EXIT
    echo "+ $*"
    "$@" 2>&1 | tee "$log" || exit
    # The last summary is the suite's own.
    [[ $(grep -a '^test result: ' "$log" | tail -n 1) =~ $summary ]] || fail "'$*' ran no test, or left one out"
)
