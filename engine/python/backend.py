"""Builds the wheel. maturin packs either a module or a program, so the `allfold` command is added as a data file."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import maturin  # type: ignore[import-untyped]

HERE = Path(__file__).resolve().parent


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    # From the workspace's root, the command gets the same features as the module, and shares its build of the engine.
    cargo = ["cargo", "build", "--locked", "--release", "--bin=allfold", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(cargo, cwd=HERE.parent.parent, stdout=subprocess.PIPE, check=True).stdout
    [command] = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    (HERE / "data/scripts").mkdir(parents=True, exist_ok=True)
    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
    try:
        shutil.copy(command, HERE / "data/scripts")
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        shutil.rmtree(HERE / "data")
