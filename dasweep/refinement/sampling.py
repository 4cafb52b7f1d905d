"""Spatially balanced sampling of the rows to label, weighted by the candidates' disagreement."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.stats import qmc

# The fraction of the sampling probability that is uniform. Its inverse bounds the weight
# of a row in the estimates.
UNIFORM_FRACTION = 0.3
MAX_INCLUSION_PROBABILITY = 0.9  # so that every labeled row represents some unlabeled ones
LEAF_SIZE = 8  # rows that are not ordered further
POWER_ITERATIONS = 4


@dataclass(frozen=True)
class SamplingDesign:
    """An order in which to label rows. Every prefix of it is a probability sample.

    Args:
        rows: Indices in the target, in that order.
        probabilities: For each of `rows`, its probability of being drawn first.
        suggested_count: The length of the prefix that has been suggested.
    """

    rows: np.ndarray
    probabilities: np.ndarray
    suggested_count: int = 0

    @property
    def suggested_rows(self) -> np.ndarray:
        """The first `suggested_count` of `rows`."""
        return self.rows[: self.suggested_count]

    def compute_weights(self, labeled_rows: np.ndarray) -> np.ndarray:
        """Return how many unlabeled rows each of `labeled_rows` represents: 0 if not suggested."""
        is_sampled = np.isin(labeled_rows, self.suggested_rows)
        if not is_sampled.any():
            return np.zeros(len(labeled_rows))
        scale = brentq(
            lambda scale: np.minimum(1, scale * self.probabilities).sum() - is_sampled.sum(),
            0,
            2 / self.probabilities.min(),
        )
        inclusion = np.minimum(MAX_INCLUSION_PROBABILITY, scale * self.probabilities)
        weights = dict(zip(self.rows.tolist(), 1 / inclusion - 1, strict=True))
        return np.array([weights.get(row, 0) for row in labeled_rows.tolist()]) * is_sampled


def compute_sampling_weights(
    design: SamplingDesign | None, labeled_rows: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return the weight of each of `labeled_rows` in the estimates, and a note on what they assume.

    Rows that the user added to those of `design` have no known sampling probability, so they get
    no weight. If they mostly replace the suggested rows, all count as a simple random sample.
    """
    row_count = len(labeled_rows)
    weights = design.compute_weights(labeled_rows) if design else np.zeros(row_count)
    sampled_count = np.count_nonzero(weights)
    # A file of user-selected rows includes a few suggested ones by chance.
    if not design or sampled_count < min(row_count, design.suggested_count) / 2:
        note = f"From {row_count:,} labeled rows, assuming that they were chosen at random."
        return np.ones(row_count), note
    note = f"From {sampled_count:,} suggested rows"
    if added_count := row_count - sampled_count:
        note += f", without the {added_count:,} that you added"
    if skipped_count := design.suggested_count - sampled_count:
        note += f", assuming that the {skipped_count:,} left empty are no harder"
    return weights, f"{note}."


def draw_design(
    rows: np.ndarray, probabilities: np.ndarray, embeddings: np.ndarray, seed: int
) -> SamplingDesign:
    """Return a random order of `rows`.

    Similar rows are laid side by side on [0, 1), each as wide as its sampling probability. The
    points of a scrambled Sobol sequence are each uniform, and together evenly spaced.

    Args:
        rows: Indices in the target, of all its rows or of a uniform sample.
        probabilities: `[row, class]`, the mean over the candidates.
        embeddings: `[row, unit]`.
        seed: Of the Sobol sequence.
    """
    disagreement = 1 - probabilities.max(1).astype(float).clip(max=1) + 1e-6
    widths = (
        UNIFORM_FRACTION / len(rows) + (1 - UNIFORM_FRACTION) * disagreement / disagreement.sum()
    )
    layout = _order_by_similarity(np.hstack([probabilities, embeddings]), widths)
    exponent = int(np.ceil(np.log2(2 / widths.min())))  # enough points to hit every row
    points = qmc.Sobol(1, rng=seed).random_base2(exponent)[:, 0]
    hits = layout[np.searchsorted(np.cumsum(widths[layout])[:-1], points)]
    order = hits[np.sort(np.unique(hits, return_index=True)[1])]
    return SamplingDesign(rows[order], widths[order])


def _order_by_similarity(vectors: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the leaf order of a tree that halves `widths` along the first principal axis."""
    if len(vectors) <= LEAF_SIZE:
        return np.arange(len(vectors))
    centered = vectors - vectors.mean(0)
    axis = centered[np.square(centered).sum(1).argmax()]
    for _ in range(POWER_ITERATIONS):
        axis = centered.T @ (centered @ axis)
        axis /= np.linalg.norm(axis) + 1e-12
    order = np.argsort(centered @ axis, kind="stable")
    middle = np.searchsorted(np.cumsum(widths[order]), widths.sum() / 2).clip(1, len(order) - 1)
    halves = np.split(order, [middle])
    return np.concatenate([h[_order_by_similarity(vectors[h], widths[h])] for h in halves])
