#!/usr/bin/env bash
# Runs a command in a QEMU guest that has a Soft-RoCE device, rxe0 on the interface d0 (192.0.2.1), and no
# way out. It sees this machine's files, in the same working directory, and what it writes is lost.
# The device is real to the verbs provider, but emulated: it shows correctness, never speed.
set -euo pipefail

if [ $# = 0 ]; then
    cat >&2 <<END
usage: $0 COMMAND [ARGUMENT...]

The command's output, both streams as one, and its exit status become ours. 124 means that time ran out,
and 125 that the guest did not report. PATH, HOME and the variables that begin with ALLFOLD_, FI_, RUST_
or TEST_ are passed on. GUEST_SECONDS is the time limit (default 300).
END
    exit 2
fi

ci=$(dirname "$(realpath "$0")")
seconds=${GUEST_SECONDS:-300}
# shellcheck source=ci/packages.sh
source "$ci/packages.sh"
need ibverbs-providers iproute2 kmod libfabric1

# Named after its recipe, so that checkouts share it for as long as they agree.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/allfold
guest=$cache/guest-$(sha256sum <"$ci/guest/fetch.sh" | cut -c -12)
mkdir -p "$cache"
flock "$cache" bash "$ci/guest/fetch.sh" "$guest" >&2

run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT
cp -r "$guest/initramfs" "$run"
install "$ci/guest/init" "$run/initramfs"
{
    declare -p PATH HOME "${!ALLFOLD_@}" "${!FI_@}" "${!RUST_@}" "${!TEST_@}"
    # With `exit` after it the command is a child: the first process of a namespace ignores signals.
    echo "cd ${PWD@Q} && ${*@Q}; exit"
} >"$run/initramfs/command"
(cd "$run/initramfs" && find . | bin/busybox cpio -o -H newc -F ../initramfs.cpio)

# Newer CPUs' features, the HPET clock and the kernel's hardening are slow to emulate. With random addresses QEMU would
# translate each process's libraries again.
quick='mitigations=off cryptomgr.notests init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off'
quick+=' norandmaps tsc=reliable cgroup_disable=memory'
ended=0
LD_LIBRARY_PATH=$guest/qemu/usr/lib/x86_64-linux-gnu:$guest/qemu/lib/x86_64-linux-gnu \
    QEMU_MODULE_DIR=$guest/qemu/usr/lib/x86_64-linux-gnu/qemu \
    timeout --foreground --kill-after 5 "$seconds" "$guest/qemu/usr/bin/qemu-system-x86_64" \
    -L "$guest/qemu/usr/share/qemu" -L "$guest/qemu/usr/share/seabios" \
    -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 4096 \
    -nodefaults -no-user-config -nic none -display none -no-reboot \
    -kernel "$guest/kernel" -initrd "$run/initramfs.cpio" \
    -append "console=ttyS0 quiet panic=-1 $quick" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -serial "file:$run/console" -device virtio-serial \
    -chardev file,id=output,path=/dev/stdout -device virtserialport,chardev=output,name=output \
    -chardev "file,id=status,path=$run/status" -device virtserialport,chardev=status,name=status \
    </dev/null | cat || ended=$?

[ ! -s "$run/status" ] || exit "$(<"$run/status")"
[ ! -f "$run/console" ] || tail -n 50 "$run/console" >&2
if [ $ended = 124 ]; then
    echo "$0: $1 had not ended after $seconds s; GUEST_SECONDS sets the limit" >&2
    exit 124
fi
echo "$0: the guest did not report (QEMU's status was $ended); the end of its console is above" >&2
exit 125
