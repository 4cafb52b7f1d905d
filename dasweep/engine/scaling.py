"""Input scaling: fitted on the rows that a method trains on, and saved with its model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import FeatureMatrix, compute_mean_variance, stack_rows
from dasweep.engine.training_data import Batch

STANDARDIZING_KINDS = ("standard", "hellinger", "unit")
MAX_Z_SCORE = 10  # so that one outlying value cannot decide a row's class
ROW_LENGTH = 8.0  # of a tf-idf row: about the norm of a review's log counts
OVERLAP_PSEUDOCOUNT = 3  # rows added to a feature's count in each domain
WALD_EXPONENT = 0.4
MAX_WALD_ROW_COUNT = 2000  # the statistic is scaled down to this sample size
MIN_RELATIVE_SINGULAR_VALUE = 1e-3  # bounds the amplification by whitening
MIN_SPARSE_FEATURE_COUNT = 200
MAX_SPARSE_DENSITY = 0.1


@dataclass(frozen=True)
class Scaler:
    """A fitted transformation of rows.

    Args:
        kind: A value of `model.scaling`, or "unit", "asinh" or "pixels". "unit" standardizes rows
            of norm 1. "asinh" computes asinh(rows * scale) - shift. "pixels" changes nothing.
        shift: Subtracted from each feature, after the nonlinearity of `kind`.
        scale: Multiplies each feature.
        basis: `[feature, component]`. Unless it is empty, rows are projected and then normalized.
    """

    kind: str
    shift: np.ndarray
    scale: np.ndarray
    basis: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    @classmethod
    def fit(cls, settings: ModelConfig, domains: Sequence[FeatureMatrix]) -> Self:
        """Return the scaler that `settings` describe, fitted on the rows of all `domains`."""
        if domains[0].dtype == np.uint8 and settings.name != "mlp":  # the network scales bytes
            return cls("pixels", np.zeros(0, np.float32), np.zeros(0, np.float32))
        scaler = cls.fit_kind(settings.scaling, stack_rows(domains))
        if settings.favour_shared:
            return scaler.multiply_scale(compute_domain_overlap_weights(domains))
        return scaler

    @classmethod
    def fit_kind(cls, kind: str, rows: FeatureMatrix) -> Self:
        """Return the scaler of `kind`, which may be "auto", fitted on `rows`."""
        row_count, feature_count = rows.shape
        shift, scale = np.zeros(feature_count), np.ones(feature_count)
        if kind == "auto":
            kind = "tfidf" if sparse.issparse(rows) else "standard"
        if kind == "tfidf":
            scale = 1 + np.log((1 + row_count) / (1 + (rows != 0).sum(0)))
        if kind in STANDARDIZING_KINDS:
            rows = _apply_nonlinearity(kind, rows)
            mean, variance = compute_mean_variance(rows)
            # A standardized rare 0/1 feature would dominate the others.
            is_continuous = (variance > 0) & ~find_binary_features(rows)
            scale = np.where(is_continuous, variance, 1) ** -0.5
            shift = shift if sparse.issparse(rows) else mean  # centering would fill sparse rows
        return cls(kind, shift.astype(np.float32), scale.astype(np.float32))

    def multiply_scale(self, factors: np.ndarray) -> Self:
        """Return this scaler with each feature's scale multiplied by its entry in `factors`."""
        return replace(self, scale=(self.scale * factors).astype(np.float32))

    def __call__(self, rows: FeatureMatrix) -> FeatureMatrix:
        """Return the scaled `rows`."""
        if self.kind == "pixels":
            return rows
        rows = _apply_nonlinearity(self.kind, rows)
        if self.kind == "asinh":
            rows = _map_values(rows * self.scale, np.arcsinh)
            rows = rows - self.shift if self.shift.any() else rows
        else:
            rows = (rows - self.shift if self.shift.any() else rows) * self.scale
        if self.kind == "tfidf":
            rows = normalize_rows(rows, ROW_LENGTH)
        if self.kind in STANDARDIZING_KINDS:
            rows = _map_values(rows, lambda values: values.clip(-MAX_Z_SCORE, MAX_Z_SCORE))
        if self.basis.size:
            rows = normalize_rows(rows @ self.basis, self.basis.shape[1] ** 0.5)
        return rows if isinstance(rows, np.ndarray) else rows.tocsr()


def fit_scalers(
    settings: ModelConfig, samples: Mapping[str, Batch], domains: Iterable[str]
) -> dict[str, Scaler]:
    """Return the scaler of `settings` for each of `domains`.

    `samples` holds rows of the domains that the method trains on, and only those are fitted on.
    """
    pooled = Scaler.fit(settings, [batch.rows for batch in samples.values()])
    scalers = dict.fromkeys(domains, pooled)
    if settings.per_domain:
        scalers |= {name: Scaler.fit(settings, [batch.rows]) for name, batch in samples.items()}
    if settings.favour_predictive and pooled.kind != "pixels":
        factors = compute_wald_weights(*samples["source"])
        scalers = {name: scaler.multiply_scale(factors) for name, scaler in scalers.items()}
    if not settings.components or settings.name != "mlp":
        return scalers
    scaled = [scalers[name](batch.rows) for name, batch in samples.items()]
    basis = _fit_whitened_basis(scaled, settings.components)
    return {name: replace(scaler, basis=basis) for name, scaler in scalers.items()}


def is_sparse_data(rows: FeatureMatrix) -> bool:
    """Return whether `rows` are wide and mostly zero, like word counts, in any storage."""
    row_count, feature_count = rows.shape
    density = (rows != 0).sum() / (row_count * feature_count)
    return bool(feature_count >= MIN_SPARSE_FEATURE_COUNT and density <= MAX_SPARSE_DENSITY)


def find_binary_features(rows: FeatureMatrix) -> np.ndarray:
    """Return a mask of the features of `rows` whose only values are 0 and 1."""
    return (rows * rows != rows).sum(0) == 0


def normalize_rows(rows: FeatureMatrix, length: float) -> FeatureMatrix:
    """Return `rows`, each scaled to the Euclidean norm `length`."""
    return rows * (length / np.sqrt((rows * rows).sum(1)).clip(1e-12))[:, None]


def compute_domain_overlap_weights(domains: Sequence[FeatureMatrix]) -> np.ndarray:
    """Return weights near 1 for features that are non-zero equally often in all `domains`."""
    min_row_count = min(rows.shape[0] for rows in domains)
    counts = np.stack([(rows != 0).mean(0) * min_row_count for rows in domains])
    counts += OVERLAP_PSEUDOCOUNT
    return np.cbrt(counts.min(0) / counts.mean(0))


def compute_wald_weights(rows: FeatureMatrix, labels: Any) -> np.ndarray:
    """Return weights that grow with the Wald statistic of each feature of `rows` against `labels`.

    Their mean square over the non-zero values is 1, so that rows keep about their norm.
    """
    classes = np.unique(labels)
    counts = np.stack([(rows[labels == code] != 0).sum(0) for code in classes]) + 1e-9
    totals = counts.sum(1, keepdims=True)
    counts += totals / totals.mean()  # a pseudocount, in proportion to each class's size
    log_rates = np.log(counts / totals)
    chi_square = (counts * (log_rates - np.average(log_rates, 0, counts)) ** 2).sum(0)
    wald = chi_square / max(1, len(classes) - 1) * min(1, MAX_WALD_ROW_COUNT / len(labels))
    squares = (1 + wald / 4) ** (2 * WALD_EXPONENT)
    return np.sqrt(squares / np.average(squares, weights=counts.sum(0))).astype(np.float32)


def _fit_whitened_basis(domains: Sequence[FeatureMatrix], component_count: int) -> np.ndarray:
    """Half-whitened PCA with equal weight on each domain. Empty unless it lowers the dimension."""
    rows = stack_rows([rows * rows.shape[0] ** -0.5 for rows in domains])
    if component_count >= min(rows.shape) or not abs(rows).max():
        return np.zeros((0, 0), np.float32)
    start = np.random.default_rng(0).normal(size=min(rows.shape))
    _, singular_values, axes = svds(rows, component_count, v0=start, return_singular_vectors="vh")
    singular_values = singular_values.clip(MIN_RELATIVE_SINGULAR_VALUE * singular_values.max())
    return (axes.T * singular_values**-0.5).astype(np.float32, order="C")


def _apply_nonlinearity(kind: str, rows: FeatureMatrix) -> FeatureMatrix:
    rows = rows.astype(np.float32, copy=False)
    if kind in ("log", "tfidf"):
        return _map_values(rows, lambda values: np.copysign(np.log1p(abs(values)), values))
    if kind == "hellinger":
        fractions = rows * (1 / abs(rows).sum(1).clip(1e-12))[:, None]
        return _map_values(fractions, lambda values: np.copysign(np.sqrt(abs(values)), values))
    return normalize_rows(rows, 1) if kind == "unit" else rows


def _map_values(rows: FeatureMatrix, function: Callable[[np.ndarray], np.ndarray]) -> FeatureMatrix:
    if isinstance(rows, np.ndarray):
        return function(rows)
    rows = rows.tocsr()
    return sparse.csr_array((function(rows.data), rows.indices, rows.indptr), rows.shape)
