"""The back end for torch.distributed. torch finds it by its entry point: `init_process_group("allfold")`."""

import torch.distributed as dist

from ._backend import Backend

__all__ = ["register"]


def register() -> None:
    """Makes "allfold" a back end for CPU tensors. torch calls this when it first meets the name."""
    dist.Backend.register_backend("allfold", Backend, extended_api=True, devices=["cpu"])
