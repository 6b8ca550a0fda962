#!/usr/bin/env bash
# Usage: fuzz.sh [TARGET...]
#
# Runs the targets of tests/fuzz under libFuzzer, for FUZZ_SECONDS each. Inputs that reach new code are
# kept for the next run, and so are those that fail.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/packages.sh
source ci/packages.sh

seconds=${FUZZ_SECONDS:-10}
folder=${CARGO_TARGET_DIR:-target}/fuzz
triple=$(rustc --print host-tuple)

# libFuzzer, the C++ library that it needs, and the program that names functions in its reports.
need libclang-rt-dev g++ llvm
libfuzzer=$(find /usr/lib/llvm-* -name "libclang_rt.fuzzer-$(uname -m).a" | sort -V | tail -n 1)

flags=(--cfg fuzzing -Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=("-Cllvm-args=-sanitizer-coverage-$option")
done
# The parsers are safe code, so only the last crate gets AddressSanitizer: libFuzzer watches allocations
# and comparisons through it. With --target, build scripts are spared the flags. The line tables say which files a
# target has reached.
RUSTC_BOOTSTRAP=1 RUSTFLAGS=${flags[*]} cargo rustc --locked --target "$triple" --target-dir "$folder" \
    --config='profile.dev.debug="line-tables-only"' --config=profile.dev.package.{clap_builder,allfold-schedule}.opt-level=1 \
    -p allfold-cli --bin allfold -- -Zsanitizer=address -Clink-arg="$libfuzzer" -Clink-arg=-lstdc++
fuzzer=$folder/$triple/debug/allfold

# A backtrace would exceed the limit on allocations. libFuzzer prints one of its own.
export RUST_BACKTRACE=0
# Recording who allocated and freed what would take most of the time.
export ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=0:detect_leaks=0

all=$(env -u FUZZ_TARGET "$fuzzer" | sort)
[ $# != 0 ] || mapfile -t targets <<<"$all"
[ $# = 0 ] || targets=("$@")
failed=()
row() { printf '%-20s %9s %9s %7s  %s\n' "$@"; }
row target accepted refused edges 'files reached'
for target in "${targets[@]}"; do
    grep -qxF -- "$target" <<<"$all" || {
        echo "$0: there is no target $target; there are ${all//$'\n'/, }" >&2
        exit 2
    }
    corpus=$folder/corpus/$target
    log=$folder/$target.log
    mkdir -p "$corpus"
    # No input of 4 KiB may take two seconds, or ask for 4 MiB at once.
    if ! FUZZ_TARGET=$target FUZZ_SEEDS=$corpus "$fuzzer" "$corpus" -artifact_prefix="$folder/$target-" \
        -max_total_time="$seconds" -max_len=4096 -timeout=2 -malloc_limit_mb=4 -rss_limit_mb=1024 \
        -print_coverage=1 2>"$log"; then
        grep -aE -A 3 'panicked at|ERROR: ' "$log" | head -n 8 >&2 || true
        echo "$0: $target failed, and $log says how. To repeat it:" >&2
        sed -n "s|.*Test unit written to |    FUZZ_TARGET=$target $fuzzer |p" "$log" >&2
        failed+=("$target")
        continue
    fi
    read -r _ accepted _ refused _ < <(grep -a '^verdicts: ' "$log")
    edges=$(sed -n 's/.*DONE *cov: \([0-9]*\).*/\1/p' "$log")
    files=$(grep -a '^COVERED_FUNC' "$log" | grep -F " $PWD/" | grep -vF tests/fuzz/ |
        sed 's|.*/src/||; s|\.rs:[0-9]*$||' | sort -u | xargs) || files=
    row "$target" "$accepted" "$refused" "$edges" "$files"
    # Seeds alone are accepted a few times.
    if [ "$accepted" -lt 100 ] || [ "$refused" = 0 ] || [ -z "$files" ]; then
        echo "$0: $target has hardly reached its parser" >&2
        failed+=("$target")
    fi
done
[ ${#failed[@]} = 0 ] || {
    echo "$0: these targets failed: ${failed[*]}" >&2
    exit 1
}
