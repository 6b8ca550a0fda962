"""One rank of the comparison with Gloo: `all_reduce` of float32, and a step of DDP."""

from typing import Any

import allfold
import torch
import torch.distributed as dist
from timing import SIZES, Loop, microseconds
from torch.nn.parallel import DistributedDataParallel

Times = dict[str, float]

# The width, the layers and the batch of each perceptron.
MODELS = [(256, 4, 32), (1024, 8, 32)]


def all_reduce(group: dist.ProcessGroup, size: int) -> Loop:
    x = torch.ones(size // 4)
    dist.all_reduce(x, group=group)
    torch.testing.assert_close(x, torch.full_like(x, group.size()))
    # Zeros never overflow.
    x.zero_()

    def loop(calls: int) -> None:
        for _ in range(calls):
            dist.all_reduce(x, group=group)

    return loop


def training(group: dist.ProcessGroup | None, width: int, layers: int, batch: int) -> Loop:
    """Without a group, each rank trains alone."""
    torch.manual_seed(0)
    plain = torch.nn.Sequential(
        *(part for _ in range(layers) for part in (torch.nn.Linear(width, width), torch.nn.Tanh()))
    )
    model = plain if group is None else DistributedDataParallel(plain, process_group=group)
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(batch, width)

    def loop(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

    return loop


def time_all(comm: allfold.Communicator, store: str) -> tuple[list[Times], list[Times]]:
    """The times at each size, and of each model."""
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=comm.rank, world_size=comm.size)
    groups: dict[str, Any] = {"allfold": dist.new_group(backend="allfold"), "rival": dist.new_group(backend="gloo")}
    sizes = [microseconds(comm, {name: all_reduce(group, size) for name, group in groups.items()}) for size in SIZES]
    groups_or_none = {**groups, "alone": None}
    steps = [
        microseconds(comm, {name: training(group, *model) for name, group in groups_or_none.items()})
        for model in MODELS
    ]
    dist.destroy_process_group()
    return sizes, steps
