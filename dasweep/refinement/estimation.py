"""Estimates of accuracy and gain, from the labels that also fitted the model.

Each labeled row is scored by a model that was fitted without it, and is weighted by the number of
unlabeled rows that it represents. The models' confidence, which is known for all rows, is a
control variate (cross-prediction-powered inference; Zrnic and Candes, 2024).
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from dasweep.evaluation.metrics import Z_CRITICAL, compute_wilson_interval
from dasweep.refinement.fitting import CandidateOutputs, RefinedModel, RefinementProblem

FOLD_COUNT = 10


class Estimate(NamedTuple):
    """A `value`, with the bounds of its 90% confidence interval."""

    value: float
    low: float
    high: float


class Predictions(NamedTuple):
    """For each row, the classes that a model and its best unadapted baseline predict."""

    predicted: np.ndarray
    confidence: np.ndarray  # the model's probability of `predicted`
    baseline_predicted: np.ndarray
    baseline_confidence: np.ndarray  # the model's probability of `baseline_predicted`


def estimate_performance(
    problem: RefinementProblem, model: RefinedModel, weights: np.ndarray, unlabeled_count: int
) -> dict[str, Estimate]:
    """Return the `accuracy` of `model` on the unlabeled rows and, given baselines, its `gain`.

    Args:
        problem: The labeled rows and the candidates' outputs.
        model: The result of `problem.fit_model` on all labeled rows.
        weights: Proportional to the number of unlabeled rows that each labeled row represents.
        unlabeled_count: The number of target rows without a label.
    """
    indices = np.arange(len(weights))
    held_out, mean_confidence = np.zeros((4, len(indices))), np.zeros(len(indices))
    for fold in indices[:FOLD_COUNT]:
        is_held_out = indices % FOLD_COUNT == fold
        fold_model = problem.fit_model(indices[~is_held_out])
        outputs = problem.labeled.take(indices[is_held_out])
        held_out[:, is_held_out] = _predict_rows(fold_model, outputs)
        mean_confidence[is_held_out] = _predict_rows(fold_model, problem.sample).confidence.mean()
    inputs = EstimationInputs(
        labels=problem.labels,
        weights=weights / weights.sum(),
        held_out=Predictions(*held_out),
        mean_confidence=mean_confidence,
        unlabeled=_predict_rows(model, problem.sample),
        unlabeled_count=unlabeled_count,
    )
    estimates = {"accuracy": inputs.estimate_accuracy()}
    return estimates | ({"gain": inputs.estimate_gain()} if problem.baselines else {})


class EstimationInputs(NamedTuple):
    """What the estimates are computed from."""

    labels: np.ndarray  # class indices of the labeled rows
    weights: np.ndarray  # their sampling weights, which sum to 1
    held_out: Predictions  # for each, by the model that was fitted without its fold
    mean_confidence: np.ndarray  # for each, that model's on the unlabeled rows
    unlabeled: Predictions  # by the delivered model, for a uniform sample of the unlabeled rows
    unlabeled_count: int  # of all unlabeled rows, whose outcomes add variance too

    def estimate_accuracy(self) -> Estimate:
        """Return the accuracy, with a Wilson interval at the effective sample size.

        A few dozen rows hold too few errors for an empirical variance. So a row's variance is that
        of a Bernoulli trial at its confidence, after all logits are shifted to match the estimate.
        """
        residuals = (self.held_out.predicted == self.labels) - self.held_out.confidence
        accuracy = float(np.clip(self.weights @ (self.mean_confidence + residuals), 0, 1))
        row_count = np.count_nonzero(self.weights)
        smoothed = (accuracy * row_count + 0.5) / (row_count + 1)
        labeled_logits, unlabeled_logits = (
            logit(predictions.confidence.astype(float).clip(1e-4, 1 - 1e-4))
            for predictions in (self.held_out, self.unlabeled)
        )
        shift = brentq(lambda shift: expit(unlabeled_logits + shift).mean() - smoothed, -50, 50)
        labeled, unlabeled = expit(labeled_logits + shift), expit(unlabeled_logits + shift)
        variance = self._sum_variances(labeled * (1 - labeled), unlabeled * (1 - unlabeled))
        effective_count = smoothed * (1 - smoothed) / variance
        return Estimate(accuracy, *compute_wilson_interval(accuracy, effective_count))

    def estimate_gain(self) -> Estimate:
        """Return the accuracy of the model minus that of the baseline, with a normal interval.

        A row's variance is the model's, or its squared residual if that is larger. The fraction of
        rows on which the two disagree bounds the gain.
        """
        held_out, unlabeled = self.held_out, self.unlabeled
        gains = 1.0 * (held_out.predicted == self.labels)
        gains -= held_out.baseline_predicted == self.labels
        expected_gains, variances = _compute_gain_moments(held_out)
        unlabeled_gains, unlabeled_variances = _compute_gain_moments(unlabeled)
        residuals = gains - expected_gains
        gain = unlabeled_gains.mean() + self.weights @ residuals
        variance = self._sum_variances(np.maximum(variances, residuals**2), unlabeled_variances)
        radius = Z_CRITICAL * float(np.sqrt(variance))
        if not self.weights[held_out.predicted != held_out.baseline_predicted].any():
            radius = np.inf  # no labeled row distinguishes the two models
        bound = np.mean(unlabeled.predicted != unlabeled.baseline_predicted)
        return Estimate(*np.clip([gain, gain - radius, gain + radius], -bound, bound).tolist())

    def _sum_variances(self, labeled: np.ndarray, unlabeled: np.ndarray) -> float:
        return float(self.weights**2 @ labeled + unlabeled.mean() / self.unlabeled_count)


def _compute_gain_moments(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each row's gain, which is 1, 0 or -1, under the model."""
    win, loss = predictions.confidence, predictions.baseline_confidence
    disagrees = predictions.predicted != predictions.baseline_predicted
    return win - loss, disagrees * (win + loss - (win - loss) ** 2)


def _predict_rows(model: RefinedModel, outputs: CandidateOutputs) -> Predictions:
    probabilities = model.predict_proba(outputs)
    predicted = baseline_predicted = model.ensemble.predict_labels(probabilities)
    if baseline := model.baseline:
        baseline_predicted = baseline.predict_labels(baseline.combine(outputs.probabilities))
    rows = np.arange(len(predicted))
    return Predictions(
        predicted,
        probabilities[rows, predicted],
        baseline_predicted,
        probabilities[rows, baseline_predicted],
    )
