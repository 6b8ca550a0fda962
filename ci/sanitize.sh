#!/usr/bin/env bash
# Usage: sanitize.sh [kernels|transports|jobs|fabric]...
#
# Runs the tests of the crates that have unsafe code under AddressSanitizer, which also looks for leaks.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/packages.sh
source ci/packages.sh
# shellcheck source=ci/suite.sh
source ci/suite.sh

[ $# != 0 ] || set -- kernels transports jobs fabric

# llvm has the program that names functions in a report.
need gcc libc6-dev libfabric1 libfabric-dev llvm jq

built=$(mktemp)
trap 'rm "$built"' EXIT
# Checks as calls keep the kernels' code, and its build, small. With --target, build scripts are
# spared the flags.
RUSTC_BOOTSTRAP=1 RUSTFLAGS='--cfg asan -Zsanitizer=address -Cforce-frame-pointers=yes
    -Cllvm-args=-asan-instrumentation-with-call-threshold=0' \
    build_tests --target "$(rustc --print host-tuple)" --target-dir "${CARGO_TARGET_DIR:-target}/asan" \
    -p allfold-kernels -p allfold-tests --test kernels --test transports --test jobs --test fabric >"$built"
kernels=$(test_program "$built" allfold-kernels kernels)
transports=$(test_program "$built" allfold-tests transports)
jobs=$(test_program "$built" allfold-tests jobs)
fabric=$(test_program "$built" allfold-tests fabric)

export ASAN_OPTIONS=detect_leaks=1:detect_stack_use_after_return=1

# Usage: must_report WORDS PROGRAM TEST
must_report() {
    local output
    if output=$("$2" "sanitizer::$3" 2>&1) || [[ $output != *"$1"* ]]; then
        echo "$output"$'\n'"$0: $3 did not fail with '$1'" >&2
        exit 1
    fi
    echo "$3 is reported: $1"
}
must_report 'AddressSanitizer: use-after-poison' "$kernels" planted_overrun
must_report 'AddressSanitizer: heap-buffer-overflow' "$jobs" planted_overrun
must_report 'LeakSanitizer: detected memory leaks' "$jobs" planted_leak

cd tests
for suite; do
    case $suite in
    kernels) in_part "$kernels" --skip sanitizer:: ;;
    transports)
        in_part "$transports" --skip p2p::
        # When p2p closes, it leaks by design the buffers that the other runtime may still use.
        ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 in_part "$transports" p2p::
        ;;
    jobs)
        in_part "$jobs" --skip sanitizer:: --skip a_forgotten_request
        # These call `mem::forget`, so they leak by design.
        ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 in_part "$jobs" a_forgotten_request
        ;;
    fabric)
        # Only the slow unwinder finds our frames beneath libfabric's, which the exception names.
        options=$ASAN_OPTIONS:fast_unwind_on_malloc=0:malloc_context_size=16
        leaks=suppressions=$PWD/../ci/libfabric-leaks.txt:print_suppressions=0
        # The sanitizer itself cannot run under a limit on the address space.
        ASAN_OPTIONS=$options LSAN_OPTIONS=$leaks in_part "$fabric" --skip limits::too_little_address_space \
            --skip footprint:: --skip sharing::a_broken --skip sharing::a_thousand
        # These measure resident memory, to which the sanitizer's own stack frames add megabytes.
        options=$options:detect_stack_use_after_return=0
        ASAN_OPTIONS=$options LSAN_OPTIONS=$leaks in_part "$fabric" footprint::
        # These also count on freed memory being used again.
        ASAN_OPTIONS=$options:quarantine_size_mb=0 LSAN_OPTIONS=$leaks in_part "$fabric" sharing::a_broken sharing::a_thousand
        ;;
    *) fail "there is no suite $suite" ;;
    esac
done
