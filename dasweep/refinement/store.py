"""The target labels and the sampling design that a run keeps for each task."""

from collections.abc import Mapping

from dasweep.identifiers import TaskId
from dasweep.refinement.sampling import SamplingDesign
from dasweep.storage.io import read_json, write_json
from dasweep.storage.records import load_safetensors, save_safetensors
from dasweep.storage.run_directory import RunDirectory


def load_labels(run: RunDirectory, task: TaskId) -> dict[int, int]:
    """Return the class index, by target row, of every label that `run` has for `task`."""
    path = run.get_target_labels_path(task)
    return dict(map(tuple, read_json(path)["labels"])) if path.exists() else {}


def add_labels(
    run: RunDirectory, task: TaskId, labels: Mapping[int, int], file_digest: str | None = None
) -> None:
    """Add `labels` to those of `task` in `run`. They replace earlier labels of the same rows.

    `file_digest` identifies the content of a sweep's `target_labels`. It is added once, so that a
    relaunch does not undo a later correction.
    """
    path = run.get_target_labels_path(task)
    stored_digest = read_json(path)["file_digest"] if path.exists() else None
    if file_digest is None or file_digest != stored_digest:
        merged = sorted((load_labels(run, task) | dict(labels)).items())
        write_json(path, {"file_digest": file_digest or stored_digest, "labels": merged})


def load_design(run: RunDirectory, task: TaskId) -> SamplingDesign | None:
    """Return the design from which rows of `task` in `run` were suggested, if any were."""
    if not (path := run.get_sampling_design_path(task)).exists():
        return None
    values, arrays = load_safetensors(path)
    return SamplingDesign(arrays["rows"], arrays["probabilities"], values["suggested_count"])


def save_design(run: RunDirectory, task: TaskId, design: SamplingDesign) -> None:
    """Store `design` as that of `task` in `run`."""
    arrays = {"rows": design.rows, "probabilities": design.probabilities}
    values = {"suggested_count": design.suggested_count}
    save_safetensors(run.get_sampling_design_path(task), values, arrays)
