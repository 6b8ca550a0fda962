"""The back end of torch.distributed. Nothing here imports it, so torch must find it by its entry point."""

import functools
import itertools
import signal
import socket
import subprocess
import time
from datetime import timedelta

import allfold
import pytest
import torch
import torch._dynamo  # The optimizers would import it in every rank.
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import output_of, raises, wait_until, write_script
from torch.distributed import checkpoint
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

Op = dist.ReduceOp


@pytest.fixture
def run(tmp_path_factory):
    """Calls a function of the rank in each rank of a new process group, and returns the results."""

    def run(size, body, backend="allfold"):
        store = f"file://{tmp_path_factory.mktemp('group')}/store"

        def be_rank(comm):
            timeout = timedelta(seconds=30)
            dist.init_process_group(backend, store, timeout, rank=comm.rank, world_size=size)
            result = body(comm.rank)
            comm.barrier()
            dist.destroy_process_group()
            return result

        return allfold.run(size, be_rank, start_method="fork")

    return run


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def make_each_call(rank, finish, lay):
    """The outputs of calls on 3 ranks. `lay` copies a tensor into the layout under test."""
    x, rows, outputs = torch.arange(12.0).reshape(6, 2) + 20 * rank, [[1, 2, 3], [0, 6, 0], [2, 2, 2]], {}

    def call(name, output, *args):
        finish(getattr(dist, name.split()[0]), *args)
        outputs[name] = output

    def zeros(*shape):
        return lay(torch.zeros(*shape))

    for op in Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX:
        call(f"all_reduce {op}", y := lay(x), y, op)
    for op in Op.BAND, Op.BOR, Op.BXOR:
        call(f"all_reduce {op}", y := lay(x.int()), y, op)
    for op in Op.SUM, Op.MIN:
        call(f"all_reduce bool {op}", y := lay(x % 3 > 0), y, op)
    call("all_reduce complex", y := torch.complex(x, -x), y)
    call("broadcast", y := lay(x), y, 2)
    call("reduce", (y := lay(x)) if rank == 1 else None, lay(x) if rank != 1 else y, 1)
    call("all_gather", ys := [zeros(6, 2) for _ in range(3)], ys, lay(x))
    call("gather", ys := [zeros(6, 2) for _ in range(3)] if rank == 2 else None, lay(x), ys, 2)
    call("scatter", y := zeros(2, 2), y, list(map(lay, x.chunk(3))) if rank == 1 else None, 1)
    call("reduce_scatter", y := zeros(2, 2), y, list(map(lay, x.chunk(3))))
    call("all_to_all", ys := [zeros(2, 2) for _ in range(3)], ys, list(map(lay, x.chunk(3))))
    call("all_gather_single", y := zeros(18, 2), y, lay(x))
    call("reduce_scatter_single", y := zeros(2, 2), y, lay(x))
    call("all_to_all_single", y := zeros(6, 2), y, lay(x))
    column = [row[rank] for row in rows]
    call("all_to_all_single uneven", y := zeros(sum(column), 2), y, lay(x), column, rows[rank])
    call("barrier", None)
    return outputs


def test_each_call_gives_what_gloo_gives(run):
    def blocking(function, *args):
        assert function(*args) is None

    def waited(function, *args):
        assert function(*args, async_op=True).wait()

    def by_future(function, *args):
        function(*args, async_op=True).get_future().wait()

    def in_every_way(rank):
        layouts = torch.clone, lambda x: x.T.contiguous().T
        return [make_each_call(rank, finish, lay) for finish in (blocking, waited, by_future) for lay in layouts]

    gloos = run(3, lambda rank: make_each_call(rank, blocking, torch.clone), "gloo")
    assert_equal(run(3, in_every_way), [[outputs] * 6 for outputs in gloos])


def test_the_calls_of_fsdp_and_the_compiler(run):
    def body(rank):
        x = torch.arange(4.0) + 4 * rank
        dist.all_reduce(y := x.clone(), Op.AVG)
        assert_equal(y, torch.arange(2.0, 6))
        dist.reduce_scatter_single(y := torch.empty(2), x, Op.PREMUL_SUM(0.25))
        assert_equal(y, torch.arange(1, 3, 0.5).chunk(2)[rank])
        assert_equal(x, torch.arange(4.0) + 4 * rank)

        whole = torch.zeros(8)
        whole.chunk(2)[rank].copy_(x)
        dist.all_gather_single(whole, whole.chunk(2)[rank])
        assert_equal(whole, torch.arange(8.0))
        dist.reduce_scatter_single(whole.chunk(2)[rank], whole)
        assert_equal(whole.chunk(2)[rank], 2 * x)

        world, total = dist.group.WORLD, torch.arange(4.0, 12, 2)
        for results, expected in [
            (functional.all_reduce_coalesced([x, -x], "sum", world), total),
            (functional.all_gather_into_tensor_coalesced([x, -x], world), torch.arange(8.0)),
            (functional.reduce_scatter_tensor_coalesced([x, -x], "sum", [0, 0], world), total.chunk(2)[rank]),
        ]:
            assert_equal([result.wait() for result in results], [expected, -expected])
        world.allgather_coalesced(ys := [[torch.empty(4), torch.empty(1)] for _ in range(2)], [x, x[:1]]).wait()
        assert_equal(ys[1], [torch.arange(4.0, 8), torch.tensor([4.0])])

        with raises(allfold.InvalidArgumentError, [0], f"avg does not fit i64.*rank 0 is global rank {rank}"):
            dist.all_reduce(x.long(), Op.AVG, dist.new_group([rank], use_local_synchronization=True))

    run(2, body)


def test_sends_groups_and_objects(run):
    def body(rank):
        after, before = (rank + 1) % 3, (rank - 1) % 3
        received = torch.zeros(3, 100_000).T
        batch = [
            dist.P2POp(dist.isend, torch.full((100_000, 3), 1.0 + rank), after),
            dist.P2POp(dist.irecv, received, before),
        ]
        assert all(work.wait() for work in dist.batch_isend_irecv(batch))
        assert (received == 1 + before).all()
        dist.send_object_list([{"from": rank}], after)
        dist.recv_object_list(objects := [None], before)
        assert objects == [{"from": before}]
        with pytest.raises(NotImplementedError, match="give the source"):
            dist.recv(received)

        pairs = [dist.new_group(ranks) for ranks in ([0, 1], [0, 2], [1, 2])]
        sums = [torch.tensor(rank) for _ in range(2)]
        own = [pair for pair in pairs if pair != dist.GroupMember.NON_GROUP_MEMBER]
        for work in [dist.all_reduce(x, group=pair, async_op=True) for x, pair in zip(sums, own, strict=True)]:
            work.wait()
        assert sums == [[1, 2], [1, 3], [2, 3]][rank]
        dist.destroy_process_group(own[0])

        names = ["", "one", "two" * 100_000]
        dist.all_gather_object(objects := [None] * 3, names[rank])
        assert objects == names
        dist.broadcast_object_list(objects := [rank, names[rank]], 2)
        assert objects == [2, names[2]]
        dist.gather_object(names[rank], objects := [None] * 3 if rank == 1 else None, 1)
        assert objects == (names if rank == 1 else None)
        dist.scatter_object_list(objects := [None], names, 0)
        assert objects == [names[rank]]

    run(3, body)


def test_a_call_completes_while_its_rank_is_outside_torch(run):
    def body(rank):
        x = torch.ones(4 << 20)
        work = dist.all_reduce(x, async_op=True)
        wait_until(lambda: x[-1] == 2)

        def reduce_again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        # As in PowerSGD's hook, a callback waits for a further call.
        assert work.get_future().then(reduce_again).wait() is x
        assert (x == 4).all()

    run(2, body)


@pytest.mark.xfail(torch.__version__ < "2.16", reason="torch does not ask a Python back end's Work")
def test_polling_for_completion(run):
    def body(rank):
        work = dist.all_reduce(x := torch.ones(1), async_op=True)
        dist.barrier()
        assert work.is_completed()
        assert work.result() == [x] == [2]

    run(2, body)


@pytest.mark.xfail(torch.__version__ < "2.16", reason="torch does not pass the call on to a Python back end")
def test_gather_single(run):
    def body(rank):
        dist.gather_single(torch.tensor([rank]), out := torch.zeros(2, dtype=int) if rank else None, 1)
        return out

    assert_equal(run(2, body), [None, torch.arange(2)])


def test_late_ranks_are_named(run):
    def body(rank):
        dist.monitored_barrier()
        groups = [dist.new_group() for _ in range(2)]
        if rank == 0:
            with raises(allfold.TimedOutError, [1, 2], "rank.* 1.* 2"):
                dist.monitored_barrier(groups[0], timedelta(seconds=0.3), wait_all_ranks=True)
            work = dist.barrier(groups[1], async_op=True)
            with pytest.raises(allfold.TimedOutError):
                work.wait(timedelta(seconds=0.01))
        dist.barrier()
        assert work.wait() if rank == 0 else dist.barrier(groups[1]) is None
        if rank != 1:
            with raises(allfold.TimedOutError, [1], "rank 1 to join"):
                dist.new_group(timeout=timedelta(seconds=0.5))

    run(3, body)


def test_a_refused_call_tells_the_peer(run):
    def body(rank):
        x = torch.ones(2)
        with pytest.raises(allfold.InvalidArgumentError, match=r"rank 1 .* sparse"):
            dist.all_reduce(x.to_sparse() if rank else x, group=dist.new_group())
        second = dist.new_group()
        with pytest.raises((allfold.AbortedError, ValueError)[rank], match="one tensor for each rank, not 2"):
            second.broadcast([x] * (1 + rank), dist.BroadcastOptions()).wait()
            dist.barrier(second)

    run(2, body)


def test_torchs_debugging_wrapper(run):
    def body(rank):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        dist.all_reduce(x := torch.ones(1), group=dist.new_group())
        assert x == 2

    run(2, body)


def test_every_property_of_the_back_end_can_be_read(run):
    def body(rank):
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        flags = [name for name in dir(backend) if name.startswith("supports_") and not callable(getattr(backend, name))]
        assert flags and not any(getattr(backend, name) for name in flags)
        assert (backend.name(), backend.options._timeout.seconds) == ("allfold", 30)

    run(1, body)


def test_a_store_serves_one_group_after_another(tmp_path):
    def body(comm):
        store = dist.FileStore(str(tmp_path / "store"), 2)
        for _ in range(2):
            time.sleep(0.05 * comm.rank)
            dist.init_process_group("allfold", store=store, rank=comm.rank, world_size=2)
            dist.all_reduce(x := torch.ones(1))
            dist.destroy_process_group()
            assert x == 2

    allfold.run(2, body, start_method="fork")


def new_model(seed=0):
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(*widths) for widths in itertools.pairwise([50, 200, 300, 301])]
    return torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))


def with_ddp(model):
    return DistributedDataParallel(model, bucket_cap_mb=0.1)


def with_compressed_ddp(model):
    model = with_ddp(model)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return model


def with_fsdp(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in *model[::2], model:
        fully_shard(part, mesh=mesh)
    return model


def train(rank, wrap):
    """The losses of this rank, which has data of its own."""
    x = torch.randn(16, 50, generator=torch.Generator().manual_seed(rank))
    model = wrap(new_model())
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=2.0), []
    for _ in range(6):
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1].sign()).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


@pytest.mark.parametrize(("wrap", "tolerance"), [(with_ddp, 1e-5), (with_compressed_ddp, 1e-3), (with_fsdp, 1e-5)])
@pytest.mark.parametrize("size", [2, 3])
def test_training_gives_gloos_losses_and_the_same_bits_each_time(run, size, wrap, tolerance):
    first, second, gloos = (
        run(size, functools.partial(train, wrap=wrap), name) for name in ("allfold", "allfold", "gloo")
    )
    assert_equal(first, second)
    torch.testing.assert_close(first, gloos, rtol=tolerance, atol=0)
    assert all(losses[-1] < 0.95 * losses[0] for losses in first)
    # The tolerance is far below the effect of the other ranks' gradients.
    [alone] = run(1, functools.partial(train, wrap=wrap))
    assert abs(alone[-1] / first[0][-1] - 1) > 0.05


def test_ddp_reduces_a_bucket_while_the_backward_pass_goes_on(run):
    def body(rank):
        layers, reduced = torch.nn.Sequential(*(torch.nn.Linear(600, 600) for _ in range(3))), []
        model = DistributedDataParallel(layers, bucket_cap_mb=1, gradient_as_bucket_view=True)

        def wait_for_the_last_layer(gradient):
            wait_until(lambda: (layers[-1].bias.grad == 1.5).all())
            reduced.append(True)

        # The first two steps settle the buckets.
        for step in range(3):
            if step == 2:
                layers[0].weight.register_hook(wait_for_the_last_layer)
            layers.zero_grad()
            (model(torch.ones(600)).sum() * (rank + 1)).backward()
        assert reduced

    run(2, body)


def test_a_checkpoint_of_3_ranks_loads_on_2(run, tmp_path):
    def save(rank):
        checkpoint.save(with_fsdp(new_model()).state_dict(), checkpoint_id=tmp_path / "first")
        checkpoint.async_save(with_fsdp(new_model(1)).state_dict(), checkpoint_id=tmp_path / "second").result()

    def load(rank):
        for seed, name in enumerate(["first", "second"]):
            checkpoint.load(state := with_fsdp(new_model(2)).state_dict(), checkpoint_id=tmp_path / name)
            assert_equal({key: value.full_tensor() for key, value in state.items()}, dict(new_model(seed).state_dict()))

    run(3, save)
    run(2, load)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def test_torchrun_starts_both_the_back_end_and_the_package(tmp_path):
    source = """
        import torch, torch.distributed as dist, allfold
        dist.init_process_group("allfold")
        dist.all_reduce(x := torch.ones(1))
        ranks = allfold.init().gather(dist.get_rank())
        if ranks:
            print(int(x), ranks)
    """
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    python, script = write_script(tmp_path, source)
    assert output_of([python, *torchrun, script]) == "2 [0, 1]\n"


def test_a_mismatched_or_killed_rank_is_named_and_the_interpreter_exits_cleanly(tmp_path):
    source = """
        import os, signal, sys, torch, torch.distributed as dist
        rank = int(sys.argv[1])
        dist.init_process_group("allfold", f"tcp://127.0.0.1:{sys.argv[2]}", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 500))
        groups = [dist.new_group() for _ in range(2)]
        try:
            dist.all_reduce(torch.ones(3 + rank), group=groups[0])
        except RuntimeError as error:
            print(type(error).__name__, error, flush=True)
        if rank == 0:
            unfinished = dist.all_reduce(torch.ones(1 << 20), group=groups[1], async_op=True).get_future()
        for step in range(3):
            loss = model(torch.ones(500)).sum()
            if (rank, step) == (1, 2):
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()
    """
    script, port = write_script(tmp_path, source), free_port()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    survivor, victim = (subprocess.Popen([*script, str(rank), port], **pipes) for rank in range(2))
    (printed, complaint), (printed_by_victim, _) = survivor.communicate(timeout=100), victim.communicate(timeout=100)
    assert (survivor.returncode, victim.returncode) == (1, -signal.SIGKILL), complaint
    for text in printed, printed_by_victim:
        assert text.startswith("MismatchError rank ") and "3 x f32" in text and "4 x f32" in text
    assert "loss.backward()" in complaint and "DiedError: rank 1 " in complaint
    assert "terminate called" not in complaint and "Exception ignored" not in complaint
