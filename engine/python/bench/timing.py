"""Times several ways to make one call, side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

import allfold
import numpy as np

SIZES = [8 << 2 * step for step in range(12)]
"""8 B to 32 MiB."""

ROUNDS = 15
# Longer blocks would let the machine drift between two contestants.
BLOCK_SECONDS = 0.02

Loop = Callable[[int], object]
"""Makes a call so many times."""


def microseconds(comm: allfold.Communicator, contestants: Mapping[str, Loop]) -> dict[str, float]:
    """The contestants take turns at blocks of calls. Returns each one's median over the blocks, on the slower rank."""

    def seconds_per_call(loop: Loop, calls: int) -> float:
        comm.barrier()
        start = time.perf_counter()
        loop(calls)
        return comm.allreduce(time.perf_counter() - start, "max") / calls

    calls = {}
    for name, loop in contestants.items():
        loop(3)
        calls[name] = max(3, int(BLOCK_SECONDS / seconds_per_call(loop, 5)))
    rounds = [[seconds_per_call(loop, calls[name]) for name, loop in contestants.items()] for _ in range(ROUNDS)]
    return {name: 1e6 * statistics.median(times) for name, times in zip(contestants, np.transpose(rounds), strict=True)}
