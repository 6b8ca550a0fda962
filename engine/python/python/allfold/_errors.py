"""The exceptions: one for each of the engine's kinds of error."""

from collections.abc import Iterable
from typing import NamedTuple


class Culprit(NamedTuple):
    """A rank that an error is about."""

    rank: int
    """In the communicator that gave the error."""
    job_rank: int
    """In the job's first communicator."""
    host: str | None
    """None if the rank never joined the job."""


class Error(RuntimeError):
    """Why a call failed. The message says what happened and to whom; the class and `ranks` say so to a program."""

    def __init__(self, message: str, culprits: Iterable[Culprit] = ()) -> None:
        super().__init__(message)
        self.culprits = tuple(culprits)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The rank that died or passed the argument, the two that differ, or those that were waited for."""
        return tuple(culprit.rank for culprit in self.culprits)


class InvalidArgumentError(Error, ValueError):
    """A rank passed arguments that make no sense."""


class InvalidSettingError(Error, ValueError):
    """A setting is not understood, or ranks differ in one that must agree."""


class MismatchError(Error):
    """Two ranks made different calls, or a message does not fit its receive."""


class DiedError(Error):
    """A rank was killed, crashed or exited before it had done its part, or its host stopped answering."""


class LeftError(Error):
    """A rank closed or dropped its communicator while others still needed it."""


class PanickedError(Error):
    """A rank's Rust code panicked."""


class AbandonedError(Error):
    """A rank in Rust or C gave up a request before it was complete."""


class AbortedError(Error):
    """A rank called `abort`, or was interrupted in a blocking call."""


class TimedOutError(Error):
    """Nothing moved for as long as the time-out allows."""


class StartupError(Error):
    """The ranks could not find each other."""


class ResourcesError(Error):
    """A rank lacks memory, shared memory, descriptors or threads."""


class TransportError(Error):
    """A rank's transport stopped working, or the connection between two ranks broke."""


class ExcludedError(Error):
    """This rank must not go on after a failure: its peers have taken it for silent, or too many of them are silent."""


# Tracebacks and pickles then have the public names.
for _class in Culprit, Error, *Error.__subclasses__():
    _class.__module__ = "allfold"


def make(kind: str, message: str, culprits: Iterable[tuple[int, int, str | None]]) -> Error:
    """The exception for the engine's error, whose `kind` is a variant of Rust's `ErrorKind`."""
    exception: type[Error] = globals().get(f"{kind}Error", Error)
    return exception(message, map(Culprit._make, culprits))
