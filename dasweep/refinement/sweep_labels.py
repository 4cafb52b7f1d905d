"""The sweep key `target_labels`, which `adapt --target-labels` sets."""

from collections.abc import Mapping

from dasweep.config.schema import SweepConfig
from dasweep.data.read_options import ReadOptions
from dasweep.identifiers import TaskId
from dasweep.preprocessing.fitting import TaskData
from dasweep.refinement import store
from dasweep.refinement.label_file import read_target_labels
from dasweep.storage.integrity import compute_file_digest
from dasweep.storage.io import read_json
from dasweep.storage.run_directory import RunDirectory


def store_sweep_labels(
    run: RunDirectory, sweep: SweepConfig, tasks: Mapping[TaskId, TaskData]
) -> None:
    """Add the labels in the file `target_labels` of `sweep` to `run`, for each of `tasks`."""
    path = sweep.target_labels
    if not (path and path.exists()):  # only a stored sweep can name a missing file
        return
    for task, data in tasks.items():
        options = ReadOptions(sweep.get_read_options(task.source).label)
        classes, row_count = data.source.labels.classes, data.target.train.metadata.row_count
        labels = read_target_labels(path, options, classes, row_count)
        store.add_labels(run, task, labels, compute_file_digest(path))
        _copy_design(RunDirectory(path.parent), run, task, data.target.train.metadata.digest)


def _copy_design(origin: RunDirectory, run: RunDirectory, task: TaskId, target_digest: str) -> None:
    """Rows that the run `origin` suggested for the same target keep their sampling weights."""
    if store.load_design(run, task) or not (design := store.load_design(origin, task)):
        return
    if target_digest in read_json(origin.manifest)["data"].values():
        store.save_design(run, task, design)
