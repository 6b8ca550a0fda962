"""Requests, asyncio, threads and Ctrl-C."""

import asyncio
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import allfold
import numpy as np
import pytest
from ranks import assert_same, on_ranks, output_of, raises, wait_until, write_script


def press_ctrl_c_soon():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()


@on_ranks(2)
def test_a_request_is_tested_waited_for_and_cancelled(comm):
    side = comm.duplicate()
    if comm.rank == 0:
        request, receive = comm.start.allreduce(1), comm.start.receive(np.zeros(1), 1)
        assert (request.test(), request.wait_for(0.06), request.cancel()) == (False, False, False)
        assert (receive.cancel(), receive.wait()) == (True, None)
    side.barrier()
    if comm.rank == 1:
        request = comm.start.allreduce(2)
    wait_until(request.test)
    assert (request.wait_for(0), request.wait(), request.wait()) == (True, 3, 3)


@on_ranks(2)
def test_a_dropped_request_goes_on_and_then_frees_its_array(comm):
    side, x = comm.duplicate(), np.full(1 << 20, comm.rank + 1.0)
    if comm.rank == 0:
        comm.start.allreduce(x, out=x)
        comm.start.receive(np.zeros(1), 1)
        alive = weakref.ref(x)
        del x
        assert alive() is not None
        side.barrier()
        # The progress thread lacks the GIL, so the array is freed at the next use of the module.
        wait_until(lambda: side.rank == 0 and alive() is None)
        assert_same(comm.receive(np.zeros(1), 1), [3.0])
    else:
        side.barrier()
        comm.send(comm.allreduce(x)[:1], 0)
    comm.finish()


@on_ranks(1)
def test_freeing_a_dropped_requests_array_may_close_the_communicator(comm):
    # A deadlock kills the rank.
    signal.alarm(30)
    x, first = np.zeros(1), comm.start.receive(np.zeros(1), 0)
    closing = weakref.finalize(x, comm.close)
    comm.start.send_receive(np.ones(1), 0, x, 0)
    del x
    assert (first.wait(), closing.alive) == (1, True)
    # This call completes the dropped one.
    comm.send(np.ones(1), 0)
    wait_until(lambda: comm.rank == 0 and not closing.alive)


@on_ranks(1)
def test_a_request_is_tested_and_cancelled_while_other_threads_wait_for_it(comm):
    request = comm.start.receive(np.zeros(1), 0)
    with ThreadPoolExecutor(2) as threads:
        waits = [threads.submit(request.wait) for _ in range(2)]
        wait_until(lambda: all(wait.running() for wait in waits))
        assert not any(request.test() or request.wait_for(0.0001) for _ in range(1000))
        assert request.cancel()
    assert [wait.result() for wait in waits] == [None, None]
    assert request.test()


@on_ranks(3)
def test_requests_are_awaited_while_the_loop_goes_on(comm):
    async def main():
        x = np.full(1 << 18, float(comm.rank))
        if comm.rank > 0:
            # Rank 0 comes only when another task of this rank has run.
            shared = comm.start.allreduce(x)
            tasks = [asyncio.ensure_future(shared), asyncio.ensure_future(shared)]
            await asyncio.sleep(0.01)
            assert not any(task.done() for task in tasks)
            await comm.start.send(np.zeros(0), 0)
            first, second = await asyncio.gather(*tasks)
            assert first is second
        else:
            await asyncio.gather(*(comm.start.receive(np.zeros(0), peer) for peer in (1, 2)))
            first = await comm.start.allreduce(x)
        assert (first == 3).all()
        assert await asyncio.gather(*(comm.start.allreduce(n) for n in range(500))) == list(range(0, 1500, 3))

    asyncio.run(main())


@on_ranks(2)
def test_a_request_outlives_a_time_out_of_asyncio(comm):
    async def main():
        request = comm.start.receive(np.zeros(1), 1 - comm.rank)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(request, 0.02)
        await comm.start.barrier()
        comm.send(np.ones(1), 1 - comm.rank)
        assert_same(await request, [1.0])

    asyncio.run(main())


@on_ranks(2)
def test_an_awaited_request_raises(comm):
    async def main():
        with raises(allfold.AbortedError, [1], "enough"):
            await comm.start.barrier()

    if comm.rank == 0:
        asyncio.run(main())
    else:
        time.sleep(0.05)
        comm.abort("enough")


@on_ranks(2)
def test_other_threads_run_while_one_waits(comm):
    """Each thread waits for a message that only the peer's next thread sends."""

    def relay(tag):
        if tag > 0:
            assert_same(comm.receive(np.zeros(1, int), 1 - comm.rank, tag), [tag])
        comm.send(np.array([tag + 1]), 1 - comm.rank, tag + 1)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(relay, reversed(range(8))))
    comm.finish()


@on_ranks(2)
def test_ctrl_c_ends_a_blocking_call_and_tells_the_peer(world):
    for call in [
        lambda comm: comm.allreduce(np.ones(1)),
        lambda comm: comm.allreduce(np.ones(1 << 20)),
        lambda comm: comm.send(np.ones(1 << 20), 1),
        lambda comm: comm.exact_sum(1.0),
        lambda comm: comm.split(0),
        lambda comm: comm.shared_buffer(1),
        lambda comm: comm.finish(),
    ]:
        comm = world.duplicate()
        if comm.rank == 0:
            press_ctrl_c_soon()
            with pytest.raises(KeyboardInterrupt):
                call(comm)
        world.barrier()
        if comm.rank == 1:
            with raises(allfold.AbortedError, [0], "KeyboardInterrupt has interrupted a call"):
                comm.receive(np.zeros(1), 0, tag=1)
        world.barrier()


@on_ranks(2)
def test_ctrl_c_in_a_receive_or_a_wait_breaks_nothing(comm):
    side = comm.duplicate()
    if comm.rank == 0:
        request = comm.start.allreduce(1)
        for call in request.wait, lambda: comm.receive(np.zeros(1), 1):
            press_ctrl_c_soon()
            with pytest.raises(KeyboardInterrupt):
                call()
    side.barrier()
    assert (request.wait() if comm.rank == 0 else comm.allreduce(2)) == 3


def test_ctrl_c_ends_a_start_up_or_a_shrink_and_the_interpreter_exits(tmp_path):
    source = """
        import os, signal, threading, allfold
        signal.signal(signal.SIGINT, signal.default_int_handler)

        job, comms = allfold.Job(2), []
        peer = threading.Thread(target=lambda: comms.append(job.join(1)))
        peer.start()
        comm = job.join(0)
        peer.join()
        for call in comm.shrink, lambda: allfold.Job(2).join(0):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
            except KeyboardInterrupt:
                print("felt")
    """
    assert output_of(write_script(tmp_path, source)) == "felt\nfelt\n"


def test_the_interpreter_exits_with_calls_under_way(tmp_path):
    source = """
        import asyncio, threading, numpy, allfold
        comm = allfold.init()
        threading.Thread(target=comm.receive, args=(numpy.zeros(1), 0, 1), daemon=True).start()
        kept = comm.start.receive(numpy.zeros(1), 0, 2)

        async def main():
            asyncio.ensure_future(kept)
            await asyncio.sleep(0.06)

        asyncio.run(main())
        print("end")
    """
    assert output_of(write_script(tmp_path, source)) == "end\n"


def test_an_exit_handler_awaits_a_call_after_the_completions_thread_has_ended(tmp_path):
    source = """
        import asyncio, atexit, threading, numpy

        async def receive():
            threading.Timer(0.05, comm.send, (numpy.ones(1), 0)).start()
            print(await asyncio.wait_for(comm.start.receive(numpy.zeros(1), 0), 20))

        # Exit handlers run in reverse order, so this one runs after allfold's.
        atexit.register(lambda: asyncio.run(receive()))
        import allfold, allfold._completions
        comm = allfold.init()
        asyncio.run(receive())
    """
    assert output_of(write_script(tmp_path, source)) == "[1.]\n[1.]\n"
