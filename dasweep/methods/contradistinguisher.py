"""CUDA: the contradistinguisher for unsupervised domain adaptation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from dasweep.engine import losses
from dasweep.engine.config import bounded_field
from dasweep.engine.pack import Pack, TrainingStep
from dasweep.engine.types import Logits
from dasweep.methods.base import LossTerm, Method
from dasweep.methods.fake_samples import FAKE_SAMPLERS
from dasweep.methods.source_only import compute_source_loss

Prior = Literal["estimated", "source", "uniform", "none"] | dict[str, float]


class Contradistinguisher(Method):
    """Minimizes ss + tu + su + ta + sa, without aligning the domains.

    ss is the source cross-entropy. tu and su are mean_j [log Σₗ p(ŷⱼ|xₗ) − log p(ŷⱼ|xⱼ)] on the
    target and source batch, for pseudo-labels ŷ. ta and sa are the cross-entropy with uniform
    labels on fakes: synthetic rows that resemble the target and the source.

    Settings:
        target_weight, source_weight: The weights of tu and su.
        target_fakes_weight, source_fakes_weight: The weights of ta and sa.
        prior: The class prior of the target's pseudo-labels. `none` takes the argmax.
        prior_rows: The number of recent rows over which the prior is enforced.
        fakes: Whether fakes are `gaussian` or come from a `generator`.
        generator_lr, noise_size, generator_width: The generator's learning rate and sizes.
        kernel_scale: The multiplier of the kernel widths in the generator's MMD loss.

    Balgi and Dukkipati (2019), "CUDA: Contradistinguisher for Unsupervised Domain Adaptation".
    """

    @dataclass(frozen=True)
    class Settings:
        target_weight: float = bounded_field(1.0, ge=0)
        source_weight: float = bounded_field(1.0, ge=0)
        target_fakes_weight: float = bounded_field(1.0, ge=0)
        source_fakes_weight: float = bounded_field(0.0, ge=0)
        prior: Prior = field(default="estimated", metadata={"varies_in_pack": True})
        prior_rows: int = bounded_field(600, ge=1, le=1_000_000)
        fakes: Literal["gaussian", "generator"] = "gaussian"
        generator_lr: float = bounded_field(1e-4, gt=0)
        noise_size: int = bounded_field(100, ge=1, le=4096)
        generator_width: int = bounded_field(128, ge=1, le=1024)
        kernel_scale: float = bounded_field(1.0, gt=0)

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        priors = {
            "source": ["source" for _ in pack.trials],
            "target": [trial.options.prior for trial in pack.trials],
        }
        sampler_class = FAKE_SAMPLERS[pack.trials[0].options.fakes]
        self.labelers = nn.ModuleDict()
        self.fake_samplers: Any = nn.ModuleDict()  # of `FakeSampler`
        for domain in self.domains:
            if pack.is_enabled(f"{domain}_weight"):
                self.labelers[domain] = PseudoLabeler(pack, priors[domain])
            if pack.is_enabled(f"{domain}_fakes_weight"):
                self.fake_samplers[domain] = sampler_class(pack, domain)

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield compute_source_loss(step)
        for domain, labeler in self.labelers.items():
            logits = step.passes[domain].logits
            loss = losses.contradistinguish_loss(logits, labeler(logits, step.index))
            weight = self.pack.get_hyperparameter(f"{domain}_weight")
            yield LossTerm(f"{domain}_contradistinguish", loss, weight)
        for domain, sampler in self.fake_samplers.items():
            # The generator and the classifier train on the same forward pass.
            fake = self.pack.forward_with_dropout(
                sampler.name, sampler.sample_pre_activations(step)
            )
            yield from sampler.train_generator(fake, step.passes[domain])
            loss = losses.uniform_cross_entropy(fake.logits)
            weight = self.pack.get_hyperparameter(f"{sampler.name}_weight")
            yield LossTerm(sampler.name, loss, weight, ramps=False)

    def render_images(self) -> dict[str, np.ndarray]:
        if not self.pack.has_image_input:
            return {}
        return {sampler.name: sampler.render_images() for sampler in self.fake_samplers.values()}


class PseudoLabeler(nn.Module):
    """Labels one domain's batches so that its recent rows follow `priors`, one for each trial."""

    def __init__(self, pack: Pack, priors: Sequence[Prior]) -> None:
        super().__init__()
        resolved_priors, exponents = zip(*(_resolve_prior(p, pack) for p in priors), strict=True)
        self.exponent = pack.to_tensor(exponents)[:, None]
        self.prior = pack.to_tensor(resolved_priors) ** self.exponent
        trial = pack.trials[0]
        batch_count = math.ceil(trial.options.prior_rows / trial.train.batch_size)
        # A ring buffer `[trial, batch, class]` of each batch's summed probabilities.
        self.recent_totals = nn.Buffer(
            torch.zeros_like(self.prior)[:, None].repeat(1, batch_count, 1)
        )

    def forward(self, logits: Logits, step_index: Tensor) -> Tensor:
        """Return pseudo-labels `[trial, row]` for `logits`, the batch of step `step_index`."""
        probabilities = losses.log_softmax(logits.detach()).exp()
        buffer_index = step_index[None] % self.recent_totals.shape[1]
        self.recent_totals.index_copy_(1, buffer_index, probabilities.sum(1, keepdim=True))
        totals = self.recent_totals.sum(1).pow_(self.exponent)
        return losses.compute_pseudo_labels(probabilities, self.prior, totals)


def _resolve_prior(prior: Prior, pack: Pack) -> tuple[Sequence[float] | np.ndarray, float]:
    """Return the class weights of `prior`, and the exponent on the ratio that enforces them."""
    if isinstance(prior, dict):
        return [prior[name] for name in pack.task.source_counts], 1
    if prior == "source":
        return pack.source_prior, 1
    if prior == "estimated":
        # Without an estimate, it is the geometric mean of the source's prior and the outputs' mean.
        estimate = pack.task.target_prior
        return (estimate, 1) if estimate else (pack.source_prior, 0.5)
    return [1] * pack.class_count, 1 if prior == "uniform" else 0
