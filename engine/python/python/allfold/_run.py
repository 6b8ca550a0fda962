"""Runs a function on several local ranks."""

import multiprocessing
import pickle
import signal
import socket
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from ._errors import Culprit, DiedError, Error
from ._join import Job

T = TypeVar("T")

# How long a rank that has raised may take to print its report and end its trace. Longer would delay the exception.
_EXIT_SECONDS = 0.5


def run(
    size: int, function: Callable[..., T], /, *args: object, start_method: str | None = None, **settings: object
) -> list[T]:
    """Calls `function(comm, *args)` in `size` new processes, and returns the results in rank order.

    If a rank raises or dies, the other ranks are killed, and its exception is raised here. `start_method` is
    multiprocessing's: fork, spawn or forkserver. The other keywords are those of `init`.
    """
    job = Job(size, **settings)
    context: Any = multiprocessing.get_context(start_method and start_method.strip().lower())
    processes: list[BaseProcess] = []
    waiting: dict[Connection, int] = {}
    results: dict[int, T] = {}
    try:
        for rank in range(size):
            reader, writer = context.Pipe(duplex=False)
            waiting[reader] = rank
            with writer:
                process = context.Process(
                    target=_be_rank, args=(job, rank, function, args, writer), name=f"rank {rank}"
                )
                process.start()
            processes.append(process)
        while waiting:
            errors = []
            ready = wait(list(waiting))
            for reader in [reader for reader in waiting if reader in ready]:
                rank = waiting.pop(reader)
                results[rank], error = _read_outcome(reader, rank, processes[rank])
                if error is not None:
                    errors.append(error)
                    processes[rank].join(_EXIT_SECONDS if len(errors) == 1 else 0)
            if errors:
                # An error of allfold's may only report that another rank has failed.
                raise min(errors, key=lambda error: isinstance(error, Error))
    except BaseException:
        for process in processes:
            process.kill()
        raise
    finally:
        for process in processes:
            process.join()
        for reader in waiting:
            reader.close()
    return [results[rank] for rank in range(size)]


def _be_rank(job: Job, rank: int, function: Callable[..., object], args: tuple[object, ...], pipe: Connection) -> None:
    # The keyboard sends Ctrl-C to the parent too, which then ends all ranks.
    signal.signal(signal.SIGINT, lambda *_: None)
    comm = None
    try:
        # The communicator stays open until the outcome is sent, so that the cause of a failure arrives first.
        comm = job.join(rank)
        # multiprocessing's own pickler would send a tensor as a reference to this process, which is about to end.
        outcome = pickle.dumps((function(comm, *args), None))
    except Exception as error:  # noqa: BLE001 - The parent raises it.
        outcome = _pickle_error(error, f"Raised on rank {rank}:\n{traceback.format_exc()}")
    pipe.send_bytes(outcome)
    if comm is not None:
        # A forked worker runs no exit handlers, so only this ends a report or a trace.
        comm.close()


def _pickle_error(error: Exception, note: str) -> bytes:
    error.add_note(note)
    try:
        outcome = pickle.dumps((None, error))
        pickle.loads(outcome)
    except Exception:  # noqa: BLE001 - The class decides what pickling raises.
        return pickle.dumps((None, RuntimeError(note)))
    return outcome


def _read_outcome(reader: Connection, rank: int, process: BaseProcess) -> tuple[Any, Exception | None]:
    with reader:
        try:
            result, error = pickle.loads(reader.recv_bytes())
        except (EOFError, OSError):
            process.join()
            status = process.exitcode or 0
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            return None, DiedError(f"rank {rank} {how} before it returned", [Culprit(rank, rank, socket.gethostname())])
    return result, error
