"""A trial's stored outputs. A trial is finished once its record exists."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from dasweep.identifiers import TrialId
from dasweep.storage.io import DamagedFile, write_atomically
from dasweep.storage.run_directory import RunDirectory

STORED_VALUES = (
    "settings",
    "parent",
    "error",
    "steps",
    "seconds",
    "source_accuracy",
    "pack_position",
    "thread_count",
)
MAX_DENSE_CLASS_COUNT = 32  # above it, a record stores only each row's most probable classes
TOP_CLASS_COUNT = 16


@dataclass(frozen=True)
class TrialRecord:
    """What selection knows of a trial. Its rows are those of the target's sample."""

    settings: dict[str, Any]
    parent: str | None
    error: str | None
    steps: list[int]  # at which it was evaluated
    seconds: float  # its job's time, divided by the job's trial count
    source_accuracy: float | None  # on the source's held-out rows
    probabilities: np.ndarray  # [row, class], after the last step; see `MAX_DENSE_CLASS_COUNT`
    predicted_labels: np.ndarray  # [evaluation, row]
    # These affect rounding. Format 1 has neither.
    pack_position: list[int] | None = None  # its index in its pack, and the pack's size
    thread_count: int | None = None

    def save(self, run: RunDirectory, trial: TrialId) -> None:
        """Write this as the record of `trial` in `run`."""
        values = {name: getattr(self, name) for name in STORED_VALUES}
        arrays = {"target": self.probabilities, "votes": self.predicted_labels}
        if (class_count := self.probabilities.shape[-1]) > MAX_DENSE_CLASS_COUNT:
            top_classes = np.argsort(-self.probabilities, stable=True)[:, :TOP_CLASS_COUNT]
            arrays["target"] = np.take_along_axis(self.probabilities, top_classes, -1)
            arrays["top_classes"] = top_classes.astype(np.min_scalar_type(class_count))
            values["class_count"] = class_count
        save_safetensors(run.get_record_path(trial), values, arrays)

    @classmethod
    def load(cls, run: RunDirectory, trial: TrialId) -> TrialRecord:
        """Return the record of `trial` in `run`."""
        values, arrays = load_safetensors(run.get_record_path(trial))
        probabilities = arrays["target"]
        if class_count := values.pop("class_count", None):
            probabilities = _expand_probabilities(probabilities, arrays["top_classes"], class_count)
        return cls(**values, probabilities=probabilities, predicted_labels=arrays["votes"])


type Records = Mapping[TrialId, TrialRecord]


def _expand_probabilities(
    top_probabilities: np.ndarray, top_classes: np.ndarray, class_count: int
) -> np.ndarray:
    """The classes that are not in `top_classes` share each row's remainder equally."""
    remainder = (1 - top_probabilities.sum(-1, keepdims=True)) / (
        class_count - top_classes.shape[1]
    )
    probabilities = remainder.clip(0, top_probabilities[:, -1:]).repeat(class_count, -1)
    np.put_along_axis(probabilities, top_classes, top_probabilities, -1)
    return probabilities


def save_safetensors(path: Path, values: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the JSON `values`, the `arrays` and their checksum to a safetensors file at `path`."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(values)
    metadata = {"values": text, "crc32": _compute_checksum(text, contiguous)}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata))


def load_safetensors(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the JSON values and the arrays that `save_safetensors` wrote to `path`.

    Raise `DamagedFile` if they cannot be read, or fail their checksum. Format 1 has no checksum.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata() or {"values": "null"}
            arrays = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise DamagedFile.from_path(path) from error
    if "crc32" in metadata and metadata["crc32"] != _compute_checksum(metadata["values"], arrays):
        raise DamagedFile.from_path(path)
    return json.loads(metadata["values"]), arrays


def _compute_checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"
