#!/usr/bin/env bash
# Runs the kernels, shared memory and whole jobs as AArch64 programs under qemu-user. It shows that the
# NEON loops were executed, and that their results have the bits of this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/packages.sh
source ci/packages.sh
# shellcheck source=ci/suite.sh
source ci/suite.sh

triple=aarch64-unknown-linux-gnu
# The jobs that are about values. Those about faults have deadlines that an emulator may miss.
jobs=(values:: exact:: local:: float_mode:: same_bits::between_processes _instruction_set _on_shared_memory)

need qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross binutils-aarch64-linux-gnu jq

toolchain=$(rustc --print sysroot)
if [ ! -d "$toolchain/lib/rustlib/$triple" ]; then
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/allfold/rust-$version-aarch64
    if [ ! -d "$toolchain/lib/rustlib/$triple" ]; then
        command -v micromamba >/dev/null ||
            fail "Rust's library for AArch64 is missing: run 'rustup target add $triple', or install micromamba"
        micromamba create -q -y -p "$toolchain" -c conda-forge "rust=$version" "rust-std-$triple=$version"
    fi
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
# On this core an instruction that came after ARMv8.0 would be refused.
export QEMU_CPU=cortex-a72
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A folder of its own, or the two compilers would rebuild each other's macros.
RUSTC=$toolchain/bin/rustc build_tests --target "$triple" --target-dir "${CARGO_TARGET_DIR:-target}/aarch64" \
    -p allfold-kernels -p allfold-tests --test kernels --test transports --test jobs >"$work/built"
kernels=$(test_program "$work/built" allfold-kernels kernels)

# QEMU logs each piece of code when it is first executed, under its function's name.
in_full qemu-aarch64 -d in_asm -D "$work/executed" "$kernels"
loop='_ZN.*\.\.Neon.*[0-9]enter.*'
aarch64-linux-gnu-nm "$kernels" | grep "$loop" >"$work/symbols" || fail "the program has no NEON loops"
grep -o "$loop" "$work/executed" | sort -u >"$work/names" || fail "no NEON loop ran"
# The compiler merges loops that have the same code, and QEMU logs only one of their names. So addresses are compared.
addresses() { cut -d ' ' -f 1 | sort -u; }
addresses <"$work/symbols" >"$work/all"
grep -Ff "$work/names" "$work/symbols" | addresses >"$work/ran"
diff "$work/all" "$work/ran" || fail "the NEON loops at these addresses of $kernels did not run"
echo "all $(wc -l <"$work/all") NEON loops ran"
# Those that engine/kernels/src/isa/aarch64.rs spells out.
for instruction in stnp uzp1 uzp2 zip1 zip2 fcvtl fcvtn; do
    awk -v wanted="$instruction" '/^IN:/ { is_neon = /\.\.Neon/ } is_neon && $3 == wanted { found = 1; exit } END { exit !found }' \
        "$work/executed" || fail "no NEON loop executed $instruction"
done

digests() { "${@:2}" digests:: --nocapture --quiet | sed -n "s/^digest $1 //p"; }
digests neon qemu-aarch64 "$kernels" >"$work/neon"
digests baseline cargo test --locked -p allfold-kernels --test kernels -- >"$work/native"
[ -s "$work/neon" ] || fail "NEON gave no results"
diff "$work/native" "$work/neon" || fail "these results differ between $(uname -m) and NEON"
echo "$(wc -l <"$work/neon") pairs of type and operator give the same bits on $(uname -m) and NEON"

in_part qemu-aarch64 "$(test_program "$work/built" allfold-tests transports)" shm::

program=$(test_program "$work/built" allfold-tests jobs)
cd tests
for filter in "${jobs[@]}"; do
    TEST_EMULATOR=qemu-aarch64 in_part qemu-aarch64 "$program" "$filter"
done
