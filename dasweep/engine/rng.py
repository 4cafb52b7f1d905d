"""Random numbers that depend only on a seed, a name and the step.

Skipping one loss term therefore changes no other term's noise, and a checkpoint needs no generator
state. A sample is a window into one fixed table of normal values, as in Salimans et al. (2017). It
costs one copy for a whole pack, is the same on every device, and can be captured in a CUDA graph.
"""

import functools
import hashlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor

WINDOW_COUNT = 1_048_573  # a prime, so that a sample repeats only after this many steps


def derive_seed(*keys: object) -> int:
    """Return a 32-bit seed that depends only on `keys`, in any process."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:4])


class DropoutMaskSampler:
    """Converts normal noise, in place, to an inverted-dropout mask with a fraction `rate` of 0."""

    def __init__(self, rate: Tensor) -> None:
        self.threshold = torch.special.ndtri(rate)
        self.scale = 1 / (1 - rate)

    def __call__(self, noise: Tensor) -> Tensor:
        return noise.ge_(self.threshold).mul_(self.scale)


class StatelessRng:
    """Samples tensors on `device` with one slice for each of `seeds`. The caller sets `step`."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.seeds = seeds
        self.device = device
        self.step = torch.zeros((), dtype=torch.int64, device=device)
        self._streams: dict[object, tuple[Tensor, ...]] = {}

    def sample_normal(self, name: str, *shape: int, trial_index: int | None = None) -> Tensor:
        """Return this step's standard normal sample `[seed, *shape]` from the stream `name`.

        With `trial_index`, the sample is for that seed only.
        """
        key = name, shape, trial_index
        if key not in self._streams:
            seeds = self.seeds if trial_index is None else [self.seeds[trial_index]]
            self._streams[key] = self._create_stream(name, math.prod(shape), seeds)
        windows, offsets, strides = self._streams[key]
        window_indices = torch.addcmul(offsets, strides, self.step).remainder_(WINDOW_COUNT)
        return windows.index_select(0, window_indices).view(-1, *shape)

    def sample_linear_weights(self, name: str, input_size: int, output_size: int) -> Tensor:
        """Return `[seed, input_size, output_size]` for layer `name`, initialized as `nn.Linear`."""
        weights = torch.empty(len(self.seeds), input_size, output_size)
        bound = input_size**-0.5
        for weight, seed in zip(weights, self.seeds, strict=True):
            generator = torch.Generator().manual_seed(derive_seed(seed, name))
            weight.uniform_(-bound, bound, generator=generator)
        return weights.to(self.device)

    def _create_stream(self, name: str, size: int, seeds: Sequence[int]) -> tuple[Tensor, ...]:
        """Return the table's windows of `size` values, and each seed's offset and stride."""
        table = _get_noise_table(self.device, max(20, size.bit_length()))
        keys = [[derive_seed(seed, name, part) for seed in seeds] for part in range(2)]
        offsets, strides = 1 + torch.tensor(keys, device=self.device) % (WINDOW_COUNT - 1)
        return table.unfold(0, size, 1), offsets, strides


@functools.cache
def _get_noise_table(device: torch.device, size_bits: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(WINDOW_COUNT + 2**size_bits, generator=generator).to(device)
