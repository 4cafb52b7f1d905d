"""CUDA graphs. A training step is hundreds of small kernels, and a graph launches them at once."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

WARMUP_CALL_COUNT = 2  # eager calls before the capture, which complete all lazy initialization


class CudaGraphRunner:
    """Captures `train_step` on `device` after a warm-up, then replays it on each new batch.

    `train_step` must keep all mutable state in tensors on `device`, and update them in place.
    """

    def __init__(
        self, train_step: Callable[[Mapping[str, Tensor]], None], device: torch.device
    ) -> None:
        self.train_step = train_step
        self.stream = _get_capture_stream(device)
        self.graph = torch.cuda.CUDAGraph()
        self.call_count = 0

    def __call__(self, batch: Mapping[str, Tensor]) -> None:
        self.call_count += 1
        if self.call_count <= WARMUP_CALL_COUNT:
            self._warm_up(batch)
            return
        if self.call_count == WARMUP_CALL_COUNT + 1:
            self._capture(batch)
        for name, tensor in batch.items():
            self.static_batch[name].copy_(tensor)
        self.graph.replay()

    def _warm_up(self, batch: Mapping[str, Tensor]) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.train_step(batch)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, batch: Mapping[str, Tensor]) -> None:
        self.static_batch = {name: tensor.clone() for name, tensor in batch.items()}
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            self.train_step(self.static_batch)


@functools.cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for all packs, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)
