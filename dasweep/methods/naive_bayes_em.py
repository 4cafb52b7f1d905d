"""Multinomial naive Bayes, refitted on the target by EM (Nigam et al., 2000)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from dasweep.engine.config import ModelConfig, bounded_field
from dasweep.engine.scaling import Scaler, compute_wald_weights
from dasweep.methods import prior_matching
from dasweep.methods.classical import ABSENT_CLASS_LOGIT, ClassicalMethod, LinearPredictor

MIN_CLASS_PRIOR = 1e-3


class NaiveBayesEm(ClassicalMethod):
    """For counts, such as words. Features that are negative anywhere get no weight.

    Each iteration sets p(feature | class) in proportion to
    `source_weight` * source counts + the target's expected counts + `smoothing`.
    """

    @dataclass(frozen=True)
    class Settings:
        """The input weighting, the EM update's `source_weight` and `smoothing`, and `prior`."""

        weighted: bool = True  # tf-idf that favors shared, predictive features; else log counts
        source_weight: float = bounded_field(0.3, ge=0)
        smoothing: float = bounded_field(0.1, gt=0)
        prior: prior_matching.PriorMode = "initial"

    def fit(self, settings: Settings, seed: int) -> LinearPredictor:
        data, scaler = self.data, self._fit_scaler(settings)
        source, target = (sparse.csr_array(scaler(x)) for x in (data.source_rows, data.target_rows))
        # Features that the target lacks would distort the classes' normalizing constants.
        is_used = ((target > 0).sum(0) > 0) & ((target < 0).sum(0) + (source < 0).sum(0) == 0)
        source, target = source[:, is_used], target[:, is_used]
        source_counts = source.T @ np.eye(data.class_count)[data.source_labels]
        source_counts *= target.sum() / max(source_counts.sum(), 1e-9)

        counts = source_counts
        prior = assumed_prior = prior_matching.get_assumed_prior(data)
        for iteration in range(prior_matching.ITERATION_COUNT + 1):
            # Smoothing in proportion to a class's size leaves rare features neutral.
            class_totals = counts.sum(0) + 1e-9
            counts = counts + settings.smoothing * class_totals / class_totals.mean()
            log_likelihoods = np.log(counts / counts.sum(0))
            logits = target @ log_likelihoods
            if prior_matching.is_prior_enforced(settings.prior, iteration):
                bias = prior_matching.compute_prior_matching_bias(logits, assumed_prior)
            else:
                bias = np.log(prior + MIN_CLASS_PRIOR)
            bias[data.source_prior == 0] = ABSENT_CLASS_LOGIT
            probabilities = softmax(logits + bias, 1)
            counts = settings.source_weight * source_counts + target.T @ probabilities
            prior = probabilities.mean(0)

        temperature = prior_matching.compute_temperature(logits + bias)
        weight = np.zeros((len(is_used), data.class_count), np.float32)
        weight[is_used] = (log_likelihoods - log_likelihoods.mean(1, keepdims=True)) / temperature
        return LinearPredictor(scaler, weight, (bias / temperature).astype(np.float32))

    def _fit_scaler(self, settings: Settings) -> Scaler:
        data = self.data
        if not settings.weighted:
            return Scaler.fit_kind("log", data.source_rows)
        config = ModelConfig("mlp", scaling="tfidf", favour_shared=True)
        scaler = Scaler.fit(config, [data.source_rows, data.target_rows])
        return scaler.multiply_scale(compute_wald_weights(data.source_rows, data.source_labels))
