"""Runs a test's body on several ranks. They are forked, so a job takes milliseconds and imports nothing again."""

import contextlib
import functools
import inspect
import os
import signal
import subprocess
import sys
import textwrap
import time

import allfold
import numpy as np
import pytest


def on_ranks(*sizes, **settings):
    """Makes a test of a function whose first argument is a communicator. It runs once for each of the sizes."""

    def decorate(body):
        @functools.wraps(body)
        def test(size, **arguments):
            allfold.run(size, functools.partial(body, **arguments), start_method="fork", **settings)

        first, *others = inspect.signature(body).parameters.values()
        test.__signature__ = inspect.Signature([first.replace(name="size"), *others])
        return pytest.mark.parametrize("size", sizes)(test)

    return decorate


@contextlib.contextmanager
def raises(kind, ranks, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield
    assert sorted(caught.value.ranks) == ranks


def assert_same(actual, expected):
    """The same type, shape and bits."""
    expected = np.asarray(expected)
    assert (type(actual), actual.dtype, actual.shape) == (np.ndarray, expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes(), f"{actual} != {expected}"


def wait_until(has_happened):
    deadline = time.monotonic() + 20
    while not has_happened():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def write_script(folder, source):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    return [sys.executable, str(script)]


def output_of(command, **variables):
    """The command must succeed."""
    ended = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=100, check=False
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout
