import multiprocessing
import pickle
import re
import socket
from pathlib import Path

import allfold
import numpy as np
import pytest
from ranks import die, on_ranks, raises


@on_ranks(2)
def test_different_calls(world):
    for calls, text in [
        ([np.ones(100, "f4"), np.ones(200, "f4")], r"allreduce\(sum, 200 x f32\)"),
        ([0, 0.5], "1 x i64"),
    ]:
        comm = world.duplicate()
        for _ in range(2):
            with raises(allfold.MismatchError, [0, 1], text):
                comm.allreduce(calls[comm.rank])


@on_ranks(3)
def test_a_late_rank(world):
    comm = world.split(0, key=-world.rank)
    if world.rank != 0:
        with pytest.raises(allfold.TimedOutError) as caught:
            comm.allreduce(1, timeout=0.3)
        for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
            assert error.culprits == (allfold.Culprit(rank=2, job_rank=0, host=socket.gethostname()),)
            assert (type(error), str(error)) == (allfold.TimedOutError, str(caught.value))
    world.barrier()


@on_ranks(2)
def test_a_rank_that_has_left(comm):
    if comm.rank == 0:
        with raises(allfold.LeftError, [1]):
            comm.barrier()
    starter = comm.start
    comm.close()
    comm.close()
    for call in comm.barrier, starter.barrier, comm.duplicate:
        with raises(allfold.InvalidArgumentError, [], "closed"):
            call()


@on_ranks(2)
def test_a_forked_child_cannot_act_as_the_rank(comm):
    request = comm.start.receive(np.zeros(1), 1 - comm.rank)

    def child():
        for call in comm.barrier, comm.duplicate, request.test, lambda: comm.allreduce(None):
            with raises(allfold.InvalidArgumentError, [], "forked child"):
                call()
        comm.abort("it is only a copy")
        comm.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    comm.send(np.ones(1), 1 - comm.rank)
    assert (request.wait(), comm.allreduce(1)) == (1, 2)


def survive(job, rank):
    comm = job.join(rank)
    if rank == 1:
        die()
    with raises(allfold.DiedError, [1], "rank 1"):
        comm.allreduce(np.ones(10))
    assert comm.agree(0b110 if rank else 0b011) == 0b010
    survivors = comm.shrink()
    assert (survivors.gone, survivors.allgather(rank)) == ([1], [0, 2, 3])
    if rank != 2:
        assert comm.regroup([3, 0]).allgather(rank) == [3, 0]


def test_survivors_shrink_and_go_on():
    job = allfold.Job(4)
    processes = [multiprocessing.get_context("fork").Process(target=survive, args=(job, rank)) for rank in range(4)]
    for step in "start", "join":
        for process in processes:
            getattr(process, step)()
    assert [process.exitcode for process in processes] == [0, -9, 0, 0]


def test_each_of_the_engines_kinds_has_its_exception():
    source = (Path(__file__).parents[2] / "allfold/src/base/error.rs").read_text()
    kinds = re.findall(r"^    (\w+),$", source.split("pub enum ErrorKind {")[1].split("}")[0], re.MULTILINE)
    assert {f"{kind}Error" for kind in kinds} == {kind.__name__ for kind in allfold.Error.__subclasses__()}
    assert all(f"{kind}Error" in allfold.__all__ for kind in kinds)
    assert {kind.__module__ for kind in allfold.Error.__subclasses__()} == {"allfold"}
