"""A multilayer perceptron with one hidden layer.

Nearly all of its work is in the first layer, which is its stem. Fakes and adversarial perturbations
are dense even when the data is sparse, so they are not materialized: their effect on the
pre-activations follows from a small product of the weights.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dasweep.engine.config import ModelConfig
from dasweep.engine.deferred_gradients import defer_gradient
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.networks.base import BatchedNetwork, GaussianStem
from dasweep.engine.networks.gaussian_stem import LinearGaussianStem
from dasweep.engine.networks.layers import BatchedLinear, compute_gram_matrix
from dasweep.engine.networks.precision import select_matmul_dtype
from dasweep.engine.rng import DropoutMaskSampler, StatelessRng
from dasweep.engine.tensors import DeviceRows
from dasweep.engine.types import Features, Logits, PreActivations


class MLP(BatchedNetwork):
    """An MLP from `input_size` to `class_count` for each of `configs`, initialized from `rng`."""

    inference_batch_size = 2048

    def __init__(
        self, configs: Sequence[ModelConfig], input_size: int, class_count: int, rng: StatelessRng
    ) -> None:
        super().__init__(configs[0], class_count, rng)
        self.input_size = input_size
        self.stem_width = self.feature_width = self.config.hidden
        self.first = BatchedLinear(rng, "first", input_size, self.config.hidden)
        self.last = BatchedLinear(rng, "last", self.config.hidden, class_count)
        self.activation = getattr(torch, self.config.activation)
        dropout_rates = torch.tensor([config.dropout for config in configs], device=rng.device)
        self.mask_sampler = DropoutMaskSampler(dropout_rates[:, None, None])
        self.dtype = select_matmul_dtype(rng.device, input_size)

    def forward_stem(self, rows: DeviceRows) -> PreActivations:
        dtype = self.dtype if torch.is_grad_enabled() else torch.float32
        return self.first.forward_shared_input(rows, dtype)

    def sample_dropout(
        self, rng: StatelessRng, name: str, row_count: int, context: DistributedContext
    ) -> Tensor:
        noise = rng.sample_normal(name, row_count * context.world_size, self.stem_width)
        return context.get_local_slice(self.mask_sampler(noise))

    def forward_head(
        self, pre_activations: PreActivations, dropout: Tensor | None = None
    ) -> tuple[Features, Logits]:
        features = self.activation(pre_activations)
        return features, self.last(features if dropout is None else features * dropout)

    def get_logit_bias(self) -> Tensor:
        return self.last.bias

    def get_perturbation_projection(self) -> Callable[[Tensor], PreActivations]:
        """The input perturbation for v is v Wᵀ. It is a constant, so that factor is detached."""
        weight = self.first.weight.to(self.dtype)
        transposed = weight.detach().mT
        if 2 * self.input_size < self.stem_width:  # two narrow products are cheaper than one
            return lambda direction: (direction.to(self.dtype) @ transposed @ weight).float()
        gram = _GramMatrix.apply(weight).float()
        return lambda direction: direction.expand(len(gram), -1, -1).bmm(gram)

    def forward_mixture_stem(self, coefficients: Tensor, basis: Tensor) -> PreActivations:
        projected_basis = basis.to(self.dtype).bmm(self.first.weight.to(self.dtype))
        return coefficients @ projected_basis.float() + self.first.bias

    def build_gaussian_stem(self, variance: Tensor, batch_size: int) -> GaussianStem | None:
        if min(batch_size, self.input_size) <= self.stem_width:
            return None
        return LinearGaussianStem(self.first, variance)


class _GramMatrix(torch.autograd.Function):
    """Wᵀ W for each trial's weights W. The left factor receives no gradient."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        ctx.weight = weight
        return compute_gram_matrix(weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor | None:
        weight = ctx.weight.detach()

        def compute_term(trials: slice, total: Tensor | None) -> Tensor:
            factors = weight[trials], gradients[0][trials]
            return torch.bmm(*factors) if total is None else total.baddbmm_(*factors)

        return defer_gradient(ctx.weight, compute_term)
