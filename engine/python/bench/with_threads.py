"""Times an allreduce with one thread in each rank, and with a thread on each of the rank's share of the cores."""

import allfold
import numpy as np
from timing import Loop, microseconds

SIZES = [128 << 10, 512 << 10, 2 << 20, 8 << 20, 32 << 20, 128 << 20]


def time_size(comms: dict[str, allfold.Communicator], size: int) -> dict[str, float]:
    x, out = np.ones(size // 8), np.empty(size // 8)

    def allreduce(comm: allfold.Communicator) -> Loop:
        out.fill(0)
        np.testing.assert_array_equal(comm.allreduce(x, out=out), comm.size)

        def loop(calls: int) -> None:
            for _ in range(calls):
                comm.allreduce(x, out=out)

        return loop

    return microseconds(comms["one"], {name: allreduce(comm) for name, comm in comms.items()})


def time_all(comm: allfold.Communicator, threaded: allfold.Job) -> list[dict[str, float]]:
    comms = {"one": comm, "several": threaded.join(comm.rank)}
    return [time_size(comms, size) for size in SIZES]
