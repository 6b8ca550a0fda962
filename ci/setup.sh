# Installs what the other jobs need and the machine lacks. Source it, since it may extend PATH.

apt_install() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

export PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"

command -v cc >/dev/null || apt_install gcc libc6-dev
if ! command -v cargo >/dev/null; then
    apt_install rustup ca-certificates
    rustup default stable
fi
cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
