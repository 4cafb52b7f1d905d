"""Linear layers for a pack, on dense or sparse rows."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from dasweep.engine.deferred_gradients import defer_gradient
from dasweep.engine.rng import StatelessRng
from dasweep.engine.tensors import DeviceRows

# On a CPU, a layer with few outputs and a large input is faster in column-major layout.
MAX_COLUMN_MAJOR_OUTPUT_SIZE = 15
MIN_COLUMN_MAJOR_ELEMENTS = 20_001


class BatchedLinear(nn.Module):
    """A linear layer from `input_size` to `output_size` for each seed of `rng`.

    Its initial weights depend only on the seed and on `name`.
    """

    def __init__(self, rng: StatelessRng, name: str, input_size: int, output_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(rng.sample_linear_weights(name, input_size, output_size))
        self.bias = nn.Parameter(torch.zeros_like(self.weight[:, :1]))

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply each trial's layer to its `inputs[trial, row, input]`."""
        is_narrow = self.weight.shape[-1] <= MAX_COLUMN_MAJOR_OUTPUT_SIZE
        if is_narrow and inputs.is_cpu and inputs.numel() >= MIN_COLUMN_MAJOR_ELEMENTS:
            return _ColumnMajorLinear.apply(inputs, self.weight, self.bias)
        return inputs.bmm(self.weight).add_(self.bias)  # faster than `baddbmm` on a CPU

    def forward_shared_input(self, rows: DeviceRows, dtype: torch.dtype) -> Tensor:
        """Apply every trial's layer to `rows[row, input]`. Dense rows are multiplied in `dtype`."""
        if sparse.issparse(rows):
            return _SparseLinear.apply(rows, self.weight, self.bias)
        inputs = torch.as_tensor(rows, dtype=dtype, device=self.weight.device)
        if dtype == torch.float32:
            return self(inputs.expand(len(self.weight), -1, -1))
        # The conversion copies the weights anyway, so it also lays them out for one large product.
        weight = self.weight.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format)
        return self.bias + torch.tensordot(inputs, weight, 1).transpose(0, 1).contiguous()


def compute_gram_matrix(matrices: Tensor) -> Tensor:
    """Return Mᵀ M, without a gradient, for each of `matrices[trial, row, column]`."""
    matrices = matrices.detach()
    # With several threads, NumPy's thread pool would compete with PyTorch's.
    if not (matrices.is_cpu and matrices.dtype == torch.float32 and torch.get_num_threads() == 1):
        return matrices.mT.bmm(matrices)
    array = matrices.numpy()  # NumPy computes one triangle only, in half the time
    with np.errstate(all="ignore"):  # a trial may have diverged
        return torch.from_numpy(array.mT @ array)


class _ColumnMajorLinear(torch.autograd.Function):
    """inputs @ weight + bias, in column-major layout. Short rows do not fill a CPU's vectors."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return torch.baddbmm(bias.mT, weight.mT.contiguous(), inputs.mT).mT

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        inputs, weight = ctx.saved_tensors
        (gradient,) = gradients
        return gradient.bmm(weight.mT), gradient.mT.bmm(inputs).mT, gradient.sum(1, keepdim=True)


class _SparseLinear(torch.autograd.Function):
    """rows @ weight + bias. `embedding_bag` computes the gradient too: its own backward is slow."""

    @staticmethod
    def forward(ctx: Any, rows: sparse.csr_array, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.rows, ctx.weight = rows, weight
        matrix = _CsrTensors.from_matrix(rows, weight.device)
        outputs = weight.new_empty(len(weight), rows.shape[0], weight.shape[-1])
        for output, trial_weight, trial_bias in zip(outputs, weight.detach(), bias, strict=True):
            torch.add(matrix.multiply(trial_weight), trial_bias, out=output)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor | None, Tensor]:
        gradient = gradients[0].contiguous()
        transposed = _CsrTensors.from_matrix(ctx.rows.T.tocsr(), gradient.device)

        def compute_term(trials: slice, total: Tensor | None) -> Tensor:
            products = [transposed.multiply(each) for each in gradient[trials]]
            product = torch.stack(products) if len(products) > 1 else products[0][None]
            return product if total is None else total.add_(product)

        return None, defer_gradient(ctx.weight, compute_term), gradient.sum(1, keepdim=True)


class _CsrTensors(NamedTuple):
    values: Tensor
    columns: Tensor
    offsets: Tensor

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, device: torch.device) -> Self:
        arrays = matrix.data, matrix.indices, matrix.indptr
        return cls(*(torch.as_tensor(array, device=device) for array in arrays))

    def multiply(self, operand: Tensor) -> Tensor:
        """Return `matrix @ operand`."""
        values, columns, offsets = self
        return torch.embedding_bag(
            operand, columns, offsets, per_sample_weights=values, include_last_offset=True
        )[0]
