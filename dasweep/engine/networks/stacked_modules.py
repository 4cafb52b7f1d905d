"""One `nn.Module` for each trial, with the parameters stacked as `[trial, ...]`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state

from dasweep.engine.networks.precision import enable_autocast
from dasweep.engine.rng import StatelessRng, derive_seed


class StackedModules(nn.Module):
    """Builds one module with each of `builders`, seeded by `name` and that trial's seed in `rng`.

    `channels_last` stores convolution weights, and so their outputs, in that memory format.
    """

    def __init__(
        self,
        builders: Sequence[Callable[[], nn.Module]],
        rng: StatelessRng,
        name: str,
        channels_last: bool,
    ) -> None:
        super().__init__()
        self.device = rng.device
        self.members: list[nn.Module] = []  # not registered: their parameters are never used
        for build, seed in zip(builders, rng.seeds, strict=True):
            with seed_default_generator(derive_seed(seed, name), torch.device("cpu")):
                self.members.append(build().to(rng.device))
        weights, buffers = stack_module_state(self.members)
        self.attribute_names = {key: key.replace(".", "-") for key in weights | buffers}
        self.channels_last_keys = {
            key for key, weight in weights.items() if channels_last and weight.ndim == 5
        }
        for key, weight in weights.items():
            data = weight.movedim(2, -1).contiguous() if key in self.channels_last_keys else weight
            parameter = nn.Parameter(data, weight.requires_grad)
            self.register_parameter(self.attribute_names[key], parameter)
        for key, buffer in buffers.items():
            self.register_buffer(self.attribute_names[key], buffer)

    def iterate_members(self) -> Iterator[tuple[nn.Module, Callable[[Tensor], Any]]]:
        """Yield each trial's module, and a function that calls it with that trial's parameters."""
        slices = {
            key: unbind_trials(getattr(self, name)) for key, name in self.attribute_names.items()
        }
        for trial_index, module in enumerate(self.members):
            state = {key: tensors[trial_index] for key, tensors in slices.items()}
            state |= {key: state[key].movedim(-1, 1) for key in self.channels_last_keys}
            yield module, partial(self._call_member, module, state)

    def _call_member(self, module: nn.Module, state: dict[str, Tensor], inputs: Tensor) -> Any:
        with enable_autocast(self.device):
            return functional_call(module, state, (inputs,))


def unbind_trials(tensor: Tensor) -> Sequence[Tensor]:
    """Return `tensor.unbind()`, but for a pack of one without the copy in its backward pass."""
    return tensor.unbind() if len(tensor) > 1 else [tensor.squeeze(0)]


@contextmanager
def seed_default_generator(seed: int, device: torch.device) -> Iterator[None]:
    """Set PyTorch's default generator for `device` to `seed`, and restore its state on exit."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index or torch.cuda.current_device()]
    previous_state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(previous_state)
