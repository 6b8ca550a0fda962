#!/usr/bin/env bash
# Builds allfold, and installs the command, the libraries, the headers, the Fortran modules, and the files for
# pkg-config and CMake. If DESTDIR is set, they go to PREFIX inside that folder.
set -euo pipefail

if [ $# != 1 ] || [[ $1 = -* || -z $1 ]]; then
    echo "usage: $0 PREFIX    # such as ~/.local or /usr/local" >&2
    exit 2
fi
prefix=$(realpath --canonicalize-missing -- "$1")
if [ -n "${DESTDIR:-}" ]; then
    # This machine's symbolic links say nothing about the one that the files are for.
    prefix=$(realpath --canonicalize-missing -- "$DESTDIR/$(realpath --canonicalize-missing --no-symlinks -- "$1")")
fi
cd "$(dirname "$(realpath "$0")")/../.."
built=${CARGO_TARGET_DIR:-target}

# The folders are checked before the build, which is long.
folders=("$prefix"/{bin,include,lib,lib/pkgconfig,lib/cmake/allfold})
mkdir -p "${folders[@]}"
for folder in "${folders[@]}"; do
    [ -w "$folder" ] || { echo "$0: cannot write to $folder" >&2; exit 1; }
done
cargo build --locked --release --target-dir "$built"

# Each file is replaced atomically, so that a job which is running or starting is not disturbed.
stage=$(mktemp -d "$prefix/lib/.allfold.XXXXXX")
trap 'rm -r "$stage"' EXIT
install -t "$stage" "$built"/release/{allfold,liballfold_mpi.so}
install "$built/release/liballfold.so" "$stage/liballfold.so.0"
# The linker looks for this name, and so do programs that were linked when the library had no other.
ln -s liballfold.so.0 "$stage/liballfold.so"
install -t "$stage" -m 644 engine/capi/{include/*,cmake/*,allfold.pc}

# Cargo's archive exports all of Rust's symbols, which could clash with those of another Rust library. It becomes one
# object, which exports what the shared library does.
nm --dynamic --defined-only --format posix "$stage/liballfold.so.0" | cut -d ' ' -f 1 >"$stage/exports"
mapfile -t roots < <(sed 's/^/--undefined=/' "$stage/exports")
ld --relocatable --gc-sections --force-group-allocation "${roots[@]}" "$built/release/liballfold.a" -o "$stage/allfold.o"
objcopy --keep-global-symbols "$stage/exports" --remove-section .llvmbc --remove-section .llvmcmd "$stage/allfold.o"
ar rcsD "$stage/liballfold.a" "$stage/allfold.o"
chmod 644 "$stage/liballfold.a"

mv -ft "$prefix/lib" "$stage/liballfold.so.0"
mv -ft "$prefix/lib" "$stage"/lib*
mv -ft "$prefix/lib/cmake/allfold" "$stage"/*.cmake
mv -ft "$prefix/bin" "$stage/allfold"
mv -ft "$prefix/include" "$stage"/*.{h,f90}
mv -ft "$prefix/lib/pkgconfig" "$stage/allfold.pc"
echo "installed allfold in $prefix" >&2
