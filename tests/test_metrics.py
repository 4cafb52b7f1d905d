"""Metrics against scikit-learn and hand calculations, and the coverage of their intervals."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from dasweep.evaluation import metrics
from dasweep.evaluation.accumulator import EvaluationAccumulator, GroundTruth


def sample_predictions(random, row_count, class_prior, margin=1.5):
    labels = random.choice(len(class_prior), row_count, p=class_prior)
    logits = random.normal(size=(row_count, len(class_prior)))
    logits[np.arange(row_count), labels] += margin
    return labels, softmax(logits, axis=1)


def compute_metric(name, labels, probabilities):
    classes = range(max(probabilities.shape[1], labels.max() + 1))
    accumulator = EvaluationAccumulator(GroundTruth(classes, labels))
    accumulator.add_chunk(probabilities, probabilities.argmax(1))
    return accumulator.compute_evaluation().values[name]


@pytest.mark.parametrize("class_prior", [(0.9, 0.1), (0.6, 0.3, 0.1)])
def test_metrics_match_scikit_learn(class_prior):
    random = np.random.default_rng(0)
    labels, probabilities = sample_predictions(random, 200, class_prior)
    predicted = probabilities.argmax(1)
    scores = probabilities[:, 1] if len(class_prior) == 2 else probabilities
    expected = [
        sklearn_metrics.accuracy_score(labels, predicted),
        sklearn_metrics.balanced_accuracy_score(labels, predicted),
        sklearn_metrics.f1_score(labels, predicted, average="macro"),
        sklearn_metrics.roc_auc_score(labels, scores, multi_class="ovr"),
    ]
    actual = [compute_metric(name, labels, probabilities) for name in metrics.METRIC_NAMES]
    assert actual == pytest.approx(expected)


def test_a_class_that_the_model_lacks_counts_as_wrong():
    labels, probabilities = np.array([0, 1, 2, 2]), np.eye(2)[[0, 1, 0, 0]]
    assert compute_metric("accuracy", labels, probabilities) == 0.5
    assert compute_metric("balanced_accuracy", labels, probabilities) == 2 / 3
    expected_auc = (2 / 3 + 1 + 0.5) / 3
    assert compute_metric("roc_auc", labels, probabilities) == pytest.approx(expected_auc)


def test_roc_auc_of_a_single_class_is_undefined():
    assert metrics.compute_roc_auc(np.zeros(3, int), np.full((3, 2), 0.5)) is None


def test_recall_of_a_class_without_rows_is_nan():
    recalls = metrics.compute_class_recalls(np.array([[3, 1, 0], [0, 0, 0], [1, 0, 1]]))
    np.testing.assert_equal(recalls, [0.75, np.nan, 0.5])


def test_majority_baseline_matches_a_hand_calculation():
    actual = [
        metrics.compute_majority_baseline(name, np.array([10, 0, 90]))
        for name in metrics.METRIC_NAMES
    ]
    assert actual == pytest.approx([0.9, 0.5, 180 / 190 / 2, 0.5])


@pytest.mark.parametrize("correct_count", [0, 17, 30])
def test_wilson_interval_matches_scipy(correct_count):
    expected = binomtest(correct_count, 30).proportion_ci(0.9, "wilson")
    actual = metrics.compute_wilson_interval(correct_count / 30, 30)
    assert actual == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize("metric", metrics.METRIC_NAMES)
@pytest.mark.parametrize("class_prior", [(0.85, 0.15), (0.5, 0.3, 0.2)])
def test_intervals_cover_the_population_value(metric, class_prior):
    random = np.random.default_rng(0)
    expected = compute_metric(metric, *sample_predictions(random, 50_000, class_prior))
    covered = []
    for _ in range(100):
        labels, probabilities = sample_predictions(random, 60, class_prior)
        value = compute_metric(metric, labels, probabilities)
        low, high = metrics.compute_metric_interval(metric, value, np.bincount(labels))
        covered.append(low <= expected <= high)
        assert high - low < 0.45
    assert np.mean(covered) >= 0.84  # two standard errors of 100 draws below 0.9


@pytest.mark.parametrize("seed", range(5))
def test_roc_auc_with_ties_and_weights_matches_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, scores, weights = random.integers(2, size=60), random.random(60), random.random(60)
    scores = scores.round(1)
    expected = sklearn_metrics.roc_auc_score(labels, scores, sample_weight=weights)
    probabilities = np.column_stack([1 - scores, scores])
    assert metrics.compute_roc_auc(labels, probabilities, weights) == pytest.approx(expected)
