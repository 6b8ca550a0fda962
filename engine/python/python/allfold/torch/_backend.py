"""c10d's calls in terms of allfold's. The methods' names and arguments are those of c10d's `Backend`."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from ._store import connect_through
from ._work import Call

Tensors: TypeAlias = list[Tensor]
Returned: TypeAlias = dist.Work | None

_NAMES = {
    "SUM": "sum",
    "AVG": "avg",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
    "BAND": "band",
    "BOR": "bor",
    "BXOR": "bxor",
}
# By the hash of a `ReduceOp`, which is its number and is quicker to get than its type.
OPERATORS = {hash(dist.ReduceOp(getattr(dist.ReduceOp, theirs))): ours for theirs, ours in _NAMES.items()}
OPERATORS_ON_BOOLS = {"sum": "lor", "max": "lor", "prod": "land", "min": "land"}

# With TORCH_DISTRIBUTED_DEBUG=DETAIL torch keeps only the C++ half of a back end, which then loses its methods.
_open_backends: set["Backend"] = set()


def operands(tensor: Tensor, opts: Any) -> tuple[Tensor, str]:
    """This rank's input to a reduction, and the operator."""
    op = opts.reduceOp
    name = OPERATORS.get(hash(op))
    if name is None:
        if op != dist.ReduceOp.PREMUL_SUM:
            raise ValueError(f"allfold has no operator for {op.op}")
        return (tensor.detach() * op.factor).to(tensor.dtype).reshape(tensor.shape), "sum"
    return tensor, OPERATORS_ON_BOOLS.get(name, name) if tensor.dtype is torch.bool else name


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def counts_of(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"allfold takes one tensor for each rank, not {len(items)}")
    return items[0]


class Backend(c10d.Backend):
    """A process group's communicator. Each group is a job of its own, so groups share nothing."""

    # torch 2.14 recurses until it crashes if a subclass inherits one of these, or `options`.
    supports_coalescing = supports_reconfigure = supports_shrinking = False
    supports_splitting = supports_time_estimate = supports_window = False

    def __init__(self, group: c10d._DistributedBackendOptions, backend_options: object) -> None:
        super().__init__(group.group_rank, group.group_size)
        self.set_timeout(group.timeout)
        self._global_ranks, self._collectives = group.global_ranks_in_group, 0
        self._comm = connect_through(group.store, group.group_rank, group.group_size, self._timeout)
        _open_backends.add(self)

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options

    def getBackendName(self) -> str:
        return "allfold"

    def _get_sequence_number_for_group(self) -> int:
        return self._collectives

    def set_timeout(self, timeout: timedelta) -> None:
        self._options = c10d.Backend.Options("allfold", timeout)
        self._timeout = timeout.total_seconds() or math.inf

    def abort(self) -> None:
        self._comm.abort("the process group was aborted")

    def shutdown(self) -> None:
        self._comm.close()
        _open_backends.discard(self)

    def allreduce(self, tensors: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            for tensor in tensors:
                x, op = operands(tensor, opts)
                call.add(call.on.allreduce(x, op, call.output(tensor), timeout=self._timeout))
            return call.work(tensors)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            x, op = operands(only(tensors), opts)
            call.add(call.on.reduce(x, op, opts.rootRank, call.output(tensors[0]), timeout=self._timeout))
            return call.work(tensors)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            for output, blocks in zip(outputs, inputs, strict=True):
                x, op = operands(joined(blocks), opts)
                call.add(call.on.reduce_scatter(x, counts_of(blocks), op, call.output(output), timeout=self._timeout))
            return call.work(outputs)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Returned:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            for output, input in zip(outputs, inputs, strict=True):
                x, op = operands(input, opts)
                # As with NCCL, the output may be the rank's own block of the input.
                may_overlap = output.untyped_storage() is x.untyped_storage()
                out = call.stand_in(output) if may_overlap else call.output(output)
                call.add(call.on.reduce_scatter_block(x, op, out, timeout=self._timeout))
            return call.work(outputs)

    def broadcast(self, tensors: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            x = only(tensors) if opts.rootRank == self._comm.rank else call.output(only(tensors))
            call.add(call.on.broadcast(x, opts.rootRank, timeout=self._timeout))
            return call.work(tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            for blocks, x in zip(outputs, inputs, strict=True):
                call.add(call.on.allgatherv(x, counts_of(blocks), call.joined_output(blocks), timeout=self._timeout))
            return call.work([block for blocks in outputs for block in blocks])

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Returned:
        """Here `outputs` has a list for each rank, and not for each input."""
        return self.allgather([list(blocks) for blocks in zip(*outputs, strict=True)], inputs, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Returned:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            for output, x in zip(outputs, inputs, strict=True):
                call.add(call.on.allgather(x, call.output(output), timeout=self._timeout))
            return call.work(outputs)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            blocks = only(outputs) if opts.rootRank == self._comm.rank else []
            out = call.joined_output(blocks) if blocks else None
            call.add(call.on.gatherv(only(inputs), counts_of(blocks), opts.rootRank, out, timeout=self._timeout))
            return call.work(blocks)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            call.add(call.on.gather(input, opts.rootRank, call.output(output), timeout=self._timeout))
            return call.work([output])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            blocks = only(inputs) if opts.rootRank == self._comm.rank else []
            x, out = joined(blocks) if blocks else None, call.output(only(outputs))
            call.add(call.on.scatterv(x, counts_of(blocks), out, opts.rootRank, timeout=self._timeout))
            return call.work(outputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            counts, out = (counts_of(inputs), counts_of(outputs)), call.joined_output(outputs)
            call.add(call.on.alltoallv(joined(inputs), *counts, out, timeout=self._timeout))
            return call.work(outputs)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Any
    ) -> Returned:
        def counts(tensor: Tensor, rows: list[int]) -> list[int]:
            rows = rows or [len(tensor) // self._comm.size] * self._comm.size
            return [count * math.prod(tensor.shape[1:]) for count in rows]

        with self._collective(opts.asyncOp) as call:
            both = counts(input, input_rows), counts(output, output_rows)
            call.add(call.on.alltoallv(input, *both, call.output(output), timeout=self._timeout))
            return call.work([output])

    def send(self, tensors: Tensors, to: int, tag: int) -> Returned:
        with Call(self._comm, self._global_ranks, is_async=True) as call:
            call.add(call.on.send(only(tensors), to, tag, timeout=self._timeout))
            return call.work(tensors)

    def recv(self, tensors: Tensors, source: int, tag: int) -> Returned:
        with Call(self._comm, self._global_ranks, is_async=True) as call:
            call.add(call.on.receive(call.output(only(tensors)), source, tag, timeout=self._timeout))
            return call.work(tensors)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Returned:
        raise NotImplementedError("allfold cannot receive from any rank; give the source")

    def barrier(self, opts: Any) -> Returned:
        with self._collective(opts.asyncOp) as call:
            call.add(call.on.barrier(timeout=self._timeout_of(opts)))
            return call.work([])

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        """Every barrier is monitored: its error names the ranks that are late."""
        with self._collective(is_async=False) as call:
            call.on.barrier(timeout=self._timeout_of(opts))

    def _collective(self, is_async: bool) -> Call:
        self._collectives += 1
        return Call(self._comm, self._global_ranks, is_async)

    def _timeout_of(self, opts: Any) -> float:
        seconds: float = opts.timeout.total_seconds()
        return seconds if seconds > 0 else self._timeout
