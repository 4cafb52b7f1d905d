"""Statistics of a task's rows that need no training. Scores and the decision use them."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from dasweep.data.prepared import PreparedTask
from dasweep.engine.feature_matrix import FeatureMatrix, Shape, stack_rows
from dasweep.engine.scaling import Scaler, normalize_rows
from dasweep.selection.label_shift import detect_label_shift

MAX_ROW_COUNT = 2500  # of each domain
NEIGHBOR_COUNT = 5
MAX_EUCLIDEAN_DIMENSION = 50  # longer rows are compared by their cosine
EDGE_GRID_SIZE = 14  # points along an image's side
DOMAIN_CLASSIFIER_ROW_COUNT = 1000  # of each domain
SPLIT_HALF_REPEATS = 8
MIN_SOURCE_CORRELATION = 0.3  # below it, the ratio is noise


@dataclass(frozen=True)
class ShiftDiagnostics:
    """What `compute_shift_diagnostics` returns.

    Args:
        rows: The indices, in the target's sample, of the rows of the kNN graph.
        neighbors: `[row, neighbor]`: the indices of the nearest neighbors of each of `rows`.
        domain_auc_upper_bound: The AUC of a domain classifier, plus two standard errors.
        split_half_correlation_ratio: Near 1 if the features that indicate a class are correlated
            in the target as they are in the source, and near 0 for an unrelated target.
        source_prior: The fraction of the source's rows in each class.
        has_label_shift: Whether the target's estimated class prior clearly differs from that.
    """

    rows: np.ndarray
    neighbors: np.ndarray
    domain_auc_upper_bound: float
    split_half_correlation_ratio: float
    source_prior: np.ndarray
    has_label_shift: bool = False


@functools.cache
@np.errstate(all="ignore")  # rows that overflow here make their trials fail, with a reason
def compute_shift_diagnostics(task: PreparedTask) -> ShiftDiagnostics:
    """Return the diagnostics of a fixed sample of the rows of `task`."""
    source, labels, target, rows = task.sample_rows(MAX_ROW_COUNT)
    scaling, color_auc = "auto", 0.0
    if len(shape := task.codec.shape) > 1:
        # Edges ignore a shift in brightness, contrast or tint, and the networks do not.
        colors = (_extract_color_moments(pixels, shape) for pixels in (source, target))
        color_auc = _compute_domain_auc_upper_bound(*colors)
        source, target = (_extract_edges(pixels, shape) for pixels in (source, target))
        scaling = "none"
    neighbors = _find_nearest_neighbors(Scaler.fit_kind(scaling, target)(target))
    scaler = Scaler.fit_kind(scaling, stack_rows([source, target]))
    source, target = scaler(source), scaler(target)

    one_hot = np.eye(len(task.classes), dtype=np.float32)[labels]
    class_directions = source.T @ (one_hot - one_hot.mean(0))  # [feature, class]
    source_correlation = _compute_split_half_correlation(source, class_directions)
    ratio = 1.0
    if source_correlation > MIN_SOURCE_CORRELATION:
        ratio = _compute_split_half_correlation(target, class_directions) / source_correlation
    domain_auc = max(color_auc, _compute_domain_auc_upper_bound(source, target))
    return ShiftDiagnostics(
        rows, rows[neighbors], domain_auc, ratio, task.source_prior, detect_label_shift(task)
    )


def _extract_edges(pixels: FeatureMatrix, shape: Shape) -> np.ndarray:
    """Return pooled vertical and horizontal gradients. Raw pixels would match by their color."""
    images = pixels.reshape(-1, *shape).astype(np.float32)
    stride, edge_maps = math.ceil(shape[0] / EDGE_GRID_SIZE), []
    for axis in (1, 2):
        edges = abs(np.diff(images, axis=axis)).mean(-1)
        edges = ndimage.uniform_filter(edges, (1, stride + 1, stride + 1))
        edge_maps.append(edges[:, ::stride, ::stride].reshape(len(images), -1))
    return normalize_rows(np.hstack(edge_maps), 1)


def _extract_color_moments(pixels: FeatureMatrix, shape: Shape) -> np.ndarray:
    """Return the mean and the standard deviation of each channel of each image."""
    images = pixels.reshape(-1, *shape)
    return np.hstack([images.mean((1, 2)), images.std((1, 2), np.float32)])


def _find_nearest_neighbors(rows: FeatureMatrix) -> np.ndarray:
    """scikit-learn's search can neither center sparse rows nor skip a row's duplicates."""
    gram = rows @ rows.T
    gram = gram.toarray() if isinstance(gram, sparse.sparray) else gram
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdims=True)
    squared_norms = gram.diagonal().clip(1e-12)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * gram
    if rows.shape[1] < MAX_EUCLIDEAN_DIMENSION:
        similarities = -squared_distances
    else:
        similarities = gram / np.sqrt(squared_norms)
    similarities[squared_distances <= 1e-5 * squared_norms.mean()] = -np.inf
    neighbor_count = min(NEIGHBOR_COUNT, len(similarities) - 1)
    return np.argpartition(similarities, -neighbor_count)[:, -neighbor_count:]


def _compute_domain_auc_upper_bound(source: FeatureMatrix, target: FeatureMatrix) -> float:
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import
    from sklearn.metrics import roc_auc_score

    row_count = min(source.shape[0], target.shape[0], DOMAIN_CLASSIFIER_ROW_COUNT)
    train_rows, test_rows = (
        stack_rows([source[start:row_count:2], target[start:row_count:2]]) for start in (0, 1)
    )
    trees = ExtraTreesClassifier(20, min_samples_leaf=3, random_state=0)
    trees.fit(train_rows, np.repeat([0, 1], train_rows.shape[0] // 2))
    test_count = test_rows.shape[0] // 2
    auc = roc_auc_score(np.repeat([0, 1], test_count), trees.predict_proba(test_rows)[:, 1])
    return float(auc) + 2 / math.sqrt(6 * test_count)


def _compute_split_half_correlation(rows: FeatureMatrix, class_directions: np.ndarray) -> float:
    """Return the correlation between the class scores from two random halves of the features."""
    rng, correlations = np.random.default_rng(0), []
    for _ in range(SPLIT_HALF_REPEATS):
        mask = rng.permutation(len(class_directions))[:, None] % 2 == 0
        scores = (rows @ (class_directions * half) for half in (mask, ~mask))
        first, second = (score - score.mean(0) for score in scores)
        norm_product = np.linalg.norm(first) * np.linalg.norm(second)
        correlations.append((first * second).sum() / (norm_product + 1e-20))
    return float(np.mean(correlations))
