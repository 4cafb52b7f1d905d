"""Fits an ensemble to a few target labels, as a pure function of the candidates' probabilities.

The candidates get exponential weights by their results on the labeled rows. One penalized
logistic regression then fits a temperature, a bias for each class, and a kernel term that corrects
the logits near the labeled rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from dasweep.engine.kernel_predictor import compute_kernel
from dasweep.ensemble import Ensemble
from dasweep.identifiers import MetricName
from dasweep.selection.decision_weights import compute_decision_weights

# docs/target-labels.md names the data on which these were chosen.
LEARNING_RATE = 3.0  # of the exponential weights, divided by the square root of the label count
LABEL_FREE_PRIOR = 0.3  # the label-free ensemble's prior weight. The candidates share the rest
MIN_WEIGHT = 0.005  # a candidate below it is left out
SMOOTHING = 0.05  # lets a label overrule a probability near 0
KERNEL_GAMMA = 1.5
MAX_CENTERS = 500  # bounds the time of a fit and the size of the model
# Standard deviations of the Gaussian priors, in logits.
INVERSE_TEMPERATURE_STD = 0.5  # or more, so that it changes a typical margin by MARGIN_STD
MARGIN_STD = 2.5
BIAS_STD = 0.7
KERNEL_STD = 1.4  # for two classes. Its square grows with the logarithm of the class count
MIN_INVERSE_TEMPERATURE = 0.05
CORRECTION_PRIOR_ODDS = 3.0  # that the candidates need more than a temperature

CORRECTION = "correction"  # the kernel term's name in a `RefinedModel`'s ensemble


class CandidateOutputs(NamedTuple):
    """What is known of some target rows without their labels."""

    probabilities: Mapping[str, np.ndarray]  # [row, class], by the candidate's trial name
    embeddings: np.ndarray  # [row, unit]

    def take(self, indices: np.ndarray) -> CandidateOutputs:
        """Return the outputs for the rows at `indices`."""
        probabilities = {name: values[indices] for name, values in self.probabilities.items()}
        return CandidateOutputs(probabilities, self.embeddings[indices])


@dataclass(frozen=True)
class RefinedModel:
    """An `ensemble` whose member `CORRECTION` has the kernel's `centers` and `coefficients`.

    `baseline` is the unadapted model that the same labels favor, if there is any.
    """

    ensemble: Ensemble
    centers: np.ndarray
    coefficients: np.ndarray
    baseline: Ensemble | None

    def predict_proba(self, outputs: CandidateOutputs) -> np.ndarray:
        """Return probabilities `[row, class]` for the rows of `outputs`."""
        kernel = compute_kernel(outputs.embeddings, self.centers, KERNEL_GAMMA)
        correction = softmax(kernel @ self.coefficients, -1)
        return self.ensemble.combine({**outputs.probabilities, CORRECTION: correction})


@dataclass(frozen=True)
class RefinementProblem:
    """The inputs of a refinement.

    Args:
        sample: The outputs for a uniform sample of the unlabeled target rows.
        labeled: The outputs for the labeled rows.
        labels: Their class indices. -1 is a class that the source lacks.
        label_free_ensemble: What is delivered without labels.
        baselines: The models that do not adapt, the best without labels first.
        source_prior: The fraction of the source's rows in each class.
        metric: What the user wants to maximize.
    """

    sample: CandidateOutputs
    labeled: CandidateOutputs
    labels: np.ndarray
    label_free_ensemble: Ensemble
    baselines: tuple[Ensemble, ...]
    source_prior: np.ndarray
    metric: MetricName

    def fit_model(self, indices: np.ndarray) -> RefinedModel:
        """Return the model that is fitted on the labeled rows at `indices`."""
        indices = indices[self.labels[indices] >= 0]
        outputs, labels = self.labeled.take(indices), self.labels[indices]
        mixture = Ensemble(self._compute_candidate_weights(indices))
        sample_probabilities = mixture.combine(self.sample.probabilities)
        predicted_prior = sample_probabilities.mean(0)
        smoothing = SMOOTHING * (predicted_prior + 1 / len(predicted_prior)) / 2
        logits = np.log(mixture.combine(outputs.probabilities) + smoothing)
        centers = outputs.embeddings[:: len(indices) // MAX_CENTERS + 1]
        kernel, basis = (
            compute_kernel(outputs.embeddings, centers, KERNEL_GAMMA),
            _compute_whitening_matrix(centers),
        )
        basis *= KERNEL_STD * np.sqrt(np.log2(logits.shape[1]))
        features = np.column_stack([np.full(len(indices), BIAS_STD), kernel @ basis])
        # Otherwise noise in the other terms would outweigh accurate but underconfident candidates.
        margin = np.ptp(np.log(sample_probabilities + smoothing), axis=1).mean()
        scale_std = max(INVERSE_TEMPERATURE_STD, MARGIN_STD / (margin + 1e-3))
        inverse_temperature, weights = _fit_correction(logits, features, labels, scale_std)
        ensemble = Ensemble(
            weights={**mixture.weights, CORRECTION: 0.0},
            temperature=1 / inverse_temperature,
            class_bias=(BIAS_STD * weights[0]).tolist(),
            smoothing=smoothing.tolist(),
            correction=CORRECTION,
        )
        coefficients = (basis @ weights[1:]).astype(np.float32)
        model = RefinedModel(ensemble, centers, coefficients, self._select_baseline(indices))
        probabilities = model.predict_proba(self.sample)
        decision_weights = compute_decision_weights(probabilities, self.source_prior, self.metric)
        return replace(model, ensemble=replace(ensemble, decision_weights=decision_weights))

    def _select_baseline(self, indices: np.ndarray) -> Ensemble | None:
        """Return the first of `baselines` with the most correct labeled rows at `indices`."""
        if not self.baselines:
            return None
        return self.baselines[self._baseline_correctness[:, indices].sum(1).argmax()]

    @cached_property
    def _baseline_correctness(self) -> np.ndarray:
        predicted = [
            b.predict_labels(b.combine(self.labeled.probabilities)) for b in self.baselines
        ]
        return np.array(predicted) == self.labels

    @cached_property
    def _experts(self) -> list[Ensemble]:
        candidates = (Ensemble.from_members([name]) for name in self.labeled.probabilities)
        return [self.label_free_ensemble, *candidates]

    @cached_property
    def _rewards(self) -> np.ndarray:
        """`[expert, labeled row]`, in [0, 1].

        For accuracy, it is 1 for a correct row. The other metrics get a tuned threshold, so it
        is the quantile of the true class's probability in the sample: the row's part of the AUC.
        """
        rewards = []
        for expert in self._experts:
            probabilities = expert.combine(self.labeled.probabilities)
            if self.metric == "accuracy":
                rewards.append(probabilities.argmax(1) == self.labels)
                continue
            sample = expert.combine(self.sample.probabilities)
            rewards.append(_compute_quantiles(probabilities, sample, self.labels))
        return np.array(rewards, float)

    def _compute_candidate_weights(self, indices: np.ndarray) -> dict[str, float]:
        """Return the weights of the Hedge algorithm after the labeled rows at `indices`."""
        candidate_count = len(self._experts) - 1
        prior = [LABEL_FREE_PRIOR, *[(1 - LABEL_FREE_PRIOR) / candidate_count] * candidate_count]
        learning_rate = LEARNING_RATE / np.sqrt(max(1, len(indices)))
        posterior = softmax(np.log(prior) + learning_rate * self._rewards[:, indices].sum(1))
        weights = dict.fromkeys(self.labeled.probabilities, 0.0)
        for expert, expert_weight in zip(self._experts, posterior, strict=True):
            for name, weight in expert.weights.items():
                weights[name] += float(expert_weight * weight / sum(expert.weights.values()))
        return {name: weight for name, weight in weights.items() if weight >= MIN_WEIGHT}


def _compute_quantiles(
    probabilities: np.ndarray, sample: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the mid-rank quantile in `sample` of each row's probability of its label."""
    quantiles = np.zeros(len(labels))
    for label in np.unique(labels):
        values, reference = probabilities[labels == label, label], np.sort(sample[:, label])
        ranks = reference.searchsorted(values, "left") + reference.searchsorted(values, "right")
        quantiles[labels == label] = ranks / (2 * len(reference))
    return quantiles


def _compute_whitening_matrix(centers: np.ndarray) -> np.ndarray:
    """Return the matrix that turns kernel values into Nystroem features."""
    eigenvalues, eigenvectors = np.linalg.eigh(
        compute_kernel(centers.astype(float), centers, KERNEL_GAMMA)
    )
    is_kept = eigenvalues > 1e-3
    return eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])


def _fit_correction(
    logits: np.ndarray, features: np.ndarray, labels: np.ndarray, scale_std: float
) -> tuple[float, np.ndarray]:
    """Return the `scale` and `weights` of `_fit_logistic_regression`, shrunk by their evidence.

    They are averaged with a fit without `features`, by posterior probability. So labels that are
    merely noisy leave accurate candidates nearly as they are.
    """
    scale, weights, log_evidence = _fit_logistic_regression(logits, features, labels, scale_std)
    null_scale, _, null_log_evidence = _fit_logistic_regression(
        logits, features[:, :0], labels, scale_std
    )
    posterior = float(expit(log_evidence - null_log_evidence + np.log(CORRECTION_PRIOR_ODDS)))
    scale = posterior * scale + (1 - posterior) * null_scale
    return max(scale, MIN_INVERSE_TEMPERATURE), posterior * weights


def _compute_log_determinant(features: np.ndarray, probabilities: np.ndarray) -> float:
    """Return that of the weights' Hessian, from one block for each class: exact for two classes."""
    factor = probabilities.shape[1] / (probabilities.shape[1] - 1)
    identity, total = np.eye(features.shape[1]), 0.0
    for curvatures in (factor * probabilities * (1 - probabilities)).T:
        total += np.linalg.slogdet(identity + (features.T * curvatures) @ features)[1]
    return total / factor


def _fit_logistic_regression(
    logits: np.ndarray, features: np.ndarray, labels: np.ndarray, scale_std: float
) -> tuple[float, np.ndarray, float]:
    """Return the MAP `scale` and `weights` of softmax(scale * `logits` + `features` @ weights).

    The prior is N(1, `scale_std`) for the scale, and N(0, 1) for each weight. The third value is
    the log evidence, by Laplace's approximation over the weights.
    """
    shape = features.shape[1], logits.shape[1]
    one_hot = labels[:, None] == np.arange(shape[1])

    def unpack_parameters(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return float(1 + scale_std * parameters[0]), parameters[1:].reshape(shape)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, weights = unpack_parameters(parameters)
        log_probabilities = log_softmax(scale * logits + features @ weights, 1)
        residuals = np.exp(log_probabilities) - one_hot
        scale_gradient = scale_std * (residuals * logits).sum()
        gradient = np.append(scale_gradient, features.T @ residuals) + parameters
        return parameters @ parameters / 2 - log_probabilities[one_hot].sum(), gradient

    start = np.zeros(1 + shape[0] * shape[1])
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    scale, weights = unpack_parameters(result.x)
    probabilities = softmax(scale * logits + features @ weights, 1)
    return scale, weights, -result.fun - _compute_log_determinant(features, probabilities) / 2
