"""Runs a callback when a call has ended, for asyncio and for torch's futures. A process has one thread for that."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ._errors import Error
from ._native import Completions, Request

T = TypeVar("T")


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="allfold-completions", daemon=True)
        self.completions = Completions()

    def run(self) -> None:
        while callback := self.completions.take():
            callback()
            # The callback holds a call's arrays.
            del callback


_thread: _Thread | None = None
_starting = threading.Lock()
_is_exiting = False


def when_ended(request: Request[Any], callback: Callable[[], object]) -> None:
    """Has the call completed, and then runs `callback`, usually on this module's thread. `callback` must not raise."""
    global _thread
    # A callback that waited for this callback would wait for its own thread. Exit handlers can run after `_stop`.
    if _is_exiting or threading.current_thread() is _thread:
        with contextlib.suppress(Error):
            request.wait()
        callback()
        return
    with _starting:
        if _thread is None:
            thread = _Thread()
            thread.start()
            _thread = thread
    request._notify(_thread.completions, callback)


async def result_of(request: Request[T]) -> T:
    if not request.test():
        loop, has_ended = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            # The loop may have been closed.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(has_ended.set)

        when_ended(request, wake)
        await has_ended.wait()
    return request.wait()


@atexit.register
def _stop() -> None:
    """A thread that is inside torch while the interpreter exits would abort the process."""
    global _is_exiting
    _is_exiting = True
    if _thread is not None:
        _thread.completions.close()
        _thread.join()


def _forget() -> None:
    global _thread, _starting
    _thread, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_forget)
