"""torch's tensors as the arguments of a communicator's calls."""

import warnings
import weakref

import allfold
import torch
from ranks import on_ranks, raises


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@on_ranks(2)
def test_every_type_is_reduced_where_it_lies(comm):
    integers = torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8
    for dtype in *integers, torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble:
        x = torch.arange(6).reshape(2, 3).to(dtype)
        expected, address = x + x, x.data_ptr()
        assert_equal(comm.allreduce(x), expected)
        assert comm.start.allreduce(x, out=x).wait() is x
        assert x.data_ptr() == address
        assert_equal(x, expected)
    assert_equal(comm.allreduce(torch.tensor(comm.rank == 1), "lor"), torch.tensor(True))


@on_ranks(2)
def test_results_are_tensors(comm):
    x = torch.full((2, 2), float(comm.rank))
    assert_equal(comm.allgather(x), torch.arange(2.0).repeat_interleave(4).view(2, 2, 2))
    assert_equal(comm.reduce_scatter_block(x), torch.ones(2))
    assert_equal(comm.send_receive(x, 1 - comm.rank, torch.empty(9), 1 - comm.rank), 1 - x.view(-1))
    assert_equal(comm.segmented_allreduce(x, [0, 3]), torch.tensor([[1.0, 1], [1, comm.rank]]))
    assert_equal(comm.allreduce(torch.empty(0)), torch.empty(0))
    assert comm.allgather(x.to(torch.float8_e4m3fn)).float().sum() == comm.exact_sum(x) == 4
    assert (comm.allreduce(x, out=x.numpy().copy()) == 1).all()


@on_ranks(2)
def test_inputs_of_any_layout(comm):
    grid = torch.arange(12.0).reshape(3, 4)
    waves = torch.complex(grid, grid + 1)
    for x in grid.T, grid[1:], grid[:, ::2], grid[0].expand(3, 4), waves.conj(), waves[0, :1].conj().imag:
        assert_equal(comm.allreduce(x), x + x)
    assert_equal(comm.allreduce(torch.nn.Parameter(grid)), grid + grid)


@on_ranks(2)
def test_shared_buffers(comm):
    x = comm.shared_buffer((2, 50_000), torch.bfloat16)
    x += comm.rank + 1
    assert_equal(comm.allreduce(x, out=x), torch.full((2, 50_000), 3, dtype=torch.bfloat16))
    assert comm.shared_buffer(0, torch.float32).shape == (0,)


@on_ranks(2)
def test_a_call_keeps_the_memory_of_a_tensor_whose_data_is_replaced(comm):
    side, x = comm.duplicate(), torch.ones(1 << 16)
    if comm.rank == 0:
        request, storage = comm.start.allreduce(x), weakref.ref(x.untyped_storage())
        x.data = torch.zeros(1)
        assert storage() is not None
    side.barrier()
    assert (request.wait() if comm.rank == 0 else comm.allreduce(x)).eq(2).all()


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **keywords):
        raise NotImplementedError


@on_ranks(2)
def test_refusals(world):
    x, waves, freed, shrunk = torch.ones(2, 2), torch.ones(2, dtype=torch.complex64), torch.ones(4), torch.ones(9)
    tail, every_other = freed[2:], shrunk[::2]
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(8 * shrunk.itemsize)
    with warnings.catch_warnings(action="ignore"):
        nested = torch.nested.nested_tensor([x, x[:1]])
    for arguments, cause in [
        ({"x": x, "out": x.clone().T}, "not contiguous"),
        ({"x": waves, "out": waves.clone().conj()}, "conjugated"),
        ({"x": x.to("meta")}, "on meta, and not in the CPU's memory"),
        ({"x": x.to_sparse()}, "sparse"),
        ({"x": x.to(torch.float8_e5m2)}, "no operator takes the type float8_e5m2"),
        ({"x": torch.Tensor._make_wrapper_subclass(Wrapper, (2,))}, "a Wrapper has no memory of its own"),
        ({"x": nested}, "nested"),
        *(({"x": view}, "freed or shrunk") for view in (freed, tail, shrunk, every_other)),
    ]:
        comm = world.duplicate()
        with raises(allfold.InvalidArgumentError, [1], cause):
            comm.allreduce(**arguments) if comm.rank == 1 else comm.barrier()
