"""`dasweep evaluate`: a saved model's metrics on labeled data."""

from collections import Counter
from dataclasses import replace
from typing import Any

from dasweep.data.labels import MAX_CLASSES, EncodedLabels, clean_labels
from dasweep.data.readers.in_memory import convert_labels
from dasweep.data.table import format_name_list
from dasweep.errors import BadInput
from dasweep.evaluation.accumulator import EvaluationAccumulator, GroundTruth
from dasweep.evaluation.result import Evaluation
from dasweep.model import Model


def evaluate_model(model: Model, data: Any, label: Any = None, **read_options: Any) -> Evaluation:
    """Return the metrics of `model` on the rows of `data` that have a label.

    Args:
        model: The model.
        data: Anything that `Model.predict` takes.
        label: The name of the label column, or each row's label. By default it is the column that
            the model was trained on.
        read_options: Override the stored ones, for a file: `encoding`, `header` and `decimal`.
    """
    if isinstance(label, str):
        read_options["label"] = label
    label_columns, outputs, note_counts = [], [], Counter[str]()
    non_data_row_count = 0
    for chunk, probabilities in model.predict_chunks(model.read_chunks(data, **read_options)):
        label_columns.append(chunk.labels)
        outputs.append(probabilities)
        note_counts.update(chunk.notes)
        non_data_row_count += chunk.non_data_row_count
    if not isinstance(label, str | None):
        label_columns = [clean_labels(convert_labels(label, sum(map(len, outputs))))]
    encoded = EncodedLabels.from_columns(label_columns, model.classes)
    truth = GroundTruth.from_labels(encoded, model.classes)
    _validate_labels(encoded, truth, model)
    accumulator = EvaluationAccumulator(truth)
    for probabilities in outputs:
        accumulator.add_chunk(probabilities, model.ensemble.predict_labels(probabilities))
    unlabeled_count = len(truth.labels) - truth.row_count - non_data_row_count
    note_counts["row(s) without a label were skipped"] = unlabeled_count
    notes = [f"{count:,} {note}" for note, count in note_counts.items() if count > 0]
    if unknown_classes := truth.classes[len(model.classes) :]:
        names = format_name_list(unknown_classes)
        notes.append(f"Labels that the model lacks count as wrong: {names}")
    return replace(accumulator.compute_evaluation(), notes=notes)


def _validate_labels(labels: EncodedLabels, truth: GroundTruth, model: Model) -> None:
    if not truth.row_count:
        raise BadInput(
            f"the data has no labels. The model's label column is '{model.label}'; "
            "name another with the label option"
        )
    unknown_classes = truth.classes[len(model.classes) :]
    if len(unknown_classes) == len(labels.classes) or len(unknown_classes) > MAX_CLASSES:
        raise BadInput(
            f"the labels {format_name_list(unknown_classes)} are not among the model's classes, "
            f"{format_name_list(model.classes)}"
        )
