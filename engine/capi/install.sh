#!/usr/bin/env bash
# Builds allfold, and installs the command, the libraries, the headers, the Fortran modules and the pkg-config file.
set -euo pipefail

if [ $# != 1 ] || [[ $1 = -* || -z $1 ]]; then
    echo "usage: $0 PREFIX    # such as ~/.local or /usr/local" >&2
    exit 2
fi
prefix=$(realpath --canonicalize-missing -- "$1")
cd "$(dirname "$(realpath "$0")")/../.."
built=${CARGO_TARGET_DIR:-target}

# The folders are checked before the build, which is long.
folders=("$prefix"/{bin,include,lib,lib/pkgconfig})
mkdir -p "${folders[@]}"
for folder in "${folders[@]}"; do
    [ -w "$folder" ] || { echo "$0: cannot write to $folder" >&2; exit 1; }
done
cargo build --locked --release --target-dir "$built"

# Each file is replaced atomically, so that a job which is running or starting is not disturbed.
stage=$(mktemp -d "$prefix/lib/.allfold.XXXXXX")
trap 'rm -r "$stage"' EXIT
install -t "$stage" "$built"/release/{allfold,liballfold.so,liballfold_mpi.so}
install -t "$stage" -m 644 "$built/release/liballfold.a" engine/capi/{include/*,allfold.pc}
mv -ft "$prefix/lib" "$stage"/lib*
mv -ft "$prefix/bin" "$stage/allfold"
mv -ft "$prefix/include" "$stage"/*.{h,f90}
mv -ft "$prefix/lib/pkgconfig" "$stage/allfold.pc"
echo "installed allfold in $prefix" >&2
