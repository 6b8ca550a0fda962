"""Fast, reproducible collectives across processes, for NumPy arrays, CPU tensors and numbers.

    comm = allfold.init()                 # in each rank of allfold run, mpirun, srun or torchrun
    total = comm.allreduce(x, op="sum")

By default a result's bits do not depend on the transport, the placement of ranks, the CPU or timing. A rank that dies,
is late or makes another call becomes an `Error` that names it.
"""

from ._errors import (
    AbandonedError,
    AbortedError,
    Culprit,
    DiedError,
    Error,
    ExcludedError,
    InvalidArgumentError,
    InvalidSettingError,
    LeftError,
    MismatchError,
    PanickedError,
    ResourcesError,
    StartupError,
    TimedOutError,
    TransportError,
)
from ._join import Job, connect, from_mpi, init
from ._native import Communicator, Request, Starter, __version__
from ._run import run
from ._statistics import CallStatistics, Statistics

__all__ = [
    "AbandonedError",
    "AbortedError",
    "CallStatistics",
    "Communicator",
    "Culprit",
    "DiedError",
    "Error",
    "ExcludedError",
    "InvalidArgumentError",
    "InvalidSettingError",
    "Job",
    "LeftError",
    "MismatchError",
    "PanickedError",
    "Request",
    "ResourcesError",
    "Starter",
    "StartupError",
    "Statistics",
    "TimedOutError",
    "TransportError",
    "__version__",
    "connect",
    "from_mpi",
    "init",
    "run",
]
