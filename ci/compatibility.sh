#!/usr/bin/env bash
# Usage: compatibility.sh [api|rust|transport|c|bits|files]...
#        compatibility.sh --record NAME COMMIT
#
# Checks that what was written against each release in tests/releases works with today's libraries. A release's
# programs and files come from git's history. --record adds a release, from a build of its own source.
# PROFILE is the cargo profile of the libraries: release by default, since users run that one.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
# shellcheck source=ci/suite.sh
source ci/suite.sh

here=$PWD/tests/releases
profile=${PROFILE:-release}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Usage: extract COMMIT. Leaves the release's source in $old.
extract() {
    git cat-file -e "$1^{commit}" 2>/dev/null ||
        fail "this clone lacks the release's commit $1: run 'git fetch --unshallow', or clone in full"
    old=$work/$1
    mkdir "$old"
    git archive "$1" | tar -x -C "$old"
}

# Builds the source in the current folder. Sets $built, and the flags that give a program `allfold`. The only
# other crate that they give is `bytemuck`, which an example imports.
build() {
    cargo build --locked --profile "$profile" --message-format json-render-diagnostics "$@" >"$work/messages"
    built=$(target_folder)/${profile/#dev/debug}
    with_allfold=(--edition 2024 -L "dependency=$built/deps" -L "dependency=$work")
    with_allfold+=(--extern "allfold=$(rlib allfold)" --extern "bytemuck=$(rlib bytemuck)")
}

target_folder() { cargo metadata --no-deps --format-version 1 | jq -r .target_directory; }

rlib() { jq -r --arg name "$1" 'select(.target.name == $name).filenames[]' "$work/messages" | grep '\.rlib$'; }

# Builds the documentation of the source in the current folder, and prints where it is.
document() {
    RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps --quiet
    echo "$(target_folder)/doc"
}

# Usage: compile OUTPUT SOURCE [FLAG...]. A new warning, such as a deprecation, breaks nothing.
compile() { rustc "${with_allfold[@]}" --cap-lints allow -o "$work/$1" "${@:2}"; }

job() { isolated "$built/allfold" run -n "$1" -- "${@:2}"; }

# Usage: expect LINE COMMAND...
expect() { "${@:2}" | grep -- "$1" || fail "'${*:2}' failed, or did not print '$1'"; }

# Usage: keeps WHAT OLD NEW. Every line of the file OLD must be in the file NEW.
keeps() {
    [ -s "$2" ] || fail "the release has no $1"
    ! grep -vxFf "$3" "$2" >&2 || fail "the $1 above differ from the release's"
    echo "all $(wc -l <"$2") $1 are the release's"
}

# The outside transport is the release's loopback, made to import `allfold::transport` and nothing else of ours.
build_outside() {
    [ ! -d "$old/outside" ] || return 0
    cp -r "$old/transports/loopback" "$old/outside"
    find "$old/outside" -name '*.rs' -exec \
        sed -i 's/\ballfold_transport\b/allfold::transport/g; s/\ballfold_loopback\b/outside/g' {} +
    compile liboutside.rlib "$old/outside/src/lib.rs" --crate-type lib --crate-name outside
}

build_bits() {
    build_outside
    rustc "${with_allfold[@]}" --extern "outside=$work/liboutside.rlib" -D warnings -C opt-level=1 \
        -o "$work/bits" "$here/bits.rs"
}

check_api() { python3 -B "$here/api.py" "$(document)" "$release/api.txt"; }

check_rust() {
    local example
    for example in "$old"/engine/allfold/examples/*.rs; do
        compile "$(basename "$example" .rs)" "$example"
    done
    expect '^1000 points' job 4 "$work/conjugate_gradient"
    expect '^rank 3 has primes 132..168 of 168$' job 4 "$work/global_offsets"
    expect '^rank 3 reaches 1234$' job 4 "$work/linear_recurrence"

    # The examples in the README, the guide and the crate's doc comments.
    cat "$old/README.md" "$old/docs/guide.md" >"$work/examples.md"
    find "$old/engine/allfold/src" -name '*.rs' -exec sed -En 's|^ *//[/!] ?||p' {} + >>"$work/examples.md"
    echo '#![doc = include_str!("examples.md")]' >"$work/examples.rs"
    in_full rustdoc --test "${with_allfold[@]}" "$work/examples.rs" --test-args --quiet
}

check_transport() {
    build_outside
    compile conformance "$old/outside/tests/conformance.rs" --test --extern "outside=$work/liboutside.rlib"
    in_full "$work/conformance" --quiet
}

# Usage: declarations HEADER_FOLDER. The header's constants and prototypes, as the compiler sees them.
declarations() {
    cc -dM -E "$1/allfold.h" | grep '^#define ALLFOLD_'
    cc -fsyntax-only -aux-info "$work/prototypes" -x c "$1/allfold.h"
    sed -n 's|.*\*/ extern ||p' "$work/prototypes"
}

check_c() {
    local headers program tests=$old/tests/tests/adoption/c
    declarations "$old/engine/capi/include" >"$work/old.h"
    declarations engine/capi/include >"$work/new.h"
    keeps 'C constants and prototypes' "$work/old.h" "$work/new.h"
    grep -oP 'allfold_\w+(?= \()' "$work/old.h" >"$work/declared"
    nm --dynamic --defined-only --just-symbols "$built/liballfold.so" >"$work/exported"
    keeps 'exported C functions' "$work/declared" "$work/exported"

    # An error keeps its code and its ranks, but its message may be reworded.
    sed -i 's/ && strstr(allfold_last_error(), words)//' "$tests/check.h"
    # With the old header a program stands for an old binary, and with today's for old source.
    for headers in "$old/engine/capi/include" engine/capi/include; do
        for program in calls errors embedded; do
            cc -O1 -Wall -Werror -Wno-deprecated-declarations -pthread -I "$headers" "$tests/$program.c" \
                -L "$built" -lallfold -Wl,-rpath,"$built" -o "$work/$program"
        done
        expect '^passed$' job 4 "$work/calls"
        expect '^passed$' job 2 "$work/errors"
        expect '^passed$' isolated "$work/embedded"
    done
}

# Usage: same_bits WHERE COMMAND...
same_bits() {
    "${@:2}" >"$work/digests"
    keeps "digests $1" "$release/bits.txt" "$work/digests"
}

check_bits() {
    build_bits
    same_bits 'on the loopback' "$work/bits" loopback
    same_bits 'on the outside transport' "$work/bits" outside
    same_bits 'on shm' job 17 "$work/bits" shm
    ALLFOLD_SIMD=baseline same_bits 'on shm, with the baseline kernels' job 17 "$work/bits" shm
    ALLFOLD_TRANSPORT=tcp same_bits 'on tcp' job 17 "$work/bits" tcp
    ALLFOLD_TRANSPORT=ofi ALLFOLD_PROVIDER=tcp same_bits 'on ofi' job 17 "$work/bits" ofi
    # Ranks that see different folders as /dev/shm are on different nodes. A node has three ranks.
    # shellcheck disable=SC2016 # Each rank expands its own variable.
    ALLFOLD_PROVIDER=tcp same_bits 'on shm+ofi' job 17 unshare --mount sh -ec \
        'node=/dev/shm/$((ALLFOLD_RANK / 3)); mkdir -p $node; mount --bind $node /dev/shm; exec "$@"' \
        sh "$work/bits" shm+ofi
}

# Today's tests show that the samples of stored files can be read. This shows that the samples are the release's.
check_files() {
    local sample samples
    samples=$(cd "$old" && find . -regex '.*-v[0-9]+\.\(json\|toml\)')
    [ -n "$samples" ] || fail "the release has no sample of a stored file"
    for sample in $samples; do
        cmp "$old/$sample" "$sample" || fail "$sample is not the release's: restore it, and add a new sample"
        git grep -qF "${sample##*/}" -- '*.rs' '*.py' || fail "no test reads $sample"
    done
    echo "all $(wc -l <<<"$samples") samples of stored files are the release's"
    # The sample was made for four ranks on shm.
    ALLFOLD_TUNING=$old/tests/tests/tuning-v1.toml isolated "$built/allfold" bench allreduce -n 4 -e 64 --iters 2 >/dev/null
}

if [ "${1-}" = --record ]; then
    [ $# = 3 ] || fail "usage: $0 --record NAME COMMIT"
    commit=$(git rev-parse --verify "$3^{commit}")
    extract "$commit"
    cd "$old"
    # In a shared folder cargo could take today's build for the release's.
    export CARGO_TARGET_DIR=$work/target
    build --package allfold
    build_bits
    mkdir "$work/record"
    echo "$commit" >"$work/record/commit"
    "$work/bits" loopback >"$work/record/bits.txt"
    python3 -B "$here/api.py" "$(document)" >"$work/record/api.txt"
    cp -rT "$work/record" "$here/$2"
    exit
fi

[ $# != 0 ] || set -- files api rust transport c bits
for check; do
    declare -F "check_$check" >/dev/null || fail "there is no check '$check'; the top of this script lists them"
done
# With the examples a dev build has the features of `cargo test`, and reuses that build. `api` needs none.
if [ "$profile" = dev ]; then build --lib --bins --examples; elif [ "$*" != api ]; then build; fi
for release in "$here"/*/; do
    extract "$(<"$release/commit")"
    for check; do
        echo "+ $(basename "$release"): $check"
        "check_$check"
    done
done
