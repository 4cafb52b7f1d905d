"""Consensus labels for the target's sample: a pure function of the trials' stored outputs.

A diverse pool makes different errors, so a weighted vote finds the labels. Networks alone share
their errors, so their consensus also relies on the cluster assumption.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.special import entr, softmax

from dasweep.identifiers import TrialId
from dasweep.selection.config import DEFAULT_CONFIG, SelectionConfig
from dasweep.selection.diagnostics import ShiftDiagnostics
from dasweep.storage.records import Records

MIN_KAPPA_DENOMINATOR = 0.25  # so that one class for nearly all rows cannot score
MAX_ENSEMBLE_CANDIDATES = 48

type Scores = Mapping[TrialId, float]


def compute_confidence_scores(probabilities: np.ndarray) -> dict[str, float]:
    """Return the negative entropy and the mutual information of `probabilities`, in nats."""
    entropy = float(entr(probabilities).sum(-1).mean())
    return {"entropy": -entropy, "information": float(entr(probabilities.mean(0)).sum()) - entropy}


def compute_knn_consistency(labels: np.ndarray, diagnostics: ShiftDiagnostics) -> float:
    """Return Cohen's kappa between the `labels` of rows and of their neighbors in `diagnostics`."""
    prior, row_labels = np.bincount(labels) / len(labels), labels[diagnostics.rows]
    observed = (labels[diagnostics.neighbors] == row_labels[:, None]).mean()
    expected = prior[row_labels].mean()
    return float((observed - expected) / max(1 - prior @ prior, MIN_KAPPA_DENOMINATOR))


def is_collapsed(
    labels: np.ndarray, diagnostics: ShiftDiagnostics, config: SelectionConfig = DEFAULT_CONFIG
) -> bool:
    """Return whether nearly all `labels` are one class that does not dominate the source.

    `diagnostics` has the source's class prior, and `config` the thresholds.
    """
    counts = np.bincount(labels)
    return bool(
        counts.max() >= config.min_collapsed_fraction * len(labels)
        and diagnostics.source_prior[counts.argmax()] < config.min_dominant_prior
    )


def exclude_collapsed_trials(
    records: Records,
    trials: Collection[TrialId],
    diagnostics: ShiftDiagnostics,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> list[TrialId]:
    """Return those of `trials` in `records` that have not collapsed, or all if there is none.

    `diagnostics` and `config` are as for `is_collapsed`.
    """
    uncollapsed_trials = [
        trial
        for trial in trials
        if not is_collapsed(records[trial].predicted_labels[-1], diagnostics, config)
    ]
    return uncollapsed_trials or list(trials)


def rank_trials(scores: Scores, group: str | None = None) -> list[TrialId]:
    """Return all trials of `scores`, or those of `group`, best first. The earlier wins a tie."""
    return sorted((t for t in scores if group in (None, t.group)), key=lambda t: (-scores[t], t))


def rank_by_borda_count(
    records: Records, trials: Collection[TrialId], diagnostics: ShiftDiagnostics
) -> list[TrialId]:
    """Return `trials` by the sum of two ranks: kNN consistency, and agreement with their vote.

    `records` has their outputs, and `diagnostics` the kNN graph.
    """
    vote = _average_probabilities(records, trials).argmax(-1)
    labels = {trial: records[trial].predicted_labels[-1] for trial in trials}
    consistency_scores = {t: compute_knn_consistency(labels[t], diagnostics) for t in trials}
    agreement_scores = {trial: (labels[trial] == vote).mean() for trial in trials}
    borda_scores = dict.fromkeys(trials, 0)
    for scores in (consistency_scores, agreement_scores):
        for rank, trial in enumerate(rank_trials(scores)):
            borda_scores[trial] -= rank
    return rank_trials(borda_scores)


def select_voters(
    records: Records,
    trials: Collection[TrialId],
    diagnostics: ShiftDiagnostics,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> list[TrialId]:
    """Return those of the complete `trials` whose outputs in `records` form the consensus.

    `diagnostics` has the kNN graph, and `config` the limits on the number of voters.
    """
    eligible = exclude_collapsed_trials(records, trials, diagnostics, config)
    ranking = rank_by_borda_count(records, eligible, diagnostics)
    if not _is_diverse(records, trials, config):
        return ranking[: math.ceil(config.reference_fraction * len(ranking))]
    voters, group_sizes = [], Counter[str]()
    for trial in ranking:
        group_sizes[trial.group] += 1
        if group_sizes[trial.group] <= config.max_voters_per_group:
            voters.append(trial)
    return voters


def compute_consensus_labels(
    records: Records,
    diagnostics: ShiftDiagnostics,
    trials: Collection[TrialId],
    config: SelectionConfig = DEFAULT_CONFIG,
) -> np.ndarray:
    """Return a class index for each row, from the outputs in `records` of the complete `trials`.

    `diagnostics` has the kNN graph, and `config` the constants of the vote.
    """
    voters = select_voters(records, trials, diagnostics, config)
    probabilities = _average_probabilities(records, voters)
    if _is_diverse(records, trials, config):
        votes = [records[trial].predicted_labels[-1] for trial in sorted(voters)]
        return run_dawid_skene(votes, probabilities, config).argmax(-1)
    initial = probabilities[diagnostics.rows]
    for _ in range(config.propagation_steps):
        neighbor_mean = probabilities[diagnostics.neighbors].mean(1)
        probabilities[diagnostics.rows] = (initial + neighbor_mean) / 2
    return probabilities.argmax(-1)


def run_dawid_skene(
    votes: Sequence[np.ndarray], posterior: np.ndarray, config: SelectionConfig = DEFAULT_CONFIG
) -> np.ndarray:
    """Return `posterior[row, class]` after EM on the voters' confusion matrices.

    Each of `votes` holds one voter's labels. The model is that of Dawid and Skene (1979).
    `config` gives the number of iterations and the weight of a vote.
    """
    row_count, class_count = posterior.shape
    ones, row_indices = np.ones(row_count, np.float32), np.arange(row_count)
    for _ in range(config.dawid_skene_iterations):
        logits = np.tile(np.log(posterior.mean(0) + 1e-9), (row_count, 1))
        for labels in votes:
            one_hot = sparse.csr_array((ones, (labels, row_indices)), (class_count, row_count))
            confusion = one_hot @ posterior + 1 / class_count  # [predicted class, true class]
            logits += (config.vote_weight * np.log(confusion / confusion.sum(0)))[labels]
        posterior = softmax(logits, 1)
    return posterior


def select_ensemble(
    records: Records,
    ranking: Sequence[TrialId],
    consensus_labels: np.ndarray,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> list[TrialId]:
    """Return up to half of the trials in `ranking`, by greedy selection (Caruana et al., 2004).

    Each step adds the trial whose probabilities in `records` bring the mean closest to the
    `consensus_labels`. That favors trials with different errors over copies of the best.
    `config.max_ensemble_size` limits the number of members.
    """
    candidates = list(ranking[:MAX_ENSEMBLE_CANDIDATES])
    members, total = [], np.zeros((), np.float32)
    for _ in range(min(math.ceil(len(ranking) / 2), config.max_ensemble_size)):
        match_counts = [
            ((total + records[trial].probabilities).argmax(-1) == consensus_labels).sum()
            for trial in candidates
        ]
        members.append(candidates.pop(np.argmax(match_counts)))
        total = total + records[members[-1]].probabilities
    return members


def _is_diverse(records: Records, trials: Collection[TrialId], config: SelectionConfig) -> bool:
    classical_count = sum(records[trial].steps == [0] for trial in trials)
    return classical_count >= config.min_classical_trial_count


def _average_probabilities(records: Records, trials: Collection[TrialId]) -> np.ndarray:
    total = sum(records[trial].probabilities for trial in sorted(trials))
    return np.asarray(total, np.float32) / len(trials)
