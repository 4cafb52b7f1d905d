"""Building an `Evaluation` from predictions that arrive chunk by chunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dasweep.data.labels import EncodedLabels, match_classes
from dasweep.evaluation.metrics import compute_confusion_matrix, compute_roc_auc
from dasweep.evaluation.result import Evaluation

MIN_AUC_ROWS_PER_CLASS = 2


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true class of each row of a split.

    Args:
        classes: The model's classes, then any that occur only in the labels.
        labels: Each row's index in `classes`, or -1 for a row that is not evaluated.
        max_auc_values: How many probabilities of one model are kept for ROC AUC. Past that, it is
            computed on a stratified sample of the rows.
    """

    classes: Sequence[Any]
    labels: np.ndarray
    max_auc_values: int = 50_000_000

    @classmethod
    def from_labels(cls, labels: EncodedLabels, model_classes: Sequence[Any]) -> GroundTruth:
        """Match `labels` to `model_classes` by name, never by index."""
        classes, indices = list(model_classes), []
        matches = match_classes(labels.classes, model_classes)
        for name, index in zip(labels.classes, matches, strict=True):
            indices.append(index if index >= 0 else len(classes))
            if index < 0:
                classes.append(name)
        return cls(classes, np.array([*indices, -1])[labels.codes])

    @cached_property
    def class_counts(self) -> np.ndarray:
        """The number of evaluated rows of each class."""
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))

    @property
    def row_count(self) -> int:
        """The number of evaluated rows."""
        return int(self.class_counts.sum())

    @cached_property
    def auc_weights(self) -> np.ndarray:
        """Each row's weight in ROC AUC: 0 outside the sample, else its inverse sampling rate."""
        weights = (self.labels >= 0).astype(float)
        max_row_count = self.max_auc_values // len(self.classes)
        if self.row_count <= max_row_count:
            return weights
        limit = max(MIN_AUC_ROWS_PER_CLASS, max_row_count // len(self.classes))
        random = np.random.default_rng(0)
        for label in np.flatnonzero(self.class_counts > limit):
            rows = np.flatnonzero(self.labels == label)
            weights[rows] = 0
            weights[random.choice(rows, limit, replace=False)] = len(rows) / limit
        return weights


class EvaluationAccumulator:
    """Collects one model's predictions for the rows of `truth`, in their order."""

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth
        self._row_count = 0
        self._predicted: list[np.ndarray] = []
        self._probabilities: list[np.ndarray] = []

    def add_chunk(self, probabilities: np.ndarray, predicted: np.ndarray) -> None:
        """Add the next rows' `probabilities[row, class]` and `predicted` class indices."""
        rows = slice(self._row_count, self._row_count + len(predicted))
        self._row_count = rows.stop
        self._predicted.append(predicted[self.truth.labels[rows] >= 0].astype(np.int16))
        self._probabilities.append(probabilities[self.truth.auc_weights[rows] > 0])

    def compute_evaluation(self) -> Evaluation:
        """Return the metrics, once every row has been added."""
        classes, labels, weights = self.truth.classes, self.truth.labels, self.truth.auc_weights
        predicted = np.concatenate(self._predicted)
        confusion = compute_confusion_matrix(labels[labels >= 0], predicted, len(classes))
        probabilities = np.concatenate(self._probabilities)
        roc_auc = compute_roc_auc(labels[weights > 0], probabilities, weights[weights > 0])
        return Evaluation(classes, confusion, roc_auc)
