"""The sampling design, the fit and the estimates, on simulated candidates."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, brier_score_loss

from dasweep.engine.kernel_predictor import embed_rows
from dasweep.ensemble import Ensemble
from dasweep.refinement.estimation import EstimationInputs, Predictions, estimate_performance
from dasweep.refinement.fitting import CandidateOutputs, RefinementProblem
from dasweep.refinement.sampling import SamplingDesign, compute_sampling_weights, draw_design

ROW_COUNT = 400
ROWS = np.arange(ROW_COUNT)
POINTS = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
EMBEDDINGS = embed_rows(POINTS, np.eye(2))
LABELS = (POINTS[:, 0] > 0).astype(int)


def convert_logits(logits):
    return softmax(np.column_stack([np.zeros(len(logits)), logits]), 1).astype(np.float32)


def build_problem(logits_by_name, labels, rows, metric="accuracy"):
    """The first candidate is the label-free selection and the baseline."""
    probabilities = {name: convert_logits(logits) for name, logits in logits_by_name.items()}
    outputs = CandidateOutputs(probabilities, EMBEDDINGS)
    first = Ensemble.from_members(list(probabilities)[:1])
    prior = np.full(2, 0.5)
    return RefinementProblem(
        outputs, outputs.take(rows), labels[rows], first, (first,), prior, metric
    )


def fit_and_predict(problem):
    model = problem.fit_model(np.arange(len(problem.labels)))
    probabilities = model.predict_proba(problem.sample)
    return probabilities, model.ensemble.predict_labels(probabilities)


def draw_rows(seed, row_count):
    design = draw_design(ROWS, convert_logits(4 * POINTS[:, 0]), EMBEDDINGS, seed)
    return replace(design, suggested_count=row_count)


def test_ensemble_multiplies_the_smoothed_mean_by_the_correction():
    ensemble = Ensemble({"a": 1, "c": 0}, smoothing=[0.1, 0.1], correction="c")
    combined = ensemble.combine({"a": np.array([[0.9, 0.1]]), "c": np.array([[0.25, 0.75]])})
    np.testing.assert_allclose(combined, [[0.25 / 0.4, 0.15 / 0.4]], rtol=1e-6)


def test_design_orders_every_row_once():
    assert sorted(draw_rows(0, 0).rows) == ROWS.tolist()


def test_design_handles_identical_rows():
    design = draw_design(ROWS, np.eye(2)[np.zeros(ROW_COUNT, int)], np.ones((ROW_COUNT, 3)), 0)
    assert sorted(design.rows) == ROWS.tolist()


def test_weights_undo_the_preference_for_uncertain_rows():
    is_uncertain = abs(POINTS[:, 0]) < 0.4
    unweighted_means, weighted_means, true_means = [], [], []
    for seed in range(40):
        design = draw_rows(seed, 30)
        rows = design.suggested_rows
        unweighted_means.append(is_uncertain[rows].mean())
        weighted_means.append(np.average(is_uncertain[rows], weights=design.compute_weights(rows)))
        true_means.append(np.delete(is_uncertain, rows).mean())
    assert np.mean(unweighted_means) > np.mean(true_means) + 0.25
    assert np.mean(weighted_means) == pytest.approx(np.mean(true_means), abs=0.02)


@pytest.mark.parametrize(
    ("rows", "expected_count", "expected_note"),
    [
        (range(20), 20, "From 20 suggested rows."),
        (range(5), 5, "the 15 left empty"),
        (range(60), 20, "without the 40 that you added"),
        (range(18, 60), 42, "chosen at random"),
    ],
)
def test_only_rows_of_known_probability_are_weighted(rows, expected_count, expected_note):
    design = SamplingDesign(ROWS, np.full(ROW_COUNT, 1 / ROW_COUNT), suggested_count=20)
    weights, note = compute_sampling_weights(design, np.array(rows))
    assert np.count_nonzero(weights) == expected_count
    assert expected_note in note


def test_labels_overrule_a_wrong_label_free_selection():
    candidates = {"wrong": 4 * POINTS[:, 1], "right": 4 * POINTS[:, 0]}
    _, predicted = fit_and_predict(build_problem(candidates, LABELS, ROWS[:30]))
    assert (predicted == LABELS).mean() > 0.9


def test_labels_correct_a_region_that_every_candidate_misclassifies():
    is_in_region = (POINTS[:, 0] < 0) & (POINTS[:, 1] > 0)
    labels = LABELS | is_in_region
    _, predicted = fit_and_predict(build_problem({"a": 3 * POINTS[:, 0]}, labels, ROWS[:60]))
    assert predicted[is_in_region].mean() > 0.7
    assert (predicted == labels).mean() > 0.88


def test_overconfident_probabilities_are_calibrated():
    true_probabilities = convert_logits(POINTS[:, 0])[:, 1]
    labels = (np.random.default_rng(1).random(ROW_COUNT) < true_probabilities).astype(int)
    probabilities, _ = fit_and_predict(build_problem({"a": 20 * POINTS[:, 0]}, labels, ROWS[:60]))
    best_score = brier_score_loss(labels, true_probabilities)
    assert brier_score_loss(labels, convert_logits(20 * POINTS[:, 0])[:, 1]) > best_score + 0.07
    assert brier_score_loss(labels, probabilities[:, 1]) < best_score + 0.03


def test_noisy_labels_leave_the_true_probabilities_nearly_unchanged():
    logits, rng, changed_fractions = 2 * POINTS[:, 0] - 1.5, np.random.default_rng(0), []
    for _ in range(20):
        labels = (rng.random(ROW_COUNT) < convert_logits(logits)[:, 1]).astype(int)
        _, predicted = fit_and_predict(build_problem({"a": logits}, labels, ROWS[:30]))
        changed_fractions.append(np.mean(predicted != (logits > 0)))
    assert np.mean(changed_fractions) < 0.05


def test_accurate_but_underconfident_candidate_stays_accurate():
    _, predicted = fit_and_predict(build_problem({"a": 0.05 * POINTS[:, 0]}, LABELS, ROWS[:20]))
    assert (predicted == LABELS).mean() > 0.9


def test_balanced_accuracy_moves_the_threshold_to_a_rare_class():
    labels, candidates = (POINTS[:, 0] > 2).astype(int), {"a": 3 * POINTS[:, 0] - 9}
    scores = {}
    for metric in ("accuracy", "balanced_accuracy"):
        _, predicted = fit_and_predict(build_problem(candidates, labels, ROWS[:30], metric))
        scores[metric] = balanced_accuracy_score(labels, predicted)
    assert scores["balanced_accuracy"] > 0.9 > scores["accuracy"]


@pytest.mark.parametrize("labels", [[0], [-1], [1, 1, 1], [-1, 0]])
def test_a_few_degenerate_labels_give_an_interval(labels):
    problem = build_problem({"a": POINTS[:, 0]}, np.array(labels), np.arange(len(labels)))
    model = problem.fit_model(np.arange(len(labels)))
    estimate = estimate_performance(problem, model, np.ones(len(labels)), 300)["accuracy"]
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
    assert estimate.high - estimate.low > 0.3


def build_estimation_inputs(predicted, baseline_predicted, confidence):
    """Every label is 1, and the unlabeled rows are predicted like the labeled ones."""
    ones = np.ones(len(predicted))
    baseline_confidence = np.where(predicted == baseline_predicted, confidence, 1 - confidence)
    predictions = Predictions(predicted, confidence * ones, baseline_predicted, baseline_confidence)
    return EstimationInputs(
        ones, ones / len(ones), predictions, confidence * ones, predictions, 10**9
    )


def test_interval_is_wilsons_for_equal_weights_and_constant_confidence():
    predicted = np.arange(30) < 24
    expected = binomtest(24, 30).proportion_ci(0.9, "wilson")
    estimate = build_estimation_inputs(predicted, predicted, 0.7).estimate_accuracy()
    assert estimate == pytest.approx((0.8, expected.low, expected.high))


def test_gain_has_mcnemars_interval_if_the_model_favors_neither():
    predicted, baseline = np.repeat([[1, 0, 1], [0, 1, 1]], [15, 5, 80], axis=1)
    radius = 1.6449 * np.sqrt(15 + 5) / 100
    estimate = build_estimation_inputs(predicted, baseline, 0.5).estimate_gain()
    assert estimate == pytest.approx((0.1, 0.1 - radius, 0.1 + radius), abs=1e-4)


def test_selection_among_useless_candidates_does_not_inflate_the_estimate():
    rng, estimates, fitted_accuracies = np.random.default_rng(0), [], []
    for _ in range(12):
        candidates = {str(index): 3 * rng.normal(size=ROW_COUNT) for index in range(12)}
        problem = build_problem(candidates, rng.integers(2, size=ROW_COUNT), ROWS[:30])
        model = problem.fit_model(ROWS[:30])
        estimates.append(estimate_performance(problem, model, np.ones(30), 370)["accuracy"].value)
        fitted = model.predict_proba(problem.labeled).argmax(1)
        fitted_accuracies.append((fitted == problem.labels).mean())
    assert np.mean(fitted_accuracies) > 0.7
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.07)
