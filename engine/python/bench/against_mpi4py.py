"""One rank of the comparison with mpi4py: an allreduce of float64 from one NumPy array to another."""

import json

import allfold
import numpy as np
from mpi4py import MPI
from timing import SIZES, microseconds


def time_size(comm: allfold.Communicator, size: int) -> dict[str, float]:
    world, x = MPI.COMM_WORLD, np.full(size // 8, comm.rank + 1.0)
    out = np.empty_like(x)
    typed = [x, MPI.DOUBLE], [out, MPI.DOUBLE]

    def ours(calls: int) -> None:
        for _ in range(calls):
            comm.allreduce(x, out=out)

    def plain(calls: int) -> None:
        for _ in range(calls):
            world.Allreduce(x, out)

    def with_types(calls: int) -> None:
        for _ in range(calls):
            world.Allreduce(*typed)

    for loop in ours, plain, with_types:
        out.fill(0)
        loop(1)
        np.testing.assert_array_equal(out, comm.size * (comm.size + 1) / 2)
    times = microseconds(comm, {"allfold": ours, "plain": plain, "typed": with_types})
    return {"allfold": times["allfold"], "rival": min(times["plain"], times["typed"])}


if __name__ == "__main__":
    comm = allfold.from_mpi(MPI.COMM_WORLD)
    times = [time_size(comm, size) for size in SIZES]
    if comm.rank == 0:
        print("library", " ".join(MPI.Get_library_version().split()[:8]))
        print("times", json.dumps(times))
