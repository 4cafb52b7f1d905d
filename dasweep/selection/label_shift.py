"""The target's class prior, estimated without its labels (Saerens et al., 2002).

A logistic regression is calibrated on the source by cross-validation, and EM finds the prior under
which its outputs on the target are most likely. Feature shift can mislead it, so the estimate is a
hypothesis: some trials of a preset enforce it, and the others do not.
"""

import functools
import warnings

import numpy as np
from scipy import optimize, sparse, special

from dasweep.data.prepared import PreparedTask
from dasweep.engine.feature_matrix import FeatureMatrix, stack_rows
from dasweep.engine.scaling import (
    Scaler,
    compute_domain_overlap_weights,
    is_sparse_data,
    normalize_rows,
)
from dasweep.methods import FittingData
from dasweep.methods.naive_bayes_em import NaiveBayesEm

MAX_CLASS_COUNT = 4  # with more, the linear model's errors look like label shift
MAX_ROW_COUNT = 4000  # of each domain
FOLD_COUNT = 4
EM_ITERATION_COUNT = 100
TARGET_INVERSE_TEMPERATURE = 0.7  # a model is overconfident outside its training domain
MIN_LOG_LIKELIHOOD_GAIN = 0.05  # nats per row
PRIOR_ERROR_TOLERANCE = 0.08  # the estimate's mean error on subsampled Amazon targets


@functools.cache
def estimate_target_prior(task: PreparedTask) -> tuple[float, ...] | None:
    """Return the estimate for `task`. None for pixels, many classes or a tiny class."""
    if len(task.codec.shape) > 1 or len(task.classes) > MAX_CLASS_COUNT:
        return None
    source, labels, target, _ = task.sample_rows(MAX_ROW_COUNT)
    if np.bincount(labels, minlength=len(task.classes)).min() < FOLD_COUNT:
        return None
    prior = estimate_prior(source, labels, target)
    if is_sparse_data(source):
        data = FittingData(source, labels, target, len(prior), tuple(prior))
        prior = _limit_shift(data.source_prior, prior, _estimate_naive_bayes_prior(data))
    return tuple(prior.round(3).tolist())


def shrink_target_prior(task: PreparedTask) -> tuple[float, ...] | None:
    """Return the prior that training on `task` assumes, or None without an estimate.

    It is the source's while the estimate is within its expected error of that, and the estimate
    from twice that distance on.
    """
    if (estimate := estimate_target_prior(task)) is None:
        return None
    source_prior = task.source_prior
    error = np.hypot(
        PRIOR_ERROR_TOLERANCE, min(task.source.row_count, task.target.row_count) ** -0.5
    )
    weight = np.clip(_compute_total_variation(estimate - source_prior) / error - 1, 0, 1)
    prior = source_prior + weight * (estimate - source_prior)
    prior = np.maximum(prior, source_prior / 20)  # no class is ruled out
    return tuple((prior / prior.sum()).tolist())


def detect_label_shift(task: PreparedTask) -> bool:
    """Return whether the assumed prior of `task` is further from the source's than its error."""
    change = (shrink_target_prior(task) or task.source_prior) - task.source_prior
    return _compute_total_variation(change) > PRIOR_ERROR_TOLERANCE


def estimate_prior(source: FeatureMatrix, labels: np.ndarray, target: FeatureMatrix) -> np.ndarray:
    """Return the class prior of the rows `target`, given the rows `source` and their `labels`."""
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.model_selection import cross_val_predict

    source_prior = np.bincount(labels) / len(labels)
    model = LogisticRegression(alpha=1 / 30, max_iter=30)
    with warnings.catch_warnings(action="ignore"):  # it need not converge: it is calibrated
        source, target = _scale_domains(source, target)
        source_logits = cross_val_predict(
            model, source, labels, cv=FOLD_COUNT, method="decision_function"
        )
        target_logits = model.fit(source, labels).decision_function(target)
    if len(source_prior) == 2:
        source_logits = np.outer(source_logits, [-0.5, 0.5])
        target_logits = np.outer(target_logits, [-0.5, 0.5])
    factor, *bias = _fit_calibration(source_logits, labels)
    log_ratios = factor * target_logits + bias - np.log(source_prior)
    likelihoods = special.softmax(TARGET_INVERSE_TEMPERATURE * log_ratios, 1)
    prior = source_prior
    for _ in range(EM_ITERATION_COUNT):
        joint = likelihoods * prior
        prior = (joint / joint.sum(1, keepdims=True)).mean(0)

    # An offset of the features moves all logits, as label shift seems to. That explanation may only
    # reduce the shift: with an offset, overlapping classes can resemble a single one.
    _, log_likelihood = _fit_mixture(source_logits, labels, target_logits, has_offset=False)
    offset_prior, offset_log_likelihood = _fit_mixture(
        source_logits, labels, target_logits, has_offset=True
    )
    offset_shift, shift = (
        _compute_total_variation(candidate - source_prior) for candidate in (offset_prior, prior)
    )
    if offset_shift < shift and offset_log_likelihood - log_likelihood > MIN_LOG_LIKELIHOOD_GAIN:
        return _limit_shift(source_prior, prior, offset_prior)
    return prior


def _estimate_naive_bayes_prior(data: FittingData) -> np.ndarray:
    """Start from the prior in `data`. EM leaves one that only new topics in the target suggest."""
    settings = NaiveBayesEm.Settings(weighted=False, prior="initial")
    predictor = NaiveBayesEm(data).fit(settings, seed=0)
    labels = predictor.predict_proba(data.target_rows).argmax(1)
    return np.bincount(labels, minlength=data.class_count) / len(labels)


def _limit_shift(source_prior: np.ndarray, prior: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the point between `source_prior` and `prior` that is nearest the `other` estimate."""
    shift = prior - source_prior
    fraction = (other - source_prior) @ shift / (shift @ shift + 1e-12)
    return source_prior + np.clip(fraction, 0, 1) * shift


def _compute_total_variation(prior_difference: np.ndarray) -> float:
    return float(abs(prior_difference).sum() / 2)


def _fit_mixture(
    source_logits: np.ndarray, labels: np.ndarray, target_logits: np.ndarray, has_offset: bool
) -> tuple[np.ndarray, float]:
    """Return the prior and the mean log-likelihood of a Gaussian mixture for `target_logits`.

    Its means are those of the source's classes, plus a common offset if `has_offset`.
    """
    source, target = (x - x.mean(1, keepdims=True) for x in (source_logits, target_logits))
    prior = np.bincount(labels) / len(labels)
    means = np.stack([source[labels == label].mean(0) for label in range(len(prior))])
    variance = np.square(source - means[labels]).sum(1).mean() / (len(prior) - 1) + 1e-9
    for _ in range(EM_ITERATION_COUNT):
        target_means = means + has_offset * (target.mean(0) - prior @ means)
        squared_distances = np.square(target[:, None] - target_means).sum(-1)
        log_joint = np.log(prior + 1e-12) - squared_distances / (2 * variance)
        prior = special.softmax(log_joint, 1).mean(0)
    return prior, float(special.logsumexp(log_joint, 1).mean())


def _scale_domains(source: FeatureMatrix, target: FeatureMatrix) -> list[FeatureMatrix]:
    domains = [source, target]
    if sparse.issparse(source) or is_sparse_data(source):
        # Words that one domain favors would move the other's logits, like label shift.
        weights = compute_domain_overlap_weights(domains) ** 6
        return [normalize_rows(sparse.csr_array(rows != 0) * weights, 1) for rows in domains]
    scaler = Scaler.fit_kind("standard", stack_rows(domains))
    return [np.nan_to_num(scaler(rows)) / rows.shape[1] ** 0.5 for rows in domains]


def _fit_calibration(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the factor on `logits`, then each class's bias, that maximize the likelihood.

    This is bias-corrected temperature scaling (Alexandari et al., 2020). scikit-learn has no bias.
    """
    one_hot = np.eye(logits.shape[1])[labels]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = special.log_softmax(parameters[0] * logits + parameters[1:], 1)
        residuals = (np.exp(log_probabilities) - one_hot) / len(one_hot)
        gradient = np.append((residuals * logits).sum(), residuals.sum(0))
        return -(log_probabilities * one_hot).sum(1).mean(), gradient

    bounds = [(0, 10), *[(None, None)] * logits.shape[1]]
    start = np.eye(len(bounds))[0]
    return optimize.minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds).x
