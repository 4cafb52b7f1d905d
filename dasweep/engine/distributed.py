"""Data parallelism: several workers train one pack together.

Each worker passes its local rows through the network. Logits and features are then gathered, every
worker computes the same loss on the global batch, and the gradients are averaged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class DistributedContext:
    """A worker's `device`, and its `rank` in a process group of `world_size` workers.

    With `world_size` 1 no process group is needed, and `graphs` enables CUDA graphs on a GPU.
    """

    device: torch.device = torch.device("cpu")
    rank: int = 0
    world_size: int = 1
    graphs: bool = False

    def get_local_slice(self, rows: Tensor) -> Tensor:
        """Return this worker's part of the global batch `rows[trial, row, ...]`."""
        return rows if self.world_size == 1 else rows.chunk(self.world_size, 1)[self.rank]

    def all_gather(self, rows: Tensor) -> Tensor:
        """Concatenate all workers' `rows[trial, row, ...]` into the global batch, with autograd."""
        return rows if self.world_size == 1 else _AllGather.apply(rows, self)

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the mean over the workers of each of `tensors`."""
        if self.world_size == 1:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        parts = flat.div_(self.world_size).split([tensor.numel() for tensor in tensors])
        return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, context: DistributedContext) -> Tensor:
        ctx.context = context
        rows = rows.contiguous()
        parts = [torch.empty_like(rows) for _ in range(context.world_size)]
        dist.all_gather(parts, rows)
        return torch.cat(parts, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        # Parameters before the gather need the sum over workers, those after it any one worker's
        # gradient. With this factor, `all_reduce_mean` gives both.
        return ctx.context.get_local_slice(gradients[0]) * ctx.context.world_size, None
