"""The domain discriminator of DANN, CDAN and VADA."""

from typing import Any

import torch
from torch import Tensor, nn

from dasweep.engine.networks.layers import BatchedLinear
from dasweep.engine.rng import StatelessRng

HIDDEN_SIZE = 100


class Discriminator(nn.Module):
    """A ReLU network from `input_size` inputs to one logit, for each seed of `rng`."""

    def __init__(self, rng: StatelessRng, input_size: int) -> None:
        super().__init__()
        self.hidden = BatchedLinear(rng, "discriminator", input_size, HIDDEN_SIZE)
        self.output = BatchedLinear(rng, "verdict", HIDDEN_SIZE, 1)  # the name is a seed

    def forward(self, inputs: Tensor, trains_weights: bool) -> Tensor:
        """Return logits `[trial, row, 1]` for `inputs`.

        Their gradient reaches the weights if `trains_weights`, and otherwise `inputs`.
        """
        if trains_weights:
            return _ReluNetwork.apply(inputs.detach(), *self.parameters())
        return _ReluNetwork.apply(inputs, *(weight.detach() for weight in self.parameters()))


class _ReluNetwork(torch.autograd.Function):
    """relu(x W + b) v + c.

    With one output, all gradients follow from the 0/1 mask of the active units. Autograd would
    write two more arrays of the hidden layer's size, and read them four times.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, column: Tensor, offset: Tensor
    ) -> Tensor:
        threshold = -bias
        shifted = inputs.bmm(weight).clamp_min_(threshold)  # relu(x W + b) − b
        logits = torch.baddbmm(offset.baddbmm(bias, column), column.mT, shifted.mT).mT
        ctx.save_for_backward(inputs, weight, bias, column.mT, shifted.gt_(threshold))
        return logits

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, bias, row, mask = ctx.saved_tensors
        (gradient,) = gradients
        if ctx.needs_input_grad[0]:
            return mask.bmm((weight * row).mT).mul_(gradient), None, None, None, None
        weight_sums = (inputs * gradient).mT.bmm(mask)
        bias_sums = gradient.mT.bmm(mask)
        row_gradient = (weight * weight_sums).sum(1, keepdim=True) + bias * bias_sums
        offset_gradient = gradient.sum(1, keepdim=True)
        return None, weight_sums * row, bias_sums * row, row_gradient.mT, offset_gradient
