import functools
import math
from fractions import Fraction

import allfold
import numpy as np
import pytest
from ranks import assert_same, on_ranks

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "q", "Q"]
FLOATS = ["f4", "f8"]
OPERATORS = {
    "sum": (np.add, [*INTEGERS, *FLOATS, "f2", "c8", "c16"]),
    "prod": (np.multiply, [*INTEGERS, *FLOATS, "c8", "c16"]),
    "min": (np.minimum, [*INTEGERS, *FLOATS, "f2"]),
    "max": (np.maximum, [*INTEGERS, *FLOATS, "f2"]),
    "band": (np.bitwise_and, INTEGERS),
    "bxor": (np.bitwise_xor, INTEGERS),
    "lor": (np.logical_or, ["?"]),
    " Logical_AND\n": (np.logical_and, ["?"]),
}


def values(rank, shape=(2, 6), dtype="f8"):
    """Small whole numbers of both signs, on which no operator rounds."""
    real, imaginary = np.random.default_rng(rank).integers(-3, 4, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def both_ways(comm):
    """Functions that make a call by its name: one blocks, and the other starts the call and waits for it."""
    yield lambda name, *args, **keywords: getattr(comm, name)(*args, **keywords)
    yield lambda name, *args, **keywords: getattr(comm.start, name)(*args, **keywords).wait()


@on_ranks(3)
def test_every_type_with_its_operators(comm):
    for op, (function, dtypes) in OPERATORS.items():
        for dtype in dtypes:
            inputs = [values(rank, dtype=dtype) for rank in range(comm.size)]
            result = comm.allreduce(inputs[comm.rank], op)
            assert result.dtype == dtype
            np.testing.assert_array_equal(result, functools.reduce(function, inputs), f"{op} of {dtype}")
    assert_same(comm.allreduce(np.array([3.0 * comm.rank]), "avg"), [3.0])


@pytest.mark.parametrize("threads", [1, 3])
@on_ranks(3)
def test_the_bits_are_those_of_the_reduction_order(world, threads):
    comm = allfold.connect(world.rank, world.size, functools.partial(allgather_bytes, world), threads=threads)
    for length in 1, 1000, 300_001:
        a, b, c = (np.random.default_rng(rank).standard_normal(length, "f4") for rank in range(3))
        assert_same(comm.allreduce((a, b, c)[comm.rank]), (a + b) + c)


def allgather_bytes(comm, mine):
    counts = comm.allgather(len(mine))
    return [part.tobytes() for part in np.split(comm.allgatherv(mine, counts), np.cumsum(counts)[:-1])]


@on_ranks(1, 3)
def test_reductions(comm):
    rank, last, inputs = comm.rank, comm.size - 1, [values(rank) for rank in range(comm.size)]
    total, block = sum(inputs), 12 // comm.size
    counts = [12] if comm.size == 1 else [5, 0, 7]
    start = sum(counts[:rank])
    for call in both_ways(comm):
        for name, arguments, expected in [
            ("allreduce", {}, total),
            ("reduce", {"root": last}, total if rank == last else None),
            ("scan", {}, sum(inputs[: rank + 1])),
            ("exscan", {}, sum(inputs[:rank]) if rank else None),
            ("reduce_scatter_block", {}, total.ravel()[rank * block :][:block]),
            ("reduce_scatter", {"counts": np.array(counts)}, total.ravel()[start:][: counts[rank]]),
            ("subcube_allreduce", {"dimension": 1}, sum(inputs[rank & ~1 :][:2])),
        ]:
            x, buffer = inputs[rank].copy(), inputs[rank].copy()
            out = np.empty(0 if expected is None else expected.shape)
            new, given = call(name, x, **arguments), call(name, x, out=out, **arguments)
            in_place = call(name, buffer, out=buffer, **arguments)
            assert_same(x, inputs[rank])
            if expected is None:
                assert (new, given, in_place) == (None, None, None)
                assert_same(buffer, x)
                continue
            assert_same(new, expected)
            assert given is out
            assert_same(out, expected)
            assert_same(in_place.ravel(), expected.ravel())
            assert_same(buffer.ravel()[: expected.size], expected.ravel())


@on_ranks(4)
def test_segmented_allreduce(comm):
    x, out = np.array([1, 10, 100, 1000]) * (comm.rank + 1), np.full(4, -1)
    pair = 30 if comm.rank < 2 else 70
    assert_same(comm.segmented_allreduce(x, [1, 2, 3]), [x[0], pair, 1000, x[3]])
    assert_same(comm.segmented_allreduce(x, [1, 2, 3], out=out), [-1, pair, 1000, -1])


@on_ranks(1, 3)
def test_moves_of_equal_blocks(comm):
    rank, size, last = comm.rank, comm.size, comm.size - 1
    inputs = np.array([values(rank, (size, 2), "i2") for rank in range(size)])
    for call in both_ways(comm):
        x = inputs[rank].copy()
        assert call("barrier") is None
        assert_same(call("allgather", x), inputs)
        assert_same(call("alltoall", x), inputs[:, rank])
        assert_same(call("scatter", x if rank == last else None, np.empty(2, "i2"), last), inputs[last, rank])
        gathered = call("gather", x, last)
        assert np.array_equal(gathered, inputs) if rank == last else gathered is None

        for is_a_slice in False, True:
            blocks = np.zeros_like(inputs)
            blocks[rank] = x
            assert call("allgather", blocks[rank] if is_a_slice else blocks, blocks) is blocks
            assert_same(blocks, inputs)
        assert call("alltoall", x, x) is x
        assert_same(x, inputs[:, rank])
        assert call("broadcast", x, last) is x
        assert_same(x, inputs[:, last])


@on_ranks(3)
def test_moves_with_counts(comm):
    rank, counts = comm.rank, [2, 0, 3]
    whole = np.arange(5, dtype="f4")
    mine = np.split(whole, [2, 2])[rank]
    for call in both_ways(comm):
        assert_same(call("allgatherv", mine, counts), whole)
        assert_same(call("scatterv", *((whole, counts) if rank == 1 else (None, None)), np.empty_like(mine), 1), mine)
        if rank == 2:
            assert_same(call("gatherv", mine, counts, 2), whole)
        else:
            assert call("gatherv", mine, None, 2) is None
        buffer = np.where(np.isin(whole, mine), whole, -1)
        assert_same(call("allgatherv", buffer, counts, buffer), whole)
        # Each rank sends its number, r times to rank r.
        received = call("alltoallv", np.full(3, rank), [0, 1, 2], [rank] * 3)
        assert_same(received, np.repeat([0, 1, 2], rank))


@on_ranks(3)
def test_empty_arrays_take_part(comm):
    x = np.empty((0, 3))
    assert_same(comm.allreduce(x), x)
    assert_same(comm.allgather(x), np.empty((3, 0, 3)))
    assert comm.exact_sum(x) == 0


@on_ranks(3)
def test_sends_and_receives(comm):
    after, before = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    for call in both_ways(comm):
        out = np.zeros((2, 100_000))
        assert call("send_receive", np.full_like(out, comm.rank), after, out, before) is out
        assert (out == before).all()

        assert call("send", np.array([1.0]), after, tag=7) is None
        call("send", np.array([2.0, 3.0]), after, tag=2**32 - 1)
        assert_same(call("receive", out, before, 2**32 - 1), [2.0, 3.0])
        assert_same(call("receive", out, source=before, tag=7), [1.0])
        assert_same(out[0, :3], [1.0, 3.0, before])


@on_ranks(1, 2, 3)
def test_exact_sums_do_not_depend_on_the_ranks(comm):
    random = np.random.default_rng(0)
    x = random.standard_normal(999) * 10.0 ** random.integers(-30, 30, 999)
    x, y = np.concatenate([x, [0.1], -x]), random.standard_normal(1999)
    mine = slice(comm.rank, None, comm.size)
    for call in both_ways(comm):
        assert call("exact_sum", x[mine]) == math.fsum(x) == 0.1
        assert call("exact_sum", x[mine].astype("f4")) == float(np.float32(0.1))
        assert call("exact_dot", x[mine], y[mine]) == float(
            sum(Fraction(a) * Fraction(b) for a, b in zip(x, y, strict=True))
        )
    assert comm.exact_sum(0.5) == 0.5 * comm.size


@on_ranks(4)
def test_splits(comm):
    half = comm.split(comm.rank % 2, key=-comm.rank)
    assert (half.rank, half.size, half.transport) == (1 - comm.rank // 2, 2, "shm")
    assert half.allgather(comm.rank) == [comm.rank % 2 + 2, comm.rank % 2]
    workers = comm.split(0 if comm.rank else None)
    assert (workers.allreduce(comm.rank) == 6) if comm.rank else (workers is None)
    duplicate = comm.duplicate()
    comm.finish()
    assert duplicate.allreduce(1) == 4
    assert repr(duplicate) == f"<allfold.Communicator: rank {comm.rank} of 4, over shm>"


@on_ranks(1, 2)
def test_shared_buffers(comm):
    x, out = comm.shared_buffer((3, 100_000), np.float32), comm.shared_buffer(300_000, "f4")
    assert_same(x, np.zeros((3, 100_000), "f4"))
    assert_same(comm.shared_buffer(0), np.empty(0))
    with open("/proc/self/maps") as maps:
        mapping = [line for line in maps if int(line.split("-")[0], 16) <= x.ctypes.data][-1]
    assert ("/dev/shm/" in mapping) == (comm.size > 1)
    x += comm.rank + 1
    comm.allreduce(x, out=out)
    view = out[5:]
    comm.close()
    del x, out
    assert (view == sum(range(comm.size + 1))).all()
