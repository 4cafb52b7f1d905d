"""Loss functions for a pack. Each returns one value for each trial.

Equation numbers are those of Balgi and Dukkipati (2019).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from dasweep.engine.types import ClassPrior, Features, Logits, PerTrial

KERNEL_WIDTHS = (16, 8, 4, 2, 1)  # each is half the previous one, which `_MeanKernel` relies on


def log_softmax(logits: Logits) -> Logits:
    """Return the log-probabilities of `logits`, preserving a column-major memory layout."""
    return logits.mT.log_softmax(1).mT if logits.stride(1) == 1 else logits.log_softmax(-1)


def cross_entropy(logits: Logits, labels: Tensor) -> PerTrial:
    """Return the mean negative log-likelihood of `labels[row]` under `logits`."""
    indices = labels.view(-1, 1).expand(len(logits), -1, 1)
    return -log_softmax(logits).gather(-1, indices).mean((1, 2))


def compute_pseudo_labels(probabilities: Tensor, prior: ClassPrior, totals: ClassPrior) -> Tensor:
    """Return the argmax over classes of `probabilities` × `prior` / `totals`, as `[trial, row]`.

    `totals` is each class's sum of probabilities over the domain's rows (equations 6 and 7).
    """
    return (probabilities * (prior / totals.clamp_min(1e-12))[:, None]).max(-1).indices


def contradistinguish_loss(logits: Logits, labels: Tensor) -> PerTrial:
    """Return the mean over rows j of log Σₗ p(ŷⱼ|xₗ) − log p(ŷⱼ|xⱼ).

    p is the softmax of `logits`, and ŷ is `labels[trial, row]`.
    """
    log_p = log_softmax(logits)
    return (log_p.logsumexp(1, keepdim=True) - log_p).gather(-1, labels[..., None]).mean((1, 2))


def uniform_cross_entropy(logits: Logits) -> PerTrial:
    """Return the cross-entropy of `logits` with uniform labels (equation 9, as a mean)."""
    return -log_softmax(logits).mean((1, 2))


def squared_mmd(first: Features, second: Features, scale: PerTrial) -> PerTrial:
    """Return the squared maximum mean discrepancy of `first` and `second` (equation 10).

    The kernel is a sum of Gaussians whose widths are `scale` × KERNEL_WIDTHS.
    """
    first = first / scale[:, None, None]
    second = second / scale[:, None, None]
    within = _compute_mean_kernel(first, first) + _compute_mean_kernel(second, second)
    return within - 2 * _compute_mean_kernel(first, second)


def _compute_mean_kernel(first: Features, second: Features) -> PerTrial:
    squared_norms = first.square().sum(-1)[:, :, None] + second.square().sum(-1)[:, None]
    return _MeanKernel.apply(torch.baddbmm(squared_norms, first, second.mT, alpha=-2))


class _MeanKernel(torch.autograd.Function):
    """The mean kernel value, from squared distances `[trial, row, row]`.

    The derivative is computed along with the value: autograd would take three times as long.
    """

    @staticmethod
    def forward(ctx: Any, distances: Tensor) -> PerTrial:
        total = distances.new_zeros(len(distances))
        kernel = (distances * (-0.5 / KERNEL_WIDTHS[0] ** 2)).exp_()
        derivative = torch.zeros_like(distances) if ctx.needs_input_grad[0] else None
        for width in KERNEL_WIDTHS:
            if width != KERNEL_WIDTHS[0]:
                kernel.square_().square_()  # halves the width, several times faster than `exp`
            total += kernel.mean((1, 2))
            if derivative is not None:
                derivative.add_(kernel, alpha=-0.5 / width**2 / kernel[0].numel())
        ctx.save_for_backward(derivative)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * gradients[0][:, None, None]


def mean_feature_distance(first: Features, second: Features) -> PerTrial:
    """Return the mean absolute difference between the feature means of `first` and `second`."""
    return (first.mean(1) - second.mean(1)).abs().mean(-1)


def entropy(logits: Logits) -> PerTrial:
    """Return the mean entropy of the rows of `logits`."""
    log_p = log_softmax(logits)
    return (log_p.exp() * log_p).sum((1, 2)) / -logits.shape[1]


def kl_divergence(target_logits: Logits, logits: Logits) -> PerTrial:
    """Return the mean over rows of KL(`target_logits` ‖ `logits`). The first is detached."""
    log_p = log_softmax(target_logits.detach())
    return (log_p.exp() * (log_p - log_softmax(logits))).sum((1, 2)) / logits.shape[1]


def discriminator_loss(positive: Tensor, negative: Tensor) -> PerTrial:
    """Return the logistic loss on the logits `[trial, row, 1]` of `positive` and `negative`."""
    return (softplus(-positive).mean((1, 2)) + softplus(negative).mean((1, 2))) / 2
