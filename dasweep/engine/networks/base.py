"""The interface between methods and a pack's networks.

A forward pass has two parts. The *stem* is affine in the rows and the *head* is the rest. Fakes and
adversarial perturbations can therefore be computed on the stem's output, which may be much smaller
than its input.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dasweep.engine.config import ModelConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.rng import StatelessRng
from dasweep.engine.tensors import DeviceRows
from dasweep.engine.types import Features, Logits, PreActivations

# Maps standard normal noise `[1, row, unit]` and the step's index to the pre-activations of
# Gaussian rows, minus those of their mean.
GaussianStem = Callable[[Tensor, Tensor], PreActivations]


class BatchedNetwork(nn.Module, ABC):
    """One network for each seed of `rng`, with parameters stacked as `[trial, ...]`.

    `config` gives the architecture, and `class_count` the number of logits. The names of
    parameters and buffers, here and in subclasses, are the keys of saved models.
    """

    stem_width: int
    feature_width: int
    inference_batch_size: int
    supports_cuda_graph = True

    def __init__(self, config: ModelConfig, class_count: int, rng: StatelessRng) -> None:
        super().__init__()
        self.config = config
        # `predict_logits` subtracts this offset, which centers the logits of one domain.
        self.centre = nn.Buffer(torch.zeros(len(rng.seeds), 1, class_count, device=rng.device))

    @abstractmethod
    def forward_stem(self, rows: DeviceRows) -> PreActivations:
        """Run the stem on `rows[row, feature]`, which all trials share."""

    @abstractmethod
    def sample_dropout(
        self, rng: StatelessRng, name: str, row_count: int, context: DistributedContext
    ) -> Any:
        """Sample dropout from the stream `name` of `rng`, for `row_count` rows of `context`."""

    @abstractmethod
    def forward_head(
        self, pre_activations: PreActivations, dropout: Any = None
    ) -> tuple[Features, Logits]:
        """Run the head on `pre_activations`. `dropout` is a result of `sample_dropout`, or None."""

    @abstractmethod
    def get_logit_bias(self) -> Tensor:
        """Return the parameter `[trial, 1, class]` that is the mean of centered logits."""

    @abstractmethod
    def get_perturbation_projection(self) -> Callable[[Tensor], PreActivations]:
        """Return P: P(v) is the change in pre-activations under the input perturbation for v.

        v has the shape of the pre-activations, and its perturbation has the norm √(v · P(v)).
        """

    @abstractmethod
    def forward_mixture_stem(self, coefficients: Tensor, basis: Tensor) -> PreActivations:
        """Run the stem on the rows `coefficients[trial, row, r] @ basis[trial, r, feature]`."""

    def build_gaussian_stem(self, variance: Tensor, batch_size: int) -> GaussianStem | None:
        """Return the stem for `batch_size` rows of independent features with `variance`.

        The result is None if it is cheaper to sample those rows.
        """
        return None

    def get_pretrained_weights(self) -> list[Tensor]:
        """Return the parameters that start from pretrained values."""
        return []

    def center_logits(self, logits: Logits) -> Logits:
        """Center the `logits` of a global training batch, if `model.centre_logits` is set."""
        if not self.config.centre_logits:
            return logits
        return logits - logits.mean(1, keepdim=True) + self.get_logit_bias()

    def forward_inference(self, rows: FeatureMatrix) -> tuple[Features, Logits]:
        """Run the network so that the output for each of `rows` is independent of the others."""
        return self.forward_head(self.forward_stem(rows))

    @torch.no_grad()
    def predict_logits(self, rows: FeatureMatrix) -> Logits:
        """Return the logits of any number of `rows`, under the stored normalization statistics."""
        size = self.inference_batch_size
        batches = (rows[start : start + size] for start in range(0, rows.shape[0], size))
        parts = [self.forward_inference(batch)[1] for batch in batches]
        return torch.cat([self.centre[:, :0], *parts], 1) - self.centre

    def update_batch_norm(self, rows: FeatureMatrix) -> None:
        """Set the running statistics of any batch-norm layers to those of `rows`."""

    @torch.no_grad()
    def update_logit_center(self, logits: Logits) -> Logits:
        """Center `logits`, a result of `predict_logits`, and store the offset for later calls."""
        offset = logits.mean(1, keepdim=True) - self.get_logit_bias()
        self.centre.add_(offset)
        return logits - offset
