"""Each kind of argument works or is refused. None gives a wrong result."""

import array
import mmap
import tracemalloc

import allfold
import ml_dtypes
import numpy as np
import pytest
from ranks import assert_same, on_ranks, raises

GRID = np.arange(24.0).reshape(4, 6)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    moved = np.empty(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


class OnGpu:
    def __dlpack_device__(self):
        return 2, 0


class OnlyDlpack:
    def __dlpack__(self, **keywords):
        return GRID.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return GRID.__dlpack_device__()


@on_ranks(2)
def test_inputs_of_any_layout(comm):
    for x in [
        GRID[:, ::2],
        GRID[::-1],
        GRID.T,
        np.broadcast_to(GRID[0], (4, 6)),
        read_only(GRID),
        GRID.astype(">f8"),
        GRID.astype(">i2")[1:, 1:],
        unaligned(GRID),
        GRID.view(np.recarray),
        np.array(2.5),
    ]:
        plain = np.array(x, x.dtype.newbyteorder("="), order="C")
        # One rank's layout must not have to match the other's.
        mine = x if comm.rank else plain
        assert_same(comm.allreduce(mine), plain + plain)
        assert_same(comm.allgather(mine), [plain, plain])
        theirs = np.zeros_like(plain) if comm.rank else x
        assert comm.broadcast(theirs) is theirs
        np.testing.assert_array_equal(theirs, plain)


@on_ranks(2)
def test_a_long_unaligned_output(comm):
    x = unaligned(np.arange(1_000_001.0))
    assert_same(comm.allreduce(x, out=unaligned(x)), x + x)


@on_ranks(2)
def test_other_buffers(comm):
    assert_same(comm.allreduce(array.array("i", [1, 2])), np.array([2, 4], "i4"))
    assert_same(comm.allreduce(OnlyDlpack()), GRID + GRID)
    assert_same(comm.allgather(b"ab"[comm.rank :][:1]), np.array([[97], [98]], "u1"))
    text = bytearray(b"....") if comm.rank else b"text"
    assert comm.broadcast(text) is text
    assert text == b"text"
    assert comm.send_receive(b"hi", 1 - comm.rank, bytearray(9), 1 - comm.rank).tobytes() == b"hi"


@pytest.mark.parametrize("algorithm", ["flat", "binomial", "hierarchical"])
def test_the_root_of_a_broadcast_only_reads(algorithm):
    def has_ones(comm):
        x = np.ones(1 << 20, "u1") if comm.rank else mmap.mmap(-1, 1 << 20, prot=mmap.PROT_READ)
        return np.asarray(comm.broadcast(x)).any()

    assert allfold.run(3, has_ones, start_method="fork", algorithm=f"broadcast={algorithm}") == [False] * 3


@on_ranks(2)
def test_plain_arrays_are_not_copied(comm):
    for x in np.ones(1 << 20), np.ones(1 << 20, ml_dtypes.bfloat16), bytearray(1 << 20):
        out = comm.allreduce(x)
        tracemalloc.start()
        comm.allreduce(x, out=out)
        comm.allreduce(x, out=x)
        assert tracemalloc.get_traced_memory()[1] < 1 << 19
        tracemalloc.stop()


@on_ranks(3)
def test_bfloat16_is_rounded_once(comm):
    # 256 + 1 would round back to 256.
    x = np.array([[256, 1, 1][comm.rank]], ml_dtypes.bfloat16)
    assert_same(comm.allreduce(x), np.array([258], ml_dtypes.bfloat16))


@on_ranks(3)
def test_pairs_are_structured_arrays(comm):
    for types in ("f8", "i4"), ("f4", "i8"), ("i2", "i4"), ("f8", "f8"):
        pair = np.dtype(list(zip(["value", "index"], types, strict=True)), align=True)
        x = np.array([(5, comm.rank), (-comm.rank, comm.rank)], pair)
        assert comm.allreduce(x, "minloc").tolist() == [(5, 0), (-2, 2)]


@on_ranks(2)
def test_any_plain_type_can_be_moved(comm):
    record = np.dtype([("a", "u1"), ("b", ">f8"), ("c", "S3")])
    for x in np.array(["ab", "c"]), np.array([1, 2], "M8[s]"), np.array([(1, 2.5, b"x")], record), np.ones(2, "g"):
        assert comm.allgather(x).tolist() == [x.tolist()] * 2


@on_ranks(3)
def test_numbers(comm):
    def assert_number(actual, expected):
        assert (type(actual), actual) == (type(expected), expected)

    for kind in int, float, complex, np.float32, np.float64, np.uint8:
        assert_number(comm.allreduce(kind(comm.rank + 1)), kind(6))
    assert_number(comm.allreduce(comm.rank == 1, "lor"), True)
    assert_number(comm.allreduce(2**62 + comm.rank, "max"), 2**62 + 2)
    assert_number(comm.exscan(10), [None, 10, 20][comm.rank])
    assert_number(comm.start.reduce(0.5, root=1).wait(), [None, 1.5, None][comm.rank])
    # Ranks may differ in the type, which travels with a number that is only moved.
    numbers = [0, 1.5j, np.float32(2.5)]
    assert_number(comm.broadcast(numbers[comm.rank], root=1), 1.5j)
    for actual, expected in zip(comm.allgather(numbers[comm.rank]), numbers, strict=True):
        assert_number(actual, expected)
    assert comm.gather(comm.rank > 0) == ([False, True, True] if comm.rank == 0 else None)


@on_ranks(2)
def test_other_scalars_keep_their_types(comm):
    total = comm.allreduce(ml_dtypes.bfloat16(1.5))
    assert (type(total), total) == (ml_dtypes.bfloat16, 3)
    pair = np.array((-comm.rank, comm.rank), np.dtype("f8,i4", align=True))[()]
    assert comm.allreduce(pair, "minloc").item() == (-1, 1)
    for scalar in np.datetime64("2020-01-01"), np.timedelta64(5, "10ms"), ml_dtypes.bfloat16(1.5):
        assert_same(comm.allgather(scalar), [scalar] * 2)


@on_ranks(2)
def test_a_shared_buffer_takes_the_shape_of_its_type(comm):
    assert_same(comm.shared_buffer(3, "(2,)f4"), np.zeros(3, "(2,)f4"))
    assert comm.shared_buffer(np.array(3)).shape == (3,)


X = np.ones(6)
REFUSALS = [
    (lambda comm: comm.allreduce(X, out=np.ones(12)[::2]), "not C-contiguous"),
    (lambda comm: comm.allreduce(GRID, out=GRID.T.copy().T), "not C-contiguous"),
    (lambda comm: comm.allreduce(X, out=read_only(X)), "read-only"),
    (lambda comm: comm.allreduce(X, out=X.astype(">f8")), "byte-swapped"),
    (lambda comm: comm.allreduce(X, out=X.astype("i8")), "x has the type f64, but out has i64"),
    (lambda comm: comm.allreduce(X, out=np.ones(5)), "out has 5 elements, but must have 6"),
    (lambda comm: comm.allreduce(X[1:], out=X[:-1]), "overlap"),
    (lambda comm: comm.send_receive(X, 0, X, 0), "overlap"),
    (lambda comm: comm.scatter(X, X[1:4], root=1), "overlap"),
    (lambda comm: comm.allgather(X[1:4], X), "overlap"),
    (lambda comm: comm.allreduce(np.datetime64("2020-01-01"), "max"), "no operator takes the type datetime64"),
    (lambda comm: comm.broadcast(np.datetime64("2020-01-01")), "read-only"),
    (lambda comm: comm.allreduce(1.0, out=2.0), "expected an array, but got float"),
    (lambda comm: comm.allreduce(OnGpu()), "not in the CPU's memory"),
    (lambda comm: comm.allreduce([1, 2]), "expected an array, but got list"),
    (lambda comm: comm.allreduce(None), "expected an array, but got NoneType"),
    (lambda comm: comm.allreduce(np.ma.masked_array(X)), "mask"),
    (lambda comm: comm.allreduce(2**63), "does not fit a 64-bit integer"),
    (lambda comm: comm.allreduce(X, "mean"), 'unknown operator "mean"; the valid names are sum, prod'),
    (lambda comm: comm.allreduce(X, "band"), "band.*f64"),
    (lambda comm: comm.allreduce(X.astype("g")), "no operator takes the type float128"),
    (lambda comm: comm.allreduce(np.zeros(1, "f8,i4"), "minloc"), "no operator takes the type"),
    (lambda comm: comm.allreduce(np.array([2], "u1").view("?"), "lor"), "bool"),
    (lambda comm: comm.allreduce(X, timeout=-1), "time-out is -1"),
    (lambda comm: comm.start.allreduce(X, out=b"12"), "read-only"),
    (lambda comm: comm.reduce(X, root=2), "root 2 is out of range"),
    (lambda comm: comm.gatherv(X, [6, 6], root=-1), "-1 is out of range"),
    (lambda comm: comm.broadcast(read_only(X)), "read-only"),
    (lambda comm: comm.broadcast(np.zeros(2, "f8,i8,f8")[["f0", "f2"]]), "leaves out fields"),
    (lambda comm: comm.allreduce(pairs := np.zeros(2, "f8,i4,i4")[["f0", "f1"]], "minloc", out=pairs), "leaves out"),
    (lambda comm: comm.allgather(np.array([X, None], object)), "object"),
    (lambda comm: comm.allgather(np.zeros(1, "i4,O")), "does not hold its data"),
    (lambda comm: comm.allgather(X, np.ones(11)), "out has 11 elements, but must have 12"),
    (lambda comm: comm.allgather(X.astype("S1"), np.zeros(12, "V1")), "x has the type"),
    (lambda comm: comm.alltoall(X[:5]), "5 elements cannot be cut into 2 equal blocks"),
    (lambda comm: comm.alltoall(1), "expected an array, but got int"),
    (lambda comm: comm.scatter(X, np.ones(2), root=1), "x has 6 elements, but must have 4"),
    (lambda comm: comm.scatter(None, X, root=1), "x is None"),
    (lambda comm: comm.scatterv(X, [3, 3], np.ones(2), root=1), "out has 2 elements, but must have 3"),
    (lambda comm: comm.reduce_scatter(X, [3, 4]), "x has 6 elements, but must have 7"),
    (lambda comm: comm.reduce_scatter(X, [6]), "1 counts for 2 ranks"),
    (lambda comm: comm.allgatherv(X, [1, 2]), "x has 6 elements, but must have 2"),
    (lambda comm: comm.allgatherv(X, [-1, 6]), "count -1 is out of range"),
    (lambda comm: comm.allgatherv(X, [2**62, 6]), "too big"),
    (lambda comm: comm.alltoallv(X, [3, 4], [4, 4]), "x has 6 elements, but must have 7"),
    (lambda comm: comm.alltoallv(X, [2, 4], [4, 2], X), "in place"),
    (lambda comm: comm.alltoallv(X, [2, 4], [4, 2]), "own block"),
    (lambda comm: comm.segmented_allreduce(X, [0, 7]), "the last offset is 7"),
    (lambda comm: comm.send(X, -1), "rank -1 is out of range"),
    (lambda comm: comm.send(X, 2), "rank 2 is out of range"),
    (lambda comm: comm.receive(X, 0, tag=2**32), "tag 4294967296 is out of range"),
    (lambda comm: comm.exact_sum(X.astype("i8")), "takes f64 or f32, not i64"),
    (lambda comm: comm.exact_sum(unaligned(X)), "not aligned"),
    (lambda comm: comm.exact_dot(X, X[1:]), "x has 6 x f64, but y has 5 x f64"),
    (lambda comm: comm.split(-1), "color -1 is out of range"),
    (lambda comm: comm.shared_buffer(-1), "negative"),
    (lambda comm: comm.shared_buffer(1, object), "does not hold its data"),
]


@on_ranks(2)
def test_a_bad_argument_is_an_error_on_all_ranks(world):
    for call, cause in REFUSALS:
        comm = world.duplicate()
        with raises(allfold.InvalidArgumentError, [1], f"rank 1 .*passed bad arguments to .*({cause})"):
            call(comm) if comm.rank == 1 else comm.barrier()
        assert_same(X, np.ones(6))


@on_ranks(2)
def test_a_message_of_part_of_an_element(comm):
    comm.send(b"12345", 1 - comm.rank)
    with pytest.raises(allfold.MismatchError, match="5 bytes is not a whole number of 4-byte elements"):
        comm.receive(np.zeros(2, "f4"), 1 - comm.rank)
