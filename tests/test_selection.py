"""Scores, the consensus, ensembles and the adaptation decision, against hand calculations."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

from dasweep.identifiers import TaskId, TrialId
from dasweep.selection import consensus
from dasweep.selection.decision import decide_adaptation
from dasweep.selection.decision_weights import compute_decision_weights
from dasweep.selection.diagnostics import ShiftDiagnostics
from dasweep.selection.result import select_models
from dasweep.selection.scorers import ConsensusScorer, Scorer
from dasweep.storage.records import TrialRecord

# Rows 0 to 2 are each other's neighbors, and so are rows 3 to 5.
NEIGHBORS = np.array([[1, 2], [0, 2], [0, 1], [4, 5], [3, 5], [3, 4]])
DIAGNOSTICS = ShiftDiagnostics(np.arange(6), NEIGHBORS, 1, 1, np.array([0.5, 0.5]))
TRUE_LABELS = np.arange(1000) // 3 % 2


def make_id(group, number=0):
    return TrialId(TaskId("a", "b"), 0, group, number)


def make_record(labels, steps=1, error=None):
    probabilities = np.eye(2)[labels]
    return TrialRecord({}, None, error, [steps], 0.0, None, probabilities, np.array([labels]))


def flip_labels(fraction, seed):
    return TRUE_LABELS ^ (np.random.default_rng(seed).random(len(TRUE_LABELS)) < fraction)


class FirstClassScorer(Scorer):
    """Ranks a trial by how rarely it predicts the first class."""

    def score_trials(self, records, reference_trials, diagnostics):
        return {trial: record.predicted_labels.mean() for trial, record in records.items()}


def select_with_scorer(records, scorer=ConsensusScorer):
    return select_models(records, ["baseline"], DIAGNOSTICS, scorer(), "accuracy")


@pytest.mark.parametrize(
    ("labels", "kappa"), [([0, 0, 0, 1, 1, 1], 1), ([0, 0, 1, 0, 1, 1], -1 / 3), ([1] * 6, 0)]
)
def test_knn_consistency_is_cohens_kappa(labels, kappa):
    assert consensus.compute_knn_consistency(np.array(labels), DIAGNOSTICS) == pytest.approx(kappa)


def test_confidence_scores_are_negative_entropy_and_mutual_information():
    scores = consensus.compute_confidence_scores(np.array([[1, 0], [0, 1], [0.5, 0.5], [0.5, 0.5]]))
    assert scores == pytest.approx({"entropy": -log(2) / 2, "information": log(2) / 2})


def test_voters_among_networks_exclude_outliers_and_inconsistent_trials():
    outlier, consistent, inconsistent = [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1]
    labels = [outlier, inconsistent, consistent, consistent, consistent]
    records = {make_id("x", number): make_record(row) for number, row in enumerate(labels)}
    assert [t.number for t in consensus.select_voters(records, records, DIAGNOSTICS)] == [2, 3]


def test_consensus_of_networks_gives_an_uncertain_row_its_neighbors_class():
    record = make_record([0, 0, 1, 1, 1, 1])
    record.probabilities[2] = [0.4, 0.6]
    records = {make_id("x"): record}
    labels = consensus.compute_consensus_labels(records, DIAGNOSTICS, records)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]


def test_consensus_of_a_diverse_pool_beats_the_majority_vote_when_some_voters_are_random():
    votes = [flip_labels(fraction, seed) for seed, fraction in enumerate([0.1] * 4 + [0.5] * 7)]
    records = {make_id(f"x{n}"): make_record(labels, steps=0) for n, labels in enumerate(votes)}
    labels = consensus.compute_consensus_labels(records, DIAGNOSTICS, records)
    assert (np.mean(votes, 0).round() == TRUE_LABELS).mean() < 0.9 < (labels == TRUE_LABELS).mean()


def test_large_group_does_not_outvote_the_other_groups():
    records = {make_id(f"x{n}"): make_record(flip_labels(0.05, n), steps=0) for n in range(8)}
    records |= {make_id("large", n): make_record(1 - flip_labels(0.05, 8 + n)) for n in range(50)}
    labels = consensus.compute_consensus_labels(records, DIAGNOSTICS, records)
    assert (labels == TRUE_LABELS).mean() > 0.9


def test_score_does_not_depend_on_trials_outside_the_reference():
    records = {make_id("x", number): make_record(flip_labels(0.3, number)) for number in range(9)}
    first_records, reference = dict(list(records.items())[:5]), list(records)[:3]
    early, late = (
        ConsensusScorer().score_trials(x, reference, DIAGNOSTICS) for x in (first_records, records)
    )
    assert early.items() < late.items()


def test_ensemble_prefers_a_trial_with_other_errors_to_a_copy_of_the_best():
    best, other = make_record([1, 0, 0, 1, 1, 1]), make_record([0, 0, 0, 1, 0, 0])
    best.probabilities[0], other.probabilities[4:] = [0.4, 0.6], [0.6, 0.4]
    records = {make_id("x", 0): best, make_id("x", 1): best, make_id("y"): other}
    members = consensus.select_ensemble(records, list(records), np.array([0, 0, 0, 1, 1, 1]))
    assert members == [make_id("x", 0), make_id("y")]


@pytest.mark.parametrize("scorer", [ConsensusScorer, FirstClassScorer])
def test_collapsed_trials_are_never_delivered_even_as_the_majority(scorer):
    records = {make_id("x", n): make_record(np.ones(1000, int), steps=0) for n in range(6)}
    records[make_id("baseline")] = make_record(flip_labels(0.2, 0))
    assert select_with_scorer(records, scorer).members == [make_id("baseline")]


def test_one_class_for_all_rows_is_no_collapse_if_it_dominates_the_source():
    diagnostics = replace(DIAGNOSTICS, source_prior=np.array([0.97, 0.03]))
    assert not consensus.is_collapsed(np.zeros(100, int), diagnostics)
    assert consensus.is_collapsed(np.ones(100, int), diagnostics)


def test_fallback_is_the_unadapted_trial_closest_to_the_consensus():
    records = {make_id("x", n): make_record(flip_labels(0.1, n), steps=0) for n in range(5)}
    records[make_id("baseline", 0)] = make_record(flip_labels(0.4, 5))
    records[make_id("baseline", 1)] = make_record(flip_labels(0.2, 6))
    assert select_with_scorer(records).baseline_members == [make_id("baseline", 1)]


def test_failed_trials_alone_deliver_nothing():
    assert (
        select_with_scorer({make_id("x"): make_record(TRUE_LABELS, error="diverged")}).members == []
    )


@pytest.mark.parametrize(
    ("baseline_error", "adapted_error", "outcome", "use_adapted_model"),
    [
        (0.2, 0, "helped", True),
        (0.03, 0, "cannot tell", True),
        (0, 0, "did not help", False),
        (0.05, 0.2, "did not help", False),
    ],
)
def test_decision_follows_the_gain_in_accuracy(
    baseline_error, adapted_error, outcome, use_adapted_model
):
    votes = [flip_labels(0.1, seed) for seed in range(2, 8)]
    labels = flip_labels(baseline_error, 0), flip_labels(adapted_error, 1)
    decision = decide_adaptation(*labels, votes, DIAGNOSTICS)
    assert (decision.outcome, decision.use_adapted_model) == (outcome, use_adapted_model)


def test_a_single_adapting_trial_does_not_confirm_itself():
    decision = decide_adaptation(flip_labels(0.2, 0), TRUE_LABELS, [TRUE_LABELS], DIAGNOSTICS)
    assert (decision.outcome, decision.use_adapted_model) == ("cannot tell", True)


@pytest.mark.parametrize(
    ("changes", "use_adapted_model"),
    [
        ({"domain_auc_upper_bound": 0.55}, False),
        ({"domain_auc_upper_bound": 0.55, "has_label_shift": True}, True),
        ({"split_half_correlation_ratio": 0.1}, False),
    ],
)
def test_decision_keeps_the_baseline_for_an_unshifted_or_unrelated_target(
    changes, use_adapted_model
):
    diagnostics, votes = replace(DIAGNOSTICS, **changes), [flip_labels(0.3, 1)]
    decision = decide_adaptation(flip_labels(0.2, 0), TRUE_LABELS, votes, diagnostics)
    assert decision.use_adapted_model == use_adapted_model


@pytest.mark.parametrize(
    ("metric", "compute_metric"),
    [
        ("balanced_accuracy", balanced_accuracy_score),
        ("macro_f1", lambda *labels: f1_score(*labels, average="macro")),
    ],
)
def test_decision_weights_reach_the_best_threshold_for_a_rare_class(metric, compute_metric):
    rng = np.random.default_rng(0)
    positive = rng.beta(0.2, 6, 20_000)
    labels, probabilities = rng.random(20_000) < positive, np.stack([1 - positive, positive], 1)
    weights = compute_decision_weights(probabilities, probabilities.mean(0), metric)
    best = max(compute_metric(labels, positive > x) for x in np.geomspace(0.005, 0.5, 15))
    assert compute_metric(labels, (probabilities * weights).argmax(1)) > best - 0.01


def test_roc_auc_selects_the_trial_that_ranks_a_rare_class():
    rng, is_rare = np.random.default_rng(0), np.arange(1000) % 50 == 0
    records = {}
    for number, signal in enumerate([0, 0.2, 0.2, 0.2]):
        positive = 0.01 + 0.01 * rng.random(1000) + signal * is_rare
        record = make_record(np.zeros(1000, int), steps=0)
        probabilities = np.stack([1 - positive, positive], 1)
        records[make_id("baseline", number)] = replace(record, probabilities=probabilities)
    diagnostics = replace(DIAGNOSTICS, source_prior=np.array([0.98, 0.02]))
    result = select_models(records, ["baseline"], diagnostics, ConsensusScorer(), "roc_auc")
    assert result.members[0].number > 0
