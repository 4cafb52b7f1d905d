"""Samples a linear layer's output on Gaussian rows, without sampling the rows.

For rows N(mean, diag(variance)) and weights W, the output is Gaussian with the covariance
G = Wᵀ diag(variance) W = L Lᵀ. The rows mean + noise L⁻¹ Wᵀ diag(variance) give the output
mean W + noise Lᵀ, and are the conditional mean of all rows that do. A loss on that output therefore
has the distribution that it has on sampled rows, and its gradient has the same expectation.

G is a sum over features, and for wide rows it costs more than the rest of a step. So each step
estimates it from one block of features. The mean of the estimates over the blocks is exact.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dasweep.engine.deferred_gradients import defer_gradient
from dasweep.engine.networks.layers import BatchedLinear, compute_gram_matrix
from dasweep.engine.types import PreActivations

# A block has at least this many features, and this many for each output of the layer.
MIN_BLOCK_SIZE = 512
MIN_BLOCK_SIZE_PER_OUTPUT = 12
# With this many blocks, accuracy on Amazon reviews is that of the exact covariance.
MAX_BLOCK_COUNT = 8


class LinearGaussianStem:
    """A `GaussianStem` for `layer`, on rows with the given `variance`."""

    def __init__(self, layer: BatchedLinear, variance: Tensor) -> None:
        self.layer = layer
        output_size = layer.weight.shape[-1]
        block_size = max(MIN_BLOCK_SIZE, MIN_BLOCK_SIZE_PER_OUTPUT * output_size)
        indices, variances = partition_features(variance, block_size)
        self.block_indices, order = indices.sort(stable=True)  # sequential memory access is faster
        self.block_deviations = variances.gather(1, order).sqrt()[..., None]
        # The ridge, relative to the mean variance, that keeps the rounded G positive definite.
        self.ridge = 1e-6 * output_size**0.5 * torch.eye(output_size, device=variance.device)

    def __call__(self, noise: Tensor, step_index: Tensor) -> PreActivations:
        block = step_index[None] % len(self.block_indices)
        indices = self.block_indices.index_select(0, block)[0]
        deviations = self.block_deviations.index_select(0, block)[0]
        covariance = _OutputCovariance.apply(self.layer.weight, deviations, indices)
        mean_variance = covariance.detach().diagonal(dim1=1, dim2=2).mean(-1)
        ridge = (mean_variance[:, None, None] + 1e-20) * self.ridge
        cholesky_factor = torch.linalg.cholesky_ex(covariance.detach() + ridge).L
        # Adding half of the ridge cancels its effect on the covariance, to first order.
        factor = torch.linalg.solve_triangular(cholesky_factor, covariance + ridge / 2, upper=False)
        return noise.expand(len(factor), -1, -1).bmm(factor)


def partition_features(variance: Tensor, min_block_size: int) -> tuple[Tensor, Tensor]:
    """Split the features into blocks of at least `min_block_size`, stratified by `variance`.

    Returns the feature indices and the weighted variances, both `[block, feature]`. The features
    of highest variance are in every block. Each other feature is in one, with its variance
    multiplied by the number of blocks. Padding has the variance 0.
    """
    block_count = min(MAX_BLOCK_COUNT, max(1, len(variance) // min_block_size))
    sorted_variance, order = variance.sort(descending=True, stable=True)
    common_count = min(len(variance), min_block_size // 4)

    def split_into_blocks(values: Tensor, weight: int) -> Tensor:
        common, other = values[:common_count], values[common_count:] * weight
        other = nn.functional.pad(other, (0, -len(other) % block_count))
        strata = other.view(len(other) // block_count, block_count)
        return torch.cat([common.expand(block_count, -1), strata.T], 1)

    return split_into_blocks(order, 1), split_into_blocks(sorted_variance, block_count)


class _OutputCovariance(torch.autograd.Function):
    """Wᵀ diag(deviations²) W over the features `indices`.

    The left factor belongs to the rows, so it receives no gradient.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, deviations: Tensor, indices: Tensor) -> Tensor:
        scaled_block = weight.index_select(1, indices).mul_(deviations)
        ctx.weight = weight
        ctx.save_for_backward(scaled_block, deviations, indices)
        return compute_gram_matrix(scaled_block)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None]:
        scaled_block, deviations, indices = ctx.saved_tensors
        weight = ctx.weight.detach()

        def compute_term(trials: slice, total: Tensor | None) -> Tensor:
            total = torch.zeros_like(weight[trials]) if total is None else total
            block_gradient = scaled_block[trials].bmm(gradients[0][trials]).mul_(deviations)
            if len(total) > 1:
                return total.index_add_(1, indices, block_gradient)
            total[0].index_add_(0, indices, block_gradient[0])  # on a CPU, several times faster
            return total

        return defer_gradient(ctx.weight, compute_term), None, None
