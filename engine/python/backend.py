"""Builds the wheel and the sdist. maturin alone packs either a module or a program, and the package has both."""

import contextlib
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import maturin  # type: ignore[import-untyped]

HERE = Path(__file__).resolve().parent
WORKSPACE = HERE.parent.parent
# Cargo needs every member of the workspace.
SOURCES = ["Cargo.toml", "Cargo.lock", "LICENSE-*", "README.md", "bench", "engine", "tests", "transports"]


@contextlib.contextmanager
def _ready_for_maturin() -> Iterator[Path]:
    """Gives the folder whose files become the wheel's commands."""
    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
    (HERE / "data/scripts").mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.chdir(HERE):
            yield HERE / "data/scripts"
    finally:
        shutil.rmtree(HERE / "data")


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    # From the workspace's root, the command gets the same features as the module, and shares its build of the engine.
    cargo = ["cargo", "build", "--locked", "--release", "--bin=allfold", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(cargo, cwd=WORKSPACE, stdout=subprocess.PIPE, check=True).stdout
    [command] = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    wheel_directory = os.path.abspath(wheel_directory)
    with _ready_for_maturin() as scripts:
        shutil.copy(command, scripts)
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: Mapping[str, str] | None = None) -> str:
    """Packs the files that git tracks. maturin's own sdist would lack the command's crates."""
    tracked = subprocess.check_output(["git", "ls-files", "-z", *SOURCES], cwd=WORKSPACE, text=True)
    with tempfile.TemporaryDirectory() as folder:
        with _ready_for_maturin():
            metadata = Path(folder, maturin.prepare_metadata_for_build_wheel(folder, config_settings))
        # An installer looks for this file at the top, and needs only its first table.
        build_system = (HERE / "pyproject.toml").read_text().split("[project]")[0]
        (top := Path(folder, "pyproject.toml")).write_text(build_system.replace('["."]', '["engine/python"]'))
        files = {name: WORKSPACE / name for name in tracked.split("\0")[:-1]}
        files |= {"PKG-INFO": metadata / "METADATA", "pyproject.toml": top}
        with tarfile.open(Path(sdist_directory, f"{metadata.stem}.tar.gz"), "w:gz", dereference=True) as sdist:
            for name, path in files.items():
                sdist.add(path, f"{metadata.stem}/{name}")
    return f"{metadata.stem}.tar.gz"
