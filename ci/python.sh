#!/usr/bin/env bash
# The Python package: builds the wheel, installs it outside the checkout, and runs mypy and pytest. It needs micromamba,
# for torch, and is quick after `cargo build --release`.
#
#   --from-git      also install from a git URL, which builds everything again
#   --from-sdist    also build an sdist and install from it, which does too
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=ci/packages.sh
source ci/packages.sh

fail() {
    echo "$0: $1" >&2
    exit 1
}
[[ $* =~ ^(--from-(git|sdist) ?)*$ ]] || fail "the options are --from-git and --from-sdist"
command -v micromamba >/dev/null || fail "micromamba is missing; install it, so that torch can be fetched"
need git iproute2 util-linux mpich openmpi-bin python3-venv
export PATH="$PATH:/usr/sbin" PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore

features() { cargo tree --locked --edges no-dev --prefix none --format '{p} {f}' "$@" | sed 's/ (\*)$//' | sort -u; }
if comm -13 <(features) <(features -p allfold-python --features extension) | grep -Ev '^(allfold-python|pyo3|target-lexicon)'; then
    fail "the workspace has other features of these crates, so the wheel builds the engine twice; see engine/python/Cargo.toml"
fi

work=$(mktemp -d)
trap 'wait; rm -rf "$work"' EXIT

# The versions are fixed, since a new one may have new complaints.
torch=${XDG_CACHE_HOME:-$HOME/.cache}/allfold/torch-2.14.1
{
    [ -x "$torch/bin/pip" ] || micromamba create -q -y -p "$torch" -c conda-forge pytorch-cpu=2.14.1 numpy=2.5 pip
    "$torch/bin/pip" install maturin==1.17.3 ml_dtypes==0.7.0 mpi4py==4.1.2 mypy==2.5.0 pytest==9.2.0
} &
fetching=$!

# Installs into a new virtual environment, and runs the README's example and the command there with nothing else on PATH.
try_installing() (
    venv=$(mktemp -d -p "$work")
    /usr/bin/python3 -m venv "$venv"
    "$venv/bin/pip" install "$1"
    # shellcheck disable=SC2016 # The backquotes are Markdown's.
    sed -n '/^```python$/,/^```$/{/^```/!p}' README.md >"$venv/example.py"
    cd "$venv"
    [ "$(env -i PATH="$venv/bin" python example.py)" = '[6.0, 6.0, 6.0, 6.0]' ] || fail "the README's example is wrong"
    env -i PATH="$venv/bin" allfold bench allreduce -n 2 -e 64 --iters 2 >/dev/null
    ls lib/*/site-packages/allfold-*.dist-info/licenses/LICENSE-{APACHE,MIT} >/dev/null
    if ldd bin/allfold lib/*/site-packages/allfold/*.so | grep '=>' | grep -Ev '^\s(libc|libm|libgcc_s)\.so'; then
        fail "the wheel needs more libraries than libc's and libgcc"
    fi
)

/usr/bin/python3 -m venv "$work/builder"
"$work/builder/bin/pip" wheel --no-deps --wheel-dir "$work" ./engine/python
try_installing "$work"/allfold-*-cp311-abi3-*.whl
if [[ $* = *--from-git* ]]; then
    # A repository of the files as they are now, committed or not.
    git init --quiet --bare "$work/allfold.git"
    git=(git --git-dir "$work/allfold.git" --work-tree . -c user.name=test -c user.email=test@localhost)
    "${git[@]}" add --all
    "${git[@]}" commit --quiet --no-gpg-sign --no-verify --message test
    CARGO_TARGET_DIR=$work/target try_installing "git+file://$work/allfold.git#subdirectory=engine/python"
fi
if [[ $* = *--from-sdist* ]]; then
    "$work/builder/bin/pip" install build
    "$work/builder/bin/python" -m build --sdist --outdir "$work" engine/python >/dev/null
    CARGO_TARGET_DIR=$work/target try_installing "$work"/allfold-*.tar.gz
fi

wait $fetching
"$torch/bin/pip" install --no-deps --force-reinstall "$work"/allfold-*.whl
cd engine/python
export PATH="$torch/bin:$PATH" PYTHONDONTWRITEBYTECODE=1
{
    mypy --cache-dir /dev/null
    (cd "$work" && python -m mypy.stubtest allfold._native)
} &
typing=$!
# The tests' launchers and Gloo see only loopback and a /dev/shm of their own, and every process ends with pytest.
unshare --map-root-user --net --pid --mount-proc --kill-child \
    sh -ec 'ip link set lo up; mount -t tmpfs shm /dev/shm; pytest -q -rx -p no:cacheprovider'
wait $typing
