"""One of c10d's calls, while it is made and while it is under way."""

import math
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from .._completions import when_ended
from .._errors import Error, TimedOutError
from .._native import Communicator, Request


class Call:
    """Collects the allfold calls that serve one of c10d's, and the copies that must follow them."""

    def __init__(self, comm: Communicator, global_ranks: list[int], is_async: bool) -> None:
        """The default group has no `global_ranks`."""
        self._comm, self._global_ranks, self._is_async = comm, global_ranks, is_async
        self.on: Any = comm.start if is_async else comm
        """What to make the calls on. Pass each one's return value to `add`."""
        self.requests: list[Request[Any]] = []
        self.add = self.requests.append
        self._copies: list[tuple[Tensor, Tensor]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The peers would wait for this rank, and then match their call with its next one.
        if error is not None:
            self._comm.abort(repr(error))
            self.add_global_ranks(error)

    def add_global_ranks(self, error: BaseException) -> None:
        """The engine numbers the ranks within the group. The message is extended, since a future loses any note."""
        if isinstance(error, Error) and error.culprits and self._global_ranks:
            error.culprits = tuple(it._replace(job_rank=self._global_ranks[it.rank]) for it in error.culprits)
            names = ", ".join(f"rank {it.rank} is global rank {it.job_rank}" for it in error.culprits)
            error.args = (f"{error}; this group's {names}",)

    def output(self, tensor: Tensor) -> Tensor:
        """The tensor, or a copy that stands in for it if it is strided."""
        if tensor.is_sparse or tensor.is_contiguous():
            return tensor
        return self.stand_in(tensor)

    def stand_in(self, tensor: Tensor) -> Tensor:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        self._copies.append((tensor, copy))
        return copy

    def joined_output(self, tensors: Sequence[Tensor]) -> Tensor:
        """A vector that stands in for all the tensors, end to end."""
        counts = [tensor.numel() for tensor in tensors]
        vector = tensors[0].new_empty(sum(counts))
        self._copies += [
            (tensor, part.view(tensor.shape)) for tensor, part in zip(tensors, torch.split(vector, counts), strict=True)
        ]
        return vector

    def copy_back(self) -> None:
        while self._copies:
            # Only this mode may write both to parameters and to the tensors that were made in it.
            with torch.inference_mode():
                tensor, stand_in = self._copies.pop()
                tensor.copy_(stand_in)

    def work(self, outputs: list[Tensor]) -> dist.Work | None:
        """c10d takes None for a blocking call that is complete."""
        if self._is_async:
            return Work(self, outputs)
        self.copy_back()
        return None


class Work(dist.Work):
    """A call that is under way. The progress thread advances it, since the program may compute until it waits."""

    def __init__(self, call: Call, outputs: list[Tensor]) -> None:
        super().__init__()
        self._call, self._outputs, self._copying = call, outputs, threading.Lock()
        # Collectives end in the order of their starts.
        self._last = call.requests[-1]
        self._last._hand_over()

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        """Zero means no limit beside the group's time-out. Reaching the limit breaks nothing."""
        if not self._completes_within(timeout.total_seconds() or math.inf):
            raise TimedOutError(f"the call is not complete after {timeout.total_seconds():g} s")
        return True

    def is_completed(self) -> bool:
        return self._completes_within(0)

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def _completes_within(self, seconds: float) -> bool:
        try:
            is_complete = self._last.wait_for(seconds)
        except Error as error:
            self._call.add_global_ranks(error)
            raise
        if is_complete:
            with self._copying:
                self._call.copy_back()
        return is_complete

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        ended: torch.futures.Future[None] = torch.futures.Future()
        # Only an exception from a callback makes a future fail for C++ too. DDP would take `set_exception` for a result.
        future = ended.then(lambda _: self.result())
        when_ended(self._last, lambda: ended.set_result(None))
        return future
