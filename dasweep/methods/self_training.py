"""Self-training of linear discriminant analysis (LDA), with selective pseudo-labeling.

The schedule is that of Wang and Breckon (2020): each iteration adds a larger fraction of every
class's pseudo-labeled target rows, the most confident first.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from dasweep.engine.config import bounded_field
from dasweep.methods import prior_matching
from dasweep.methods.classical import (
    ABSENT_CLASS_LOGIT,
    ClassicalMethod,
    FittingData,
    LinearPredictor,
)
from dasweep.methods.projection import ScalingKind, fit_projections


class SelfTraining(ClassicalMethod):
    """LDA on principal components, refitted on the source and on its own target predictions."""

    @dataclass(frozen=True)
    class Settings:
        """The arguments of `fit_projections`, then those of the LDA and its iterations."""

        scaling: ScalingKind = "auto"
        per_domain: bool = False
        components: int = bounded_field(128, ge=1, le=4096)
        whitening: float = bounded_field(0.5, ge=0, le=1)
        normalize: bool = False  # the projected rows, to equal norms
        shrinkage: float = bounded_field(0.5, gt=0, le=1)  # of the covariance, to a multiple of I
        source_weight: float = bounded_field(0.3, gt=0)  # in the end; the target's is 1
        prior: prior_matching.PriorMode = "free"

    def __init__(self, data: FittingData) -> None:
        super().__init__(data)
        domains = data.source_rows, data.target_rows
        self._fit_projections = functools.cache(functools.partial(fit_projections, domains))

    def fit(self, settings: Settings, seed: int) -> LinearPredictor:
        data = self.data
        projections = self._fit_projections(
            settings.scaling, settings.per_domain, settings.components, settings.whitening
        )
        if settings.normalize:
            projections = [projection.normalize_output() for projection in projections]
        source_projection, target_projection = projections
        source, target = source_projection.output, target_projection.output
        assumed_prior = prior_matching.get_assumed_prior(data)

        source_moments = _compute_moments(source, data.source_labels, data.class_count, len(source))
        moments = source_moments
        for iteration in range(prior_matching.ITERATION_COUNT + 1):
            weight, bias = _solve_lda(moments, settings.shrinkage)
            logits = target @ weight + bias
            if prior_matching.is_prior_enforced(settings.prior, iteration):
                correction = prior_matching.compute_prior_matching_bias(logits, assumed_prior)
                logits, bias = logits + correction, bias + correction
            fraction = min(1, (iteration + 1) / (prior_matching.ITERATION_COUNT - 1))
            selected = _select_confident_rows(logits, fraction)
            labels = logits[selected].argmax(1)
            target_moments = _compute_moments(target[selected], labels, len(bias), len(target))
            source_weight = settings.source_weight**fraction
            moments = [
                source_weight * source_moment + target_moment
                for source_moment, target_moment in zip(source_moments, target_moments, strict=True)
            ]

        temperature = prior_matching.compute_temperature(logits)
        weight = (target_projection.matrix @ weight / temperature).astype(np.float32)
        return LinearPredictor(target_projection.scaler, weight, bias / np.float32(temperature))


def _compute_moments(
    rows: np.ndarray, labels: np.ndarray, class_count: int, divisor: int
) -> list[np.ndarray]:
    """Return the classes' row counts, their row sums and the scatter matrix, over `divisor`."""
    rows = rows.astype(np.float64)
    indices = labels, np.arange(len(labels))
    one_hot = sparse.csr_array((np.ones(len(labels)), indices), (class_count, len(labels)))
    return [moment / divisor for moment in (one_hot.sum(1), one_hot @ rows, rows.T @ rows)]


def _solve_lda(moments: list[np.ndarray], shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `weight[feature, class]` and `bias[class]` of the LDA with these `moments`."""
    counts, sums, scatter = moments
    means = sums / counts.clip(1e-12)[:, None]
    covariance = (scatter - sums.T @ means) / counts.sum()
    mean_variance = max(np.trace(covariance), 1e-6 * np.trace(scatter), 1e-12) / len(covariance)
    covariance = (1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(len(covariance))
    weight = linalg.solve(covariance, means.T, assume_a="sym")
    log_prior = np.where(counts > 0, np.log(counts.clip(1e-12)), ABSENT_CLASS_LOGIT)
    bias = log_prior - (weight * means.T).sum(0) / 2
    return weight.astype(np.float32), bias.astype(np.float32)


def _select_confident_rows(logits: np.ndarray, fraction: float) -> np.ndarray:
    """Return the indices of the `fraction` of each predicted class with the largest margins."""
    order = np.argsort(-prior_matching.compute_margins(logits), kind="stable")
    labels = logits.argmax(1)[order]
    class_rows = (order[labels == label] for label in np.unique(labels))
    return np.concatenate([rows[: math.ceil(fraction * len(rows))] for rows in class_rows])
