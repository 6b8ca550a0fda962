"""The tutorial's scripts must print what its page shows."""

import os
import sys
from pathlib import Path

import pytest
from ranks import output_of

TUTORIALS = Path(__file__).parents[3] / "docs/tutorials"


def test_the_tutorial(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    # Without a name server, as in CI's network namespace, torch warns that it cannot look up its peers.
    output_of([TUTORIALS / "check.sh", TUTORIALS / "python.md"], PATH=path, TORCH_CPP_LOG_LEVEL="ERROR")
