"""The ways to get a job's first communicator."""

import math
import operator
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from . import _native
from ._errors import InvalidArgumentError, InvalidSettingError
from ._native import Communicator


def _assignments(settings: Mapping[str, object]) -> list[str]:
    # A call's time-out is infinite for no limit, and the variable's is 0.
    if settings.get("timeout") == math.inf:
        settings = {**settings, "timeout": 0}
    return [f"ALLFOLD_{name.upper()}={value}" for name, value in settings.items() if value is not None]


def init(**settings: object) -> Communicator:
    """Joins the job that `allfold run`, mpirun, mpiexec, srun or torchrun has started. All its ranks call this.

    A process without a launcher is rank 0 of 1. A keyword replaces the variable of its name: `timeout=60` stands for
    `ALLFOLD_TIMEOUT=60`.
    """
    return _native.init(_assignments(settings))


class Job:
    """A job of `size` ranks on this machine, whose processes you start yourself. Pass it to each of them.

    It can be pickled, and holds nothing open. The keywords are those of `init`.
    """

    def __init__(self, size: int, **settings: object) -> None:
        if operator.index(size) < 1:
            raise InvalidArgumentError(f"a job has at least 1 rank, not {size}")
        address = {"size": size, "root": f"@allfold-{secrets.token_hex(16)}", "token": secrets.token_hex(16)}
        if taken := [name for name in settings if name.lower() in ("rank", *address)]:
            raise InvalidSettingError(f"a job chooses its own {taken[0]}; to set it, call allfold.init in each rank")
        self._settings = {**settings, **address}

    def join(self, rank: int) -> Communicator:
        """Joins as `rank`, and returns once every rank has joined."""
        return init(**self._settings, rank=operator.index(rank))


def connect(rank: int, size: int, allgather: Callable[[bytes], Sequence[bytes]], **settings: object) -> Communicator:
    """Connects the ranks of a runtime that has its own way to start them. All of them call this.

    `allgather` gives this rank's bytes to all, and returns every rank's, in rank order. It is called a few times, and
    should have a time-out of its own. The keywords are those of `init`.
    """
    if not 0 <= rank < size:
        raise InvalidArgumentError(f"rank {rank} is out of range for {size} ranks")
    return _native.connect(rank, size, allgather, _assignments(settings))


class MpiCommunicator(Protocol):
    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def allgather(self, mine: bytes, /) -> Sequence[bytes]: ...


def from_mpi(comm: MpiCommunicator, **settings: object) -> Communicator:
    """Connects the ranks of an mpi4py communicator. All of them call this. MPI carries only the start-up."""
    return connect(comm.Get_rank(), comm.Get_size(), comm.allgather, **settings)
