"""Scaling and PCA of both domains, for a classical method that works on dense components."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from dasweep.engine.feature_matrix import FeatureMatrix, compute_mean_variance, stack_rows
from dasweep.engine.scaling import (
    MIN_RELATIVE_SINGULAR_VALUE,
    Scaler,
    find_binary_features,
    normalize_rows,
)

ScalingKind = Literal["auto", "log", "tfidf", "standard", "hellinger", "unit", "asinh"]

POWER_ITERATION_COUNT = 3


class Projection(NamedTuple):
    """The map `scaler(rows) @ matrix` of one domain, and its `output` for that domain's rows."""

    scaler: Scaler
    matrix: np.ndarray
    output: np.ndarray

    def normalize_output(self) -> "Projection":
        """Return this projection, followed by a scaling of every row to the same norm."""
        component_count = self.matrix.shape[1]
        return Projection(
            replace(self.scaler, basis=self.matrix),
            np.eye(component_count, dtype=np.float32),
            normalize_rows(self.output, component_count**0.5),
        )


def fit_projections(
    domains: tuple[FeatureMatrix, FeatureMatrix],
    scaling: ScalingKind,
    per_domain: bool,
    component_count: int,
    whitening: float,
) -> list[Projection]:
    """Return a projection onto shared principal components for each of `domains`.

    Args:
        domains: The source's rows and the target's. They have equal weight.
        scaling: The scaler's kind.
        per_domain: Whether each domain is scaled by its own statistics.
        component_count: The maximum number of components.
        whitening: Each component is divided by its singular value to this power.
    """
    from sklearn.utils.extmath import randomized_svd  # slow to import

    pooled_rows = stack_rows(domains)
    if per_domain:
        scalings = _fit_scalings(scaling, domains, pooled_rows)
    else:
        scalings = _fit_scalings(scaling, [pooled_rows], pooled_rows) * len(domains)
    scaled_domains = [scaler(rows) for rows, (scaler, _) in zip(domains, scalings, strict=True)]
    weighted_rows = [
        rows * (factors * np.float32(rows.shape[0] ** -0.5))
        for rows, (_, factors) in zip(scaled_domains, scalings, strict=True)
    ]
    rows = stack_rows(weighted_rows)
    _, singular_values, axes = randomized_svd(
        rows.tocsr() if sparse.issparse(rows) else rows,
        min(component_count, *rows.shape),
        n_iter=POWER_ITERATION_COUNT,
        random_state=0,
    )
    is_kept = singular_values >= MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
    basis = axes[is_kept].T * singular_values[is_kept].clip(1e-6) ** -whitening
    projections = []
    for rows, (scaler, factors) in zip(scaled_domains, scalings, strict=True):
        matrix = factors[:, None] * basis
        projections.append(Projection(scaler, matrix, rows @ matrix))
    return projections


def _fit_scalings(
    kind: ScalingKind, samples: Sequence[FeatureMatrix], pooled_rows: FeatureMatrix
) -> list[tuple[Scaler, np.ndarray]]:
    """Return, for each of `samples`, a fitted scaler and a factor for each feature it outputs."""
    ones = np.ones(pooled_rows.shape[1], np.float32)
    if kind != "asinh":
        return [(Scaler.fit_kind(kind, rows), ones) for rows in samples]
    if sparse.issparse(pooled_rows):  # the medians are 0, and centering would fill the rows
        return [(Scaler("asinh", 0 * ones, ones), ones)] * len(samples)
    # Linear below the median magnitude and logarithmic above it, in any unit of measurement.
    magnitudes = abs(pooled_rows).astype(np.float32)
    medians = np.median(magnitudes, axis=0)
    medians = np.where(medians > 0, medians, magnitudes.mean(0))
    is_binary = find_binary_features(pooled_rows)
    scaler = Scaler("asinh", 0 * ones, 1 / np.where(is_binary | (medians == 0), ones, medians))
    scalings = []
    for rows in samples:
        mean, variance = compute_mean_variance(scaler(rows))
        factors = np.where(is_binary | (variance < 1e-12), ones, variance) ** -0.5
        scalings.append((replace(scaler, shift=mean), factors))
    return scalings
