# shellcheck shell=bash
# Defines `need`, for the scripts that source this.

# Installs those of the named Debian packages that the machine lacks, and never removes one.
need() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1) = installed* ]] || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends --no-remove "${missing[@]}" >&2
}
