"""The ways to start ranks, and their settings."""

import math
import multiprocessing
import re
import sys
import time
from pathlib import Path

import allfold
import pytest
from ranks import die, output_of, raises, write_script

BIN = Path(sys.executable).parent
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
MPICH = ["mpiexec.mpich", "-n", "3"]


def describe(comm, offset=0):
    return comm.rank, comm.size, comm.allreduce(comm.rank + offset), comm.transport


def join_and_describe(job, rank):
    return describe(job.join(rank))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_of_a_pool_join_through_a_handle_again_and_again(method):
    job = allfold.Job(2)
    with multiprocessing.get_context(method).Pool(2) as pool:
        for _ in range(2):
            assert pool.starmap(join_and_describe, [(job, 0), (job, 1)]) == [(0, 2, 1, "shm"), (1, 2, 1, "shm")]


@pytest.mark.parametrize("method", [None, " Spawn", "forkserver"])
def test_run_returns_the_results_in_rank_order(method):
    assert allfold.run(3, describe, 10, start_method=method) == [(rank, 3, 33, "shm") for rank in range(3)]


def test_run_raises_the_first_cause_and_ends_the_other_ranks():
    class Unpicklable(Exception):
        pass

    def fail(comm, how):
        if comm.rank == 1:
            how()
        time.sleep(1000) if comm.rank == 2 else comm.barrier()

    def throw(error):
        raise error

    with pytest.raises(ZeroDivisionError, match=r"(?s)Raised on rank 1:.*1 / 0"):
        allfold.run(3, fail, lambda: 1 / 0, start_method="fork")
    with pytest.raises(RuntimeError, match=r"(?s)Raised on rank 1:.*Unpicklable: why"):
        allfold.run(3, fail, lambda: throw(Unpicklable("why")), start_method="fork")
    with raises(allfold.DiedError, [1], "rank 1 was killed by signal 9"):
        allfold.run(3, fail, die, start_method="fork")
    assert multiprocessing.active_children() == []


def test_keywords_replace_variables(monkeypatch):
    monkeypatch.setenv("ALLFOLD_TRANSPORT", "nonsense")
    assert allfold.run(2, describe, transport=" TCP ", interface="lo", threads=None)[1] == (1, 2, 1, "tcp")
    assert describe(allfold.init(transport="auto", timeout=math.inf))[:3] == (0, 1, 0)


def test_bad_settings():
    with pytest.raises(allfold.InvalidSettingError, match="valid values are auto, shm"):
        allfold.init(transport="udp")
    with pytest.raises(allfold.InvalidSettingError, match=r"ALLFOLD_TIME_OUT.*ALLFOLD_TIMEOUT"):
        allfold.run(2, describe, time_out=5)
    with pytest.raises(allfold.InvalidSettingError, match="rank 2 is out of range"):
        allfold.Job(2).join(2)
    for name in "rank", "root", "TOKEN":
        with pytest.raises(allfold.InvalidSettingError, match=f"chooses its own {name}"):
            allfold.Job(2, **{name: 0})
    with pytest.raises(allfold.InvalidArgumentError, match="at least 1 rank"):
        allfold.run(0, describe)
    with pytest.raises(allfold.InvalidArgumentError, match="rank -1 is out of range"):
        allfold.connect(-1, 1, lambda mine: [mine])
    with raises(allfold.TimedOutError, [1]):
        allfold.Job(2, timeout=0.1).join(0)


def test_an_exception_of_the_callers_allgather_is_kept():
    with pytest.raises(ZeroDivisionError):
        allfold.connect(0, 1, lambda mine: 1 / 0)


@pytest.mark.parametrize(
    "launcher", [[BIN / "allfold", "run", "-n", "3"], OPEN_MPI, MPICH], ids=["allfold", "openmpi", "mpich"]
)
def test_launchers(launcher, tmp_path):
    source = """
        import allfold
        comm = allfold.init()
        ranks = comm.gather(comm.rank)
        if ranks:
            print(ranks)
        comm.finish()
    """
    assert output_of([*launcher, *write_script(tmp_path, source)]) == "[0, 1, 2]\n"


def test_the_manuals_examples(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        assert output_of([BIN / "allfold", "run", "-n", "2", *write_script(tmp_path, example)]) == ""


def test_from_mpi4py(tmp_path):
    source = """
        from mpi4py import MPI
        import allfold
        world = MPI.COMM_WORLD
        half = allfold.from_mpi(world.Split(world.rank % 2))
        sums = world.gather((half.allreduce(world.rank), allfold.init().allreduce(1)))
        if sums:
            print(sums)
    """
    printed = output_of([*OPEN_MPI, *write_script(tmp_path, source)], MPI4PY_LIBMPI="libmpi.so.40")
    assert printed == "[(2, 3), (1, 3), (2, 3)]\n"
