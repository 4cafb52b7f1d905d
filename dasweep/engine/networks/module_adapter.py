"""Adapts any `nn.Module` to the `BatchedNetwork` interface. Its stem only scales the input."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dasweep.engine.config import ModelConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.engine.networks.backbone import is_backbone_name
from dasweep.engine.networks.base import BatchedNetwork
from dasweep.engine.networks.convnet import ConvNet, DropoutWithNoise
from dasweep.engine.networks.custom import CustomNetwork
from dasweep.engine.networks.stacked_modules import (
    StackedModules,
    seed_default_generator,
    unbind_trials,
)
from dasweep.engine.rng import StatelessRng, derive_seed
from dasweep.engine.tensors import DeviceRows, to_dense_tensor
from dasweep.engine.types import Features, Logits, PreActivations

# From a config, a row's shape and a class count to a module that returns (features, logits).
ModuleBuilder = Callable[[ModelConfig, Shape, int], nn.Module]

MAX_CALIBRATION_BATCHES = 4
MAX_INFERENCE_BATCH_SIZE = 256
MAX_INFERENCE_BATCH_PIXELS = 64 * 256**2  # bounds the activations' memory for large images


class DropoutState(NamedTuple):
    """The randomness of one forward pass: the stream `name` of `rng`, and the layers' `cache`."""

    rng: StatelessRng
    name: str
    cache: dict[nn.Module, tuple[Tensor, Tensor | None]]

    def sample_normal(self, trial_index: int, layer_index: int, name: str, size: int) -> Tensor:
        """Return `size` normal values named `name`, for `trial_index` and `layer_index`."""
        stream_name = f"{self.name}/{layer_index}/{name}"
        return self.rng.sample_normal(stream_name, size, trial_index=trial_index)

    def derive_step_seed(self, trial_index: int) -> int:
        """Return the seed of this pass for the custom module at `trial_index`."""
        return derive_seed(self.rng.seeds[trial_index], self.name, int(self.rng.step))


class ModuleAdapter(BatchedNetwork):
    """One module from `build_module` for each of `configs`. The trials run one after the other.

    `shape` is that of one row, `class_count` is the number of logits, and `rng` has the seeds.
    """

    def __init__(
        self,
        build_module: ModuleBuilder,
        configs: Sequence[ModelConfig],
        shape: Shape,
        class_count: int,
        rng: StatelessRng,
    ) -> None:
        super().__init__(configs[0], class_count, rng)
        self.shape = shape
        self.stem_width = math.prod(shape)
        pixel_count = math.prod(shape[:-1])
        self.inference_batch_size = min(
            MAX_INFERENCE_BATCH_SIZE, MAX_INFERENCE_BATCH_PIXELS // pixel_count
        )
        self.is_built_in = build_module is ConvNet
        # A custom module may branch on its input, or use PyTorch's default generator.
        self.supports_cuda_graph = self.is_built_in
        builders = [partial(build_module, config, shape, class_count) for config in configs]
        channels_last = build_module is not CustomNetwork
        self.stack = StackedModules(builders, rng, "network", channels_last)
        self.bias = nn.Parameter(torch.zeros_like(self.centre))
        with torch.no_grad():
            features, _ = self.forward_inference(torch.zeros(2, self.stem_width).numpy())
        self.feature_width = features.shape[-1]

    def forward_stem(self, rows: DeviceRows) -> PreActivations:
        inputs = to_dense_tensor(rows, self.centre.device).float()
        if len(self.shape) > 1:
            inputs = inputs / 127.5 - 1
        return inputs.expand(len(self.centre), -1, -1)

    def sample_dropout(
        self, rng: StatelessRng, name: str, row_count: int, context: DistributedContext
    ) -> DropoutState:
        return DropoutState(rng, f"{name}/{context.rank}", {})

    def forward_head(
        self, pre_activations: PreActivations, dropout: DropoutState | None = None
    ) -> tuple[Features, Logits]:
        return self._forward_members(pre_activations, dropout, use_batch_statistics=True)

    def forward_inference(self, rows: FeatureMatrix) -> tuple[Features, Logits]:
        return self._forward_members(self.forward_stem(rows), None, use_batch_statistics=False)

    def get_pretrained_weights(self) -> list[Tensor]:
        if not is_backbone_name(self.config.name):
            return []
        weights = self.stack.named_parameters()
        return [weight for name, weight in weights if name.startswith("backbone-")]

    def get_logit_bias(self) -> Tensor:
        return self.bias

    def get_perturbation_projection(self) -> Callable[[Tensor], PreActivations]:
        return lambda direction: direction

    def forward_mixture_stem(self, coefficients: Tensor, basis: Tensor) -> PreActivations:
        return coefficients @ basis

    @torch.no_grad()
    def update_batch_norm(self, rows: FeatureMatrix) -> None:
        layers = (layer for member in self.stack.members for layer in member.modules())
        batch_norms = [layer for layer in layers if isinstance(layer, _BatchNorm)]
        if not batch_norms:
            return
        batch_count = math.ceil(rows.shape[0] / self.inference_batch_size)
        for batch_index in range(min(batch_count, MAX_CALIBRATION_BATCHES)):
            for batch_norm in batch_norms:
                batch_norm.momentum = 1 / (batch_index + 1)  # the cumulative mean of the batches
            batch = rows[batch_index::batch_count]  # strided: the rows may be sorted by class
            self.forward_head(self.forward_stem(batch))

    def _forward_members(
        self, inputs: PreActivations, dropout: DropoutState | None, use_batch_statistics: bool
    ) -> tuple[Features, Logits]:
        trial_inputs = unbind_trials(inputs)
        outputs = []
        for trial_index, (module, call) in enumerate(self.stack.iterate_members()):
            for layer_index, layer in enumerate(module.modules()):
                is_batch_norm = isinstance(layer, _BatchNorm)
                layer.training = use_batch_statistics if is_batch_norm else bool(dropout)
                if dropout and isinstance(layer, DropoutWithNoise):
                    layer.sample_normal = partial(dropout.sample_normal, trial_index, layer_index)
                    layer.cache = dropout.cache
            seed = dropout.derive_step_seed(trial_index) if dropout and not self.is_built_in else 0
            with nullcontext() if self.is_built_in else seed_default_generator(seed, inputs.device):
                outputs.append(call(trial_inputs[trial_index].view(-1, *self.shape).movedim(-1, 1)))
        features, logits = zip(*outputs, strict=True)
        flat_features = torch.stack([tensor.movedim(1, -1).flatten(1) for tensor in features])
        return flat_features.float(), torch.stack(logits).float()
