"""The collectives from mpi4py, which loads MPI late and privately, on two ranks."""

from array import array

from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
rank = comm.rank
mine, result = array("d", [rank + 1, 10 * (rank + 1)]), array("d", [0, 0])

comm.Allreduce(mine, result)
assert list(result) == [3, 30]
comm.Reduce(mine, result if rank == 1 else None, MPI.PROD, root=1)
assert rank == 0 or list(result) == [2, 200]
comm.Scan(mine, result)
assert result[0] == [1, 3][rank]
comm.Exscan(mine, result, MPI.MAX)
assert rank == 0 or list(result) == [1, 10]
comm.Reduce_scatter_block(mine, [result, 1, MPI.DOUBLE])
assert result[0] == [3, 30][rank]
comm.Reduce_scatter(mine, [result, [0, 2][rank], MPI.DOUBLE], [0, 2], MPI.MIN)
assert rank == 0 or list(result) == [1, 10]


def keep_left(left, right, _type):
    right[:] = left


comm.Allreduce(MPI.IN_PLACE, mine, MPI.Op.Create(keep_left, commute=False))
assert list(mine) == [1, 10]

# mpi4py uses the large-count forms wherever it finds them, also for a call that we forward.
comm.Allreduce([mine, 0, MPI.CHAR], [result, 0, MPI.CHAR], MPI.SUM)
ones, starts = [1, 1], [1, 0]
gathered = comm.Iallgatherv([array("d", [rank]), 1, MPI.DOUBLE], [result, ones, starts, MPI.DOUBLE])
while not MPI.Request.Get_status_all([MPI.REQUEST_NULL, gathered]):
    pass
assert MPI.Request.Get_status_any([MPI.REQUEST_NULL, gathered]) == (1, True)
assert MPI.Request.Get_status_some([gathered, MPI.REQUEST_NULL]) == [0]
assert MPI.Request.Get_status_some([MPI.REQUEST_NULL]) is None
gathered.Wait()
assert list(result) == [1, 0]

comm.Alltoallv([array("d", [rank, 2 + rank]), ones, starts, MPI.DOUBLE], [result, ones, starts, MPI.DOUBLE])
assert list(result) == [[3, 2], [1, 0]][rank]
# An object takes two calls: its length, and its bytes.
assert comm.bcast({"from": rank}, root=1) == {"from": 1}

try:
    comm.Allreduce(mine, result, [MPI.SUM, MPI.MAX][rank])
except MPI.Exception as error:
    assert "allfold: rank 1 called allreduce(max" in str(error), error
else:
    raise AssertionError("a mismatch went unnoticed")
comm.Free()
if rank == 0:
    print("expected: handled 11, forwarded 2")
