"""The report and the trace."""

import json

import allfold
import numpy as np
import pytest


def count(comm):
    for _ in range(3):
        comm.allreduce(np.ones(5, dtype=np.float32), op="max")
    return comm.statistics()


def test_statistics_need_the_setting(capfd):
    assert allfold.run(2, count) == [None, None]
    for rank, statistics in enumerate(allfold.run(2, count, report="quiet")):
        [kind] = statistics.calls
        assert (kind.name, kind.operator, kind.data_type, kind.algorithm) == ("allreduce", "max", "f32", "flat")
        assert (kind.count, kind.bytes) == (3, 60) and kind.waiting < kind.time < statistics.elapsed
        assert dict(statistics.waited_for).get(1 - rank, 0) == kind.waiting
    assert capfd.readouterr().err == ""


def count_and_finish(comm):
    count(comm)
    comm.finish()


def test_finish_gives_one_report_and_a_whole_trace(capfd, tmp_path):
    allfold.run(2, count_and_finish, report=True, trace=tmp_path / "trace.json", start_method="fork")
    assert capfd.readouterr().err.count("allfold: the mean of 2 ranks spent") == 1
    events = json.loads((tmp_path / "trace.json").read_text())
    assert sum(event["name"] == "allreduce(max, f32)" and event["ph"] in "XE" for event in events) == 6


def count_and_raise(comm):
    count(comm)
    raise KeyError


def test_ranks_that_do_not_finish_report_by_themselves(capfd):
    allfold.run(2, count, report=True, start_method="fork")
    assert capfd.readouterr().err.count(" spent ") == 2
    with pytest.raises(KeyError):
        allfold.run(1, count_and_raise, report=True, start_method="fork")
    assert "allfold: rank 0 spent" in capfd.readouterr().err
