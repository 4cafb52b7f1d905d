"""Classification metrics and their confidence intervals, as pure functions of arrays.

`labels` holds each row's class index. An index past the last column of `probabilities` is a class
that the model cannot predict. A confusion matrix is `[true class, predicted class]`.
"""

import warnings
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

Z_CRITICAL = NormalDist().inv_cdf(0.95)  # of a two-sided 90% interval

Interval = tuple[float, float]


def compute_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """Count the rows by `labels` and `predicted` class index.

    The result has the shape `[class_count, class_count]`.
    """
    from sklearn.metrics import confusion_matrix  # slow to import, and `board` has no use for it

    if not len(labels):
        return np.zeros((class_count, class_count), np.int64)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about few rows a class
        return confusion_matrix(labels, predicted, labels=np.arange(class_count))


def compute_accuracy(confusion: np.ndarray) -> float:
    """Return the fraction of the rows in `confusion` that are predicted correctly."""
    return float(confusion.trace() / confusion.sum())


def compute_class_recalls(confusion: np.ndarray) -> np.ndarray:
    """Return the recall of each class in `confusion`, or NaN for a class without rows."""
    with np.errstate(invalid="ignore"):
        return confusion.diagonal() / confusion.sum(1)


def compute_balanced_accuracy(confusion: np.ndarray) -> float:
    """Return the mean recall of the classes that have rows in `confusion`."""
    return float(np.nanmean(compute_class_recalls(confusion)))


def compute_macro_f1(confusion: np.ndarray) -> float:
    """Return the mean F1 score of the classes that are true or predicted in `confusion`."""
    with np.errstate(invalid="ignore"):
        return float(np.nanmean(2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1))))


def compute_roc_auc(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> float | None:
    """Return the mean one-vs-rest ROC AUC of `probabilities` over the classes in `labels`.

    `weights` are per row. The result is None if `labels` has fewer than two classes.
    """
    classes, column_count = np.unique(labels), probabilities.shape[1]
    if len(classes) < 2 or not np.isfinite(probabilities).all():
        return None
    if column_count == 2 and classes[-1] == 1:  # both classes have the same curve
        classes = classes[1:]
    weights = np.ones(len(labels)) if weights is None else weights
    areas = [
        _compute_binary_auc(labels == index, probabilities[:, index], weights)
        if index < column_count
        else 0.5
        for index in classes
    ]
    return float(np.mean(areas))


def _compute_binary_auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The Mann-Whitney statistic. `roc_auc_score` takes 5 ms for each class of each trial."""
    negative_scores = scores[~is_positive]
    order = np.argsort(negative_scores)
    cumulative_weights = np.append(0, weights[~is_positive][order].cumsum())
    below, below_or_tied = (
        cumulative_weights[negative_scores[order].searchsorted(scores[is_positive], side)]
        for side in ("left", "right")
    )
    mean_weight_below = np.average((below + below_or_tied) / 2, weights=weights[is_positive])
    return min(1.0, mean_weight_below / cumulative_weights[-1])


CONFUSION_METRICS: dict[str, Callable[[np.ndarray], float]] = {
    "accuracy": compute_accuracy,
    "balanced_accuracy": compute_balanced_accuracy,
    "macro_f1": compute_macro_f1,
}
METRIC_NAMES = (*CONFUSION_METRICS, "roc_auc")


def compute_majority_baseline(metric: str, class_counts: np.ndarray) -> float | None:
    """Return `metric` for predicting the largest of `class_counts` on every row."""
    if metric == "roc_auc":
        return 0.5 if np.count_nonzero(class_counts) > 1 else None
    confusion = np.zeros((len(class_counts), len(class_counts)))
    confusion[:, np.argmax(class_counts)] = class_counts
    return CONFUSION_METRICS[metric](confusion)


def compute_wilson_interval(proportion: float, row_count: float) -> Interval:
    """Return the Wilson score interval of a `proportion` of `row_count`.

    `row_count` may be an effective sample size, which `scipy.stats.binomtest` would refuse.
    """
    z_squared = Z_CRITICAL**2 / row_count
    center = (proportion + z_squared / 2) / (1 + z_squared)
    radius = (z_squared * (proportion * (1 - proportion) + z_squared / 4)) ** 0.5 / (1 + z_squared)
    return max(0.0, center - radius), min(1.0, center + radius)


def compute_metric_interval(metric: str, value: float, class_counts: np.ndarray) -> Interval:
    """Return a confidence interval for the `value` of `metric` on rows with `class_counts`.

    It is the Wilson interval at the metric's effective sample size: the row count for accuracy,
    and Kish's for a mean over classes, which the rarest class dominates.
    """
    counts = np.asarray(class_counts, float)
    counts = counts[counts > 0]
    if metric == "accuracy":
        return compute_wilson_interval(value, counts.sum())
    if metric != "roc_auc":
        return compute_wilson_interval(value, len(counts) ** 2 / (1 / counts).sum())
    # Hanley and McNeil's variance, with the mean of the two class sizes in place of each.
    pair_correlation = (1 - value) / (2 - value) + value / (1 + value)
    pair_counts = counts * (counts.sum() - counts)
    sample_sizes = pair_counts / (1 + (counts.sum() / 2 - 1) * pair_correlation)
    independent_count = len(counts) - 1  # two classes have one curve
    return compute_wilson_interval(value, independent_count / np.mean(1 / sample_sizes))
