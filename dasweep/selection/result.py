"""Selection for one task and seed: scores, best trials, ensembles and the adaptation decision."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasweep.ensemble import Ensemble
from dasweep.identifiers import MetricName, TrialId
from dasweep.selection import consensus
from dasweep.selection.config import DEFAULT_CONFIG, SelectionConfig
from dasweep.selection.decision import CANNOT_TELL, AdaptationDecision, decide_adaptation
from dasweep.selection.decision_weights import compute_decision_weights
from dasweep.selection.diagnostics import ShiftDiagnostics
from dasweep.selection.scorers import ConsensusScorer, Scorer
from dasweep.storage.records import Records, TrialRecord


@dataclass(frozen=True)
class Refinement:
    """What the user's target labels changed in a selection, and the estimates that they give."""

    labeled_rows: tuple[int, ...]  # sorted indices in the target's training split
    label_free_ensemble: Ensemble
    estimates: Mapping[str, float]  # by summary column, such as `estimated_accuracy_low`
    estimate_note: str  # one sentence: the rows that the estimates are based on, and any assumption


@dataclass(frozen=True)
class SelectionResult:
    """What `select_models` returns."""

    records: Records  # of all finished trials, failed ones too
    scores: Mapping[TrialId, float]  # of the complete trials
    best_trials: Mapping[str, TrialId]  # by group
    baseline_ensemble: Ensemble  # of the trials that do not adapt
    adapted_ensemble: Ensemble
    decision: AdaptationDecision
    delivered_ensemble: Ensemble
    refinement: Refinement | None = None  # None without target labels

    @property
    def members(self) -> list[TrialId]:
        """The trials of the delivered model."""
        return self.get_trials(self.delivered_ensemble)

    @property
    def baseline_members(self) -> list[TrialId]:
        """The trials of the unadapted ensemble."""
        return self.get_trials(self.baseline_ensemble)

    @property
    def adapted_members(self) -> list[TrialId]:
        """The trials of the adapted ensemble."""
        return self.get_trials(self.adapted_ensemble)

    def get_trials(self, ensemble: Ensemble) -> list[TrialId]:
        """Return the members of `ensemble`. One fitted on target labels has weights, no record."""
        return [TrialId.parse(next(iter(self.records)).task, name) for name in ensemble.weights]


def select_models(
    records: Records,
    baseline_groups: Collection[str],
    diagnostics: ShiftDiagnostics,
    scorer: Scorer,
    metric: MetricName,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> SelectionResult:
    """Rank the trials, and choose the ensemble to deliver. It uses no target label.

    Args:
        records: The finished trials of one task and seed.
        baseline_groups: The names of the groups whose methods do not adapt.
        diagnostics: The task's shift statistics.
        scorer: Gives each trial's score.
        metric: What the user wants to maximize.
        config: The thresholds.
    """
    complete = {trial: record for trial, record in records.items() if not record.error}
    if not complete:
        decision = AdaptationDecision(CANNOT_TELL, "No trial is complete.", False)
        return SelectionResult(records, {}, {}, Ensemble({}), Ensemble({}), decision, Ensemble({}))
    scores = scorer.score_trials(complete, complete, diagnostics)
    ranking = consensus.rank_trials(scores)
    complete = _apply_metric_threshold(complete, diagnostics, metric)
    consensus_labels = consensus.compute_consensus_labels(complete, diagnostics, complete, config)

    def select_members(candidates: Sequence[TrialId]) -> list[TrialId]:
        candidates = consensus.exclude_collapsed_trials(complete, candidates, diagnostics, config)
        if not isinstance(scorer, ConsensusScorer):  # the user's scorer decides alone
            return candidates[:1]
        return consensus.select_ensemble(complete, candidates, consensus_labels, config)

    baseline_trials = [trial for trial in ranking if trial.group in baseline_groups]
    baseline_members = select_members(baseline_trials)
    adapted_members = select_members(ranking) if len(ranking) > len(baseline_trials) else []
    if not baseline_members:
        decision = AdaptationDecision(CANNOT_TELL, "There is no unadapted trial to compare.", True)
    elif not adapted_members:
        decision = AdaptationDecision(CANNOT_TELL, "There is no adapting trial to compare.", False)
    else:
        voters = consensus.select_voters(complete, complete, diagnostics, config)
        decision = decide_adaptation(
            _sum_probabilities(complete, baseline_members).argmax(-1),
            _sum_probabilities(complete, adapted_members).argmax(-1),
            [complete[t].predicted_labels[-1] for t in voters if t.group not in baseline_groups],
            diagnostics,
            config,
        )

    def build_ensemble(members: Sequence[TrialId]) -> Ensemble:
        if not members:
            return Ensemble({})
        probabilities = _sum_probabilities(records, members) / len(members)
        weights = compute_decision_weights(probabilities, diagnostics.source_prior, metric)
        return replace(Ensemble.from_members(members), decision_weights=weights)

    best_trials = {}
    for group in dict.fromkeys(trial.group for trial in ranking):
        trials = consensus.rank_trials(scores, group)
        best_trials[group] = consensus.exclude_collapsed_trials(complete, trials, diagnostics)[0]
    baseline, adapted = build_ensemble(baseline_members), build_ensemble(adapted_members)
    delivered = adapted if decision.use_adapted_model else baseline
    return SelectionResult(records, scores, best_trials, baseline, adapted, decision, delivered)


def _apply_metric_threshold(
    records: Records, diagnostics: ShiftDiagnostics, metric: MetricName
) -> dict[TrialId, TrialRecord]:
    """Return `records` with the probabilities and labels of the threshold that `metric` needs."""
    # ROC AUC has no threshold. The balanced one says most about the ranking of a rare class.
    threshold_metric = "balanced_accuracy" if metric == "roc_auc" else metric
    adjusted = dict(records)
    for trial, record in records.items():
        prior = diagnostics.source_prior
        weights = compute_decision_weights(record.probabilities, prior, threshold_metric)
        if weights and not consensus.is_collapsed(record.predicted_labels[-1], diagnostics):
            probabilities = record.probabilities * np.array(weights, np.float32)
            probabilities /= probabilities.sum(1, keepdims=True)
            labels = probabilities.argmax(1)[None]
            adjusted[trial] = replace(record, probabilities=probabilities, predicted_labels=labels)
    return adjusted


def _sum_probabilities(records: Records, trials: Sequence[TrialId]) -> np.ndarray:
    return np.asarray(sum(records[trial].probabilities for trial in trials))
