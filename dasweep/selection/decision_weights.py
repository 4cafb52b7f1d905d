"""The decision threshold that a metric calls for, chosen without target labels."""

import numpy as np

from dasweep.identifiers import MetricName

EXPONENTS = np.linspace(0, 1, 11)


def compute_decision_weights(
    probabilities: np.ndarray, source_prior: np.ndarray, metric: MetricName
) -> tuple[float, ...] | None:
    """Return the factor on each class's probability before the argmax, or None for no factor.

    Args:
        probabilities: `[row, class]` on the target, which are taken to be calibrated.
        source_prior: The fraction of the source's rows in each class.
        metric: What the predicted classes should maximize.
    """
    if metric not in ("balanced_accuracy", "macro_f1"):
        return None
    prior = np.maximum(probabilities.mean(0), source_prior / 20)
    exponent = 1.0  # the Bayes rule for balanced accuracy
    if metric == "macro_f1":
        exponent = max(EXPONENTS, key=lambda e: _compute_expected_f1(probabilities, prior**-e))
    return tuple((prior**-exponent).tolist())


def _compute_expected_f1(probabilities: np.ndarray, weights: np.ndarray) -> float:
    labels, class_count = (probabilities * weights).argmax(1), len(weights)
    confidences = probabilities[np.arange(len(labels)), labels]
    true_positives = np.bincount(labels, confidences, class_count)
    sizes = np.bincount(labels, minlength=class_count) + probabilities.sum(0)
    return float(np.mean(2 * true_positives / sizes.clip(1e-9)))
