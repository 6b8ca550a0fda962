"""Where a rank's time has gone."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CallStatistics:
    """The totals of the calls that have one name, operator, type and algorithm. Times are in seconds."""

    name: str
    """Such as allreduce, send or split."""
    operator: str | None
    """A reduction's operator, such as sum."""
    data_type: str | None
    """A reduction's element type, such as f64."""
    algorithm: str | None
    """None for a send or a receive."""
    count: int
    bytes: int
    """A collective counts the longer of its two buffers. A send or a receive counts its message."""
    time: float
    """The time in which a thread worked on the calls or was blocked in them."""
    waiting: float
    """The part of `time` in which the calls could not go on without another rank."""


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """One rank's figures, for all its communicators. Times are in seconds."""

    elapsed: float
    """The time since start-up."""
    calls: list[CallStatistics]
    """Each kind of call that has ended, with the kind that took longest first."""
    waited_for: list[tuple[int, float]]
    """The ranks of the job that this rank has waited for, and for how long, with the longest wait first."""
