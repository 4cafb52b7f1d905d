"""The settings that `dasweep adapt` chooses: one of the files here, fitted to the data."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from dasweep.config.document import ConfigDocument
from dasweep.config.presets.text_probe import find_predictive_input
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.scaling import is_sparse_data
from dasweep.preprocessing.fitting import TaskData

REFERENCE_ROW_COUNT = 2000  # for which the files give the steps
MAX_ROW_COUNT = 128_000  # beyond which the steps stay the same
MIN_EMBEDDING_DIMENSION = 100
MIN_EMBEDDING_CLASS_COUNT = 5  # a few classes, such as sentiment, are seldom the main clusters
MIN_HISTOGRAM_ZERO_FRACTION = 0.3
MEASUREMENT_TYPES = ("number", "vector", "embedding")


def build_preset(data: TaskData) -> dict[str, Any]:
    """Return the sections `model`, `train` and `methods` for `data`."""
    rows, labels = next(data.iterate_rows(data.source)), data.source.labels
    name = _choose_preset(data, rows)
    preset = read_preset(name)
    if name == "embedding":
        model = preset["model"]
        model["components"] = max(model["components"], 2 * len(labels.classes))
        if _is_histogram(rows):
            _use_hellinger_scaling(preset)
    _scale_to_row_count(preset, len(labels.codes))
    return preset


def find_uninformative_columns(data: TaskData) -> list[str]:
    """Return the text columns of `data`, if on the source they add nothing to the other columns."""
    columns = [block.column for block in data.preprocessor.feature_blocks if block.type == "words"]
    return list(map(str, columns)) if columns and find_predictive_input(data) == "other" else []


def read_preset(name: str) -> dict[str, Any]:
    """Return the values of the file `name`.yaml in this package."""
    return ConfigDocument.from_file(Path(__file__).with_name(f"{name}.yaml")).values


def _choose_preset(data: TaskData, rows: FeatureMatrix) -> str:
    """Decide by the features' types and by `rows` of the source, not by the storage format."""
    if len(data.preprocessor.shape) > 1:
        return "image"
    blocks = data.preprocessor.feature_blocks
    if any(block.type == "words" for block in blocks):
        return "sparse" if find_predictive_input(data) == "text" else "mixed"
    dimension = sum(block.stop - block.start for block in blocks if block.type in MEASUREMENT_TYPES)
    if dimension < MIN_EMBEDDING_DIMENSION:
        return "tabular"
    if is_sparse_data(rows):
        return "sparse"
    class_count = len(data.source.labels.classes)
    return "embedding" if class_count >= MIN_EMBEDDING_CLASS_COUNT else "tabular"


def _is_histogram(rows: FeatureMatrix) -> bool:
    rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    is_count = (rows >= 0) & (np.mod(rows, 1) == 0)
    return bool(is_count.all() and (rows == 0).mean() > MIN_HISTOGRAM_ZERO_FRACTION)


def _use_hellinger_scaling(preset: dict[str, Any]) -> None:
    for section in (preset["model"], *preset["methods"].values()):
        if isinstance(section.get("scaling"), dict):
            section["scaling"]["choice"][-1] = "hellinger"
        elif "scaling" in section:
            section["scaling"] = "hellinger"


def _scale_to_row_count(preset: dict[str, Any], row_count: int) -> None:
    """More rows need more steps, and less weight decay."""
    row_count = min(max(row_count, REFERENCE_ROW_COUNT), MAX_ROW_COUNT)
    factor = math.sqrt(row_count / REFERENCE_ROW_COUNT)
    for section in (preset, *preset["methods"].values()):
        train = section.get("train", {})
        if "steps" in train:
            train["steps"] = round(train["steps"] * factor)
        if "weight_decay" in train:
            train["weight_decay"] = round(train["weight_decay"] / factor, 2)
