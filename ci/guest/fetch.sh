#!/usr/bin/env bash
# Usage: fetch.sh FOLDER
#
# Makes FOLDER, unless it exists, with QEMU in qemu/, Debian's kernel, and the guest's first files in
# initramfs/. The packages are unpacked, not installed: installing QEMU can remove a newer qemu-utils.
set -euo pipefail

# The way to the host's files and to its standard output, an interface, and Soft-RoCE.
modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay dummy crc32_generic rdma_rxe rdma_ucm)
qemu=(qemu-system-x86 qemu-system-common qemu-system-data seabios)

folder=$1
[ ! -d "$folder" ] || exit 0
echo "fetching QEMU and a kernel into $folder"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial made/initramfs/{bin,modules}

# Lists of our own are fresh, and need neither root nor the lock of the machine's.
apt=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" -qq update
kernel=$(apt-cache "${apt[@]}" depends linux-image-amd64 | awk '$1 == "Depends:" { print $2 }')
lacking=$(apt-get "${apt[@]}" --simulate --no-install-recommends install "${qemu[@]}" | awk '$1 == "Inst" { print $2 }')
printf '%s\n' "$kernel" busybox-static "${qemu[@]}" "$lacking" | sort -u | xargs apt-get "${apt[@]}" -qq download
for package in *.deb; do
    case $package in
    linux-image-* | busybox-static_*) dpkg -x "$package" guest ;;
    *) dpkg -x "$package" made/qemu ;;
    esac
done

release=${kernel#linux-image-}
mv "guest/boot/vmlinuz-$release" made/kernel
mv "$(find guest -type f -path '*/bin/busybox')" made/initramfs/bin
# Later releases of Debian keep the modules under /usr.
prefix=$(find "$work/guest" -type d -path "*/lib/modules/$release")
prefix=${prefix%/lib/modules/*}
/sbin/depmod --basedir "$prefix" "$release"
/sbin/modprobe --dirname "$prefix" --set-version "$release" --config /dev/null --show-depends --all "${modules[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        cp "$module" made/initramfs/modules
        basename "$module" >>made/initramfs/modules/order
    done
mv made "$folder"
