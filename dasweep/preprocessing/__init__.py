"""Preprocessors: how a task's tables, text and images become rows. They see no target label."""

from dataclasses import asdict
from typing import Any

from dasweep.preprocessing.images import ImageEmbedder, ImagePreprocessor
from dasweep.preprocessing.number_format import NumberFormat
from dasweep.preprocessing.pretrained import PretrainedEncoder
from dasweep.preprocessing.tabular import NumericColumn, TabularPreprocessor
from dasweep.preprocessing.vectors import VectorPreprocessor

type Preprocessor = VectorPreprocessor | TabularPreprocessor | ImagePreprocessor | ImageEmbedder

# By the value of `kind` in model.json.
STORED_CLASSES: dict[str, type] = {
    "Vectors": VectorPreprocessor,
    "Columns": TabularPreprocessor,
    "Pixels": ImagePreprocessor,
    "EncodedImages": ImageEmbedder,
}


def export_preprocessor(preprocessor: Preprocessor) -> dict[str, Any]:
    """Return `preprocessor` as JSON values."""
    stored_name = next(name for name, cls in STORED_CLASSES.items() if cls is type(preprocessor))
    values: dict[str, Any] = {"kind": stored_name} | asdict(preprocessor)
    if values.get("encoder"):
        del values["encoder"]["cache_directory"]
    return values


def restore_preprocessor(values: dict[str, Any]) -> Preprocessor:
    """Return the preprocessor that `values` describe, in model format 1 or 2."""
    values = dict(values)
    if values.get("encoder"):
        values["encoder"] = PretrainedEncoder(**values["encoder"] | {"cache_directory": None})
    if "numbers" in values:
        columns = values["numbers"].items()
        values["numbers"] = {name: _restore_numeric_column(column) for name, column in columns}
    return STORED_CLASSES[values.pop("kind")](**values)


def _restore_numeric_column(values: dict[str, Any]) -> NumericColumn:
    values = values | {"format": NumberFormat(**values.get("format", {}))}
    if "marks_gaps" in values:  # format 1
        values["has_missing_indicator"] = values.pop("marks_gaps")
    return NumericColumn(**values)
