"""Connects a process group's ranks through torch's store."""

import itertools
import time

from torch._C._distributed_c10d import Store

from .._errors import Culprit, TimedOutError
from .._join import connect
from .._native import Communicator

# The first and the longest pause between looks at the store, in seconds. The store's own wait would not feel Ctrl-C.
# Shorter pauses would load the store's server.
PAUSES = (0.0005, 0.05)


def connect_through(store: Store, rank: int, size: int, timeout: float) -> Communicator:
    # A store may outlive its group, and still have the keys of an earlier group of the same name.
    generation = store.add(f"allfold/generation/{rank}", 1)
    rounds = itertools.count()

    def allgather(mine: bytes) -> list[bytes]:
        prefix = f"allfold/{generation}/{next(rounds)}"
        keys = [f"{prefix}/{peer}" for peer in range(size)]
        store.set(keys[rank], mine)  # type: ignore[arg-type]
        deadline, pause = time.monotonic() + timeout, PAUSES[0]
        while not store.check(keys):
            if time.monotonic() > deadline and (
                late := [peer for peer in range(size) if not store.check([keys[peer]])]
            ):
                names = ", ".join(f"rank {peer}" for peer in late)
                message = f"timed out after {timeout:g} s waiting for {names} to join the process group"
                raise TimedOutError(message, [Culprit(peer, peer, None) for peer in late])
            time.sleep(pause)
            pause = min(1.5 * pause, PAUSES[1])
        return store.multi_get(keys)

    comm = connect(rank, size, allgather)
    # One rank serves the store, and must not exit while others read it.
    comm.barrier(timeout=timeout)
    return comm
