"""The contract of the classical methods, and the behavior specific to each."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dasweep.methods import CLASSICAL_METHODS, FittingData
from tests.synthetic import make_word_counts

SCALINGS = ("log", "tfidf", "standard", "hellinger", "unit", "asinh")
VARIANTS = [(name, {}) for name in CLASSICAL_METHODS] + [
    ("self_training", {"scaling": scaling, "per_domain": True, "normalize": index % 2 == 0})
    for index, scaling in enumerate(SCALINGS)
]


def fit_method(name, data, **settings):
    method = CLASSICAL_METHODS[name]
    return method(data).fit(method.Settings(**settings), seed=0)


def compute_accuracy(predictor, rows, labels):
    return (predictor.predict_proba(rows).argmax(1) == labels).mean()


def make_clusters(seed, prior=(0.5, 0.5), offset=0.0):
    """Two Gaussian classes, 5 standard deviations apart along the first feature."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(2, 600, p=prior)
    rows = rng.normal(size=(600, 4)).astype(np.float32)
    rows[:, 0] += 5 * labels + offset
    return rows, labels


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_restored_predictor_classifies_unseen_target_rows(name, settings, is_dense):
    (source, labels), (target, expected) = make_word_counts(0, 400), make_word_counts(1, 600)
    if is_dense:
        source, target = source.toarray(), target.toarray()
    predictor = fit_method(name, FittingData(source, labels, target[:300], 3), **settings)
    restored = type(predictor).restore(*predictor.export())
    np.testing.assert_array_equal(restored.predict_proba(target), predictor.predict_proba(target))
    assert compute_accuracy(restored, target[300:], expected[300:]) > 0.75


@pytest.mark.parametrize("name", CLASSICAL_METHODS)
def test_class_missing_from_the_sample_is_not_predicted(name):
    rows, labels = make_word_counts(0, 300)
    predictor = fit_method(
        name, FittingData(rows[labels != 1], labels[labels != 1], rows[labels != 1], 3)
    )
    assert set(predictor.predict_proba(rows).argmax(1)) == {0, 2}


@pytest.mark.parametrize("name", CLASSICAL_METHODS)
@pytest.mark.parametrize("value", [0, 1, -1])
def test_tiny_constant_domains_give_finite_probabilities(name, value):
    rows = np.full((2, 1), value, np.float32)
    probabilities = fit_method(name, FittingData(rows, np.arange(2), rows, 2)).predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)


def test_logistic_regression_matches_scikit_learn():
    rows, labels = make_clusters(0)
    predictor = fit_method(
        "logistic_regression", FittingData(rows, labels, rows, 2), scaling="none"
    )
    expected = linear_model.LogisticRegression().fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(predictor.predict_proba(rows), expected, atol=1e-4)


def test_self_training_with_a_dominant_source_matches_lda():
    (source, labels), (target, _) = make_clusters(0, (0.8, 0.2)), make_clusters(1, offset=-2)
    data = FittingData(source, labels, target, 2)
    predictor = fit_method("self_training", data, source_weight=1e9, shrinkage=1e-6)
    expected = LinearDiscriminantAnalysis().fit(source, labels).predict(target)
    assert compute_accuracy(predictor, target, expected) > 0.995


def test_self_training_moves_the_boundary_between_shifted_clusters():
    target, expected = make_clusters(1, offset=2)
    data = FittingData(*make_clusters(0), target, 2)
    assert compute_accuracy(fit_method("logistic_regression", data), target, expected) < 0.9
    predictor = fit_method("self_training", data, source_weight=0.05, shrinkage=0.05)
    assert compute_accuracy(predictor, target, expected) > 0.97


@pytest.mark.parametrize(("prior", "expected"), [("free", 0.9), ("fixed", 0.5)])
def test_self_training_estimates_or_enforces_the_class_prior(prior, expected):
    target, _ = make_clusters(1, (0.1, 0.9))
    predictor = fit_method("self_training", FittingData(*make_clusters(0), target, 2), prior=prior)
    assert predictor.predict_proba(target)[:, 1].mean() == pytest.approx(expected, abs=0.06)


def test_naive_bayes_em_learns_words_that_only_the_target_has():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    rates = np.full((2, 600, 40), 0.02)
    for label in (0, 1):
        rates[:, labels == label, 5 * label : 5 * label + 5] = 0.15
        rates[1, labels == label, 20 + 10 * label : 30 + 10 * label] = 0.5
    source, target = (sparse.csr_array(x.astype(np.float32)) for x in rng.poisson(rates))
    source = sparse.csr_array(source * (np.arange(40) < 20))
    data = FittingData(source, labels, target, 2)
    assert compute_accuracy(fit_method("logistic_regression", data), target, labels) < 0.8
    assert compute_accuracy(fit_method("naive_bayes_em", data), target, labels) > 0.95
