"""Metrics of a task's trials and ensembles. Only this package reads a target's test labels."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dasweep.data.labels import MAX_CLASSES
from dasweep.data.split import LabeledSplit
from dasweep.ensemble import Ensemble
from dasweep.evaluation.accumulator import EvaluationAccumulator, GroundTruth
from dasweep.evaluation.duplicates import hash_rows
from dasweep.evaluation.metrics import compute_class_recalls
from dasweep.evaluation.result import Evaluation
from dasweep.execution.inference_job import InferenceClient
from dasweep.identifiers import TrialId
from dasweep.preprocessing.fitting import TaskData
from dasweep.selection.result import SelectionResult
from dasweep.storage.io import read_json, write_atomically
from dasweep.storage.run_directory import RunDirectory

# All trials are evaluated in one pass, so each keeps at most 1 MB of probabilities for ROC AUC.
MAX_TRIAL_AUC_VALUES = 250_000

# By metric name, and `class_recalls` by class name. Format 1 stored only `accuracy`.
type TrialMetrics = dict[str, Any]


@dataclass(frozen=True)
class SelectionEvaluation:
    """One seed's results on the labeled target rows. Without any, it has only `truth`."""

    truth: GroundTruth
    trials: Mapping[TrialId, TrialMetrics] = field(default_factory=dict)
    delivered: Evaluation | None = None
    adapted: Evaluation | None = None
    unadapted: Evaluation | None = None
    label_free: Evaluation | None = None  # only if `delivered` used target labels
    duplicate_count: int = 0  # of the evaluated rows
    deduplicated: Evaluation | None = (
        None  # `delivered` without those rows, if some are and not all
    )


@dataclass(frozen=True)
class TargetEvaluator:
    """Evaluates the trials of `run`, which predict `classes`, on the target of `data`.

    `excluded_rows` are the indices of the target's training rows whose labels the user provided.
    They count in no metric.
    """

    run: RunDirectory
    classes: Sequence[Any]
    data: TaskData
    inference: InferenceClient
    excluded_rows: Sequence[int] = ()

    @property
    def split(self) -> LabeledSplit:
        """The target's test split, or without one its training split."""
        return self.data.target.evaluation_split

    @cached_property
    def truth(self) -> GroundTruth:
        """The labels to evaluate on. If none names a source class, all are placeholders."""
        encoded = self.split.encode_labels(self.classes)
        truth = GroundTruth.from_labels(encoded, self.classes)
        labels, unknown_count = truth.labels.copy(), len(truth.classes) - len(self.classes)
        if unknown_count == len(encoded.classes) or unknown_count > MAX_CLASSES:
            labels[:] = -1
        if self._is_training_split:
            labels[list(self.excluded_rows)] = -1
        return replace(truth, labels=labels)

    def evaluate_selection(self, selection: SelectionResult) -> SelectionEvaluation:
        """Evaluate every complete trial of `selection`, and its ensembles."""
        if not (self.truth.row_count and selection.scores):
            return SelectionEvaluation(self.truth)
        requests = {
            "delivered": (selection.delivered_ensemble, self.truth),
            "adapted": (selection.adapted_ensemble, self.truth),
            "unadapted": (selection.baseline_ensemble, self.truth),
        }
        if selection.refinement:
            requests["label_free"] = selection.refinement.label_free_ensemble, self.truth
        new_rows = replace(self.truth, labels=np.where(self._is_duplicate, -1, self.truth.labels))
        if 0 < new_rows.row_count < self.truth.row_count:
            requests["deduplicated"] = selection.delivered_ensemble, new_rows
        self._evaluate_records(selection)
        trials, evaluations = self._evaluate(list(selection.scores), requests)
        duplicate_count = self.truth.row_count - new_rows.row_count
        return SelectionEvaluation(
            self.truth, trials, duplicate_count=duplicate_count, **evaluations
        )

    def evaluate_trial(self, trial: TrialId) -> TrialMetrics:
        """Return the metrics of `trial`, which are none without labeled rows."""
        return self._evaluate([trial], {})[0].get(trial, {}) if self.truth.row_count else {}

    @property
    def _is_training_split(self) -> bool:
        return self.split.metadata.digest == self.data.target.train.metadata.digest

    def _evaluate_records(self, selection: SelectionResult) -> None:
        """Cache the metrics of trials without weights, where their records cover all of `split`."""
        cache = _MetricCache(self.run, next(iter(selection.scores)), self._compute_cache_key())
        truth, evaluations = replace(self.truth, max_auc_values=MAX_TRIAL_AUC_VALUES), {}
        for trial in selection.scores if self._is_training_split else ():
            probabilities = selection.records[trial].probabilities
            is_missing = not (cache.get_metrics(trial) or self.run.get_weights_path(trial).exists())
            if is_missing and len(probabilities) == len(truth.labels):
                accumulator = EvaluationAccumulator(truth)
                accumulator.add_chunk(probabilities, probabilities.argmax(-1))
                evaluations[str(trial)] = accumulator.compute_evaluation()
        cache.add_evaluations(evaluations)

    @cached_property
    def _is_duplicate(self) -> np.ndarray:
        """For each row of `split`, whether a row with a training label has the same features."""
        source, train = self.data.source, self.data.target.train
        as_sparse = any(split.metadata.is_sparse for split in (source, train, self.split))
        training_hashes = [hash_rows(self.data.iterate_rows(source), as_sparse)]
        if len(self.excluded_rows):
            target_hashes = hash_rows(self.data.iterate_rows(train), as_sparse)
            training_hashes.append(target_hashes[list(self.excluded_rows)])
        hashes = hash_rows(self.data.iterate_rows(self.split), as_sparse)
        return np.isin(hashes, np.concatenate(training_hashes))

    def _evaluate(
        self, trials: Sequence[TrialId], requests: Mapping[str, tuple[Ensemble, GroundTruth]]
    ) -> tuple[dict[TrialId, TrialMetrics], dict[str, Evaluation]]:
        """Evaluate `trials`, and each ensemble of `requests`, in one pass over the rows."""
        cache = _MetricCache(self.run, trials[0], self._compute_cache_key())
        # A member that was fitted on the user's target labels is not among `trials`.
        members = [name for ensemble, _ in requests.values() for name in ensemble.weights]
        candidates = dict.fromkeys([*trials, *(TrialId.parse(trials[0].task, m) for m in members)])
        available = [trial for trial in candidates if self.run.get_weights_path(trial).exists()]
        trial_truth = replace(self.truth, max_auc_values=MAX_TRIAL_AUC_VALUES)
        trial_accumulators = {
            str(trial): EvaluationAccumulator(trial_truth)
            for trial in available
            if trial in trials and "roc_auc" not in cache.get_metrics(trial)
        }
        ensembles = {
            name: (ensemble, EvaluationAccumulator(truth))
            for name, (ensemble, truth) in requests.items()
            if ensemble.weights and ensemble.weights.keys() <= set(map(str, available))
        }
        required = set(trial_accumulators).union(*(e.weights for e, _ in ensembles.values()))
        if pending := [trial for trial in available if str(trial) in required]:
            rows, shape = self.data.drop_labels(self.split), self.data.preprocessor.shape
            for outputs in self.inference.predict(self.run, pending, rows, shape):
                for name, accumulator in trial_accumulators.items():
                    accumulator.add_chunk(outputs[name], outputs[name].argmax(-1))
                for ensemble, accumulator in ensembles.values():
                    probabilities = ensemble.combine(outputs)
                    accumulator.add_chunk(probabilities, ensemble.predict_labels(probabilities))
        cache.add_evaluations({k: v.compute_evaluation() for k, v in trial_accumulators.items()})
        metrics = {trial: cache.get_metrics(trial) for trial in trials if cache.get_metrics(trial)}
        return metrics, {name: pair[1].compute_evaluation() for name, pair in ensembles.items()}

    def _compute_cache_key(self) -> str:
        key = self.split.metadata.digest + self.split.labels.digest
        if len(self.excluded_rows) and self._is_training_split:
            key += hashlib.sha256(self.truth.labels.tobytes()).hexdigest()
        return key


def evaluate_task(
    run: RunDirectory,
    data: TaskData,
    selections: Mapping[int, SelectionResult],
    inference: InferenceClient,
) -> dict[int, SelectionEvaluation]:
    """Evaluate `selections` of `run`, by seed, on the target of `data`, through `inference`."""
    refinements = filter(None, (selection.refinement for selection in selections.values()))
    excluded_rows = sorted({row for refinement in refinements for row in refinement.labeled_rows})
    evaluator = TargetEvaluator(run, data.source.labels.classes, data, inference, excluded_rows)
    return {seed: evaluator.evaluate_selection(result) for seed, result in selections.items()}


class _MetricCache:
    """Trials' metrics on the rows that `key` identifies. They outlive the trials' weights."""

    def __init__(self, run: RunDirectory, trial: TrialId, key: str) -> None:
        self._path = run.get_records_directory(trial.task) / "grades.json"
        self._stored = read_json(self._path) if self._path.exists() else {}
        self._metrics = self._stored.setdefault(key, {})

    def get_metrics(self, trial: TrialId) -> TrialMetrics:
        stored = self._metrics.get(str(trial), {})
        return stored if isinstance(stored, dict) else {"accuracy": stored}

    def add_evaluations(self, evaluations: Mapping[str, Evaluation]) -> None:
        for name, evaluation in evaluations.items():
            pairs = zip(
                evaluation.classes, compute_class_recalls(evaluation.confusion), strict=True
            )
            recalls = {str(label): round(value, 6) for label, value in pairs if not np.isnan(value)}
            self._metrics[name] = {**evaluation.values, "class_recalls": recalls}
        if evaluations:
            write_atomically(self._path, json.dumps(self._stored).encode())
