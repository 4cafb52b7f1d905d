"""`dasweep predict`: streams a data file through a saved model into a file of predictions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from dasweep.data.predictions import build_prediction_table, write_predictions
from dasweep.errors import BadInput
from dasweep.model import Model
from dasweep.storage.remote_path import RemotePath
from dasweep.storage.run_directory import LABEL_FILE_PATTERN


def predict_file(
    model: Model, data_path: Path, output_path: Path, read_overrides: Mapping[str, Any]
) -> str:
    """Write the predictions of `model` for `data_path` to `output_path`, and return a summary line.

    `read_overrides` replace the read options that `model` stores.
    """
    if _is_same_file(output_path, data_path):
        raise BadInput(f"--out would overwrite the data, {data_path}")
    if output_path.match(LABEL_FILE_PATTERN) and output_path.exists():
        raise BadInput(f"--out would overwrite the labels in {output_path}")
    notes = Counter[str]()

    def predict_chunks() -> Iterator[tuple[pa.Table | None, pa.Table]]:
        for chunk, probabilities in model.predict_chunks(
            model.read_chunks(data_path, **read_overrides)
        ):
            notes.update(chunk.notes)
            class_indices = model.ensemble.predict_labels(probabilities)
            yield (
                chunk.passthrough_columns,
                build_prediction_table(probabilities, model.classes, class_indices),
            )

    row_count = write_predictions(output_path, predict_chunks())
    summary = f"{row_count:,} predictions are in {output_path}"
    return "; ".join([summary, *(f"{count:,} {note}" for note, count in notes.items())])


def _is_same_file(first: Path, second: Path) -> bool:
    if isinstance(first, RemotePath) or isinstance(second, RemotePath):
        return first == second
    return first.exists() and second.exists() and first.samefile(second)
