"""The metrics of one model on labeled rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dasweep.evaluation import metrics


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A model's metrics on labeled rows, as fractions with 90% confidence intervals.

    Attributes:
        classes: The model's classes, then any that occur only in the labels.
        confusion: Row counts by `[true class, predicted class]`, in the order of `classes`.
        roc_auc: The mean one-vs-rest ROC AUC, or None if the labels have a single class.
        notes: What was skipped or counted as wrong.
    """

    classes: Sequence[Any]
    confusion: np.ndarray
    roc_auc: float | None
    notes: Sequence[str] = ()

    @property
    def row_count(self) -> int:
        """The number of labeled rows."""
        return int(self.confusion.sum())

    @property
    def values(self) -> dict[str, float | None]:
        """`accuracy`, `balanced_accuracy`, `macro_f1` and `roc_auc`."""
        functions = metrics.CONFUSION_METRICS.items()
        values = {name: compute(self.confusion) for name, compute in functions}
        return {**values, "roc_auc": self.roc_auc}

    @property
    def metrics(self) -> pd.DataFrame:
        """A row per metric, with `value`, `low`, `high` and `majority_baseline`."""
        return build_metric_frame(self.values, self.confusion.sum(1))

    @property
    def class_metrics(self) -> pd.DataFrame:
        """A row per class, with `rows`, `predicted_rows`, `recall`, `low` and `high`."""
        row_counts = self.confusion.sum(1)
        recalls = metrics.compute_class_recalls(self.confusion)
        intervals = [
            metrics.compute_wilson_interval(recall, row_count) if row_count else (np.nan, np.nan)
            for recall, row_count in zip(recalls, row_counts, strict=True)
        ]
        columns = {"rows": row_counts, "predicted_rows": self.confusion.sum(0), "recall": recalls}
        frame = pd.DataFrame(columns, index=pd.Index(self.classes, name="class"))
        frame[["low", "high"]] = intervals
        return frame

    def __repr__(self) -> str:
        frames = (frame.round(4) for frame in (self.metrics, self.class_metrics))
        return "\n\n".join(
            [f"Evaluation on {self.row_count:,} rows", *map(str, frames), *self.notes]
        )


def build_metric_frame(
    values: Mapping[str, float | None], class_counts: np.ndarray
) -> pd.DataFrame:
    """Return each of `values` with its interval and baseline, for rows with `class_counts`."""
    rows = {
        metric: (
            value,
            *metrics.compute_metric_interval(metric, value, class_counts),
            metrics.compute_majority_baseline(metric, class_counts),
        )
        for metric, value in values.items()
        if value is not None
    }
    columns = ["value", "low", "high", "majority_baseline"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("metric")
