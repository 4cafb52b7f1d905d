"""What the report shows of a task beyond its tables.

It is stored when the task is evaluated, so that a report needs neither the data nor the models.
"""

from dataclasses import asdict, dataclass, field

import numpy as np
from pydantic import TypeAdapter

from dasweep.identifiers import TaskId
from dasweep.storage.records import load_safetensors, save_safetensors
from dasweep.storage.run_directory import RunDirectory
from dasweep.storage.shift_summary import ShiftSummary


@dataclass(frozen=True)
class TaskReportData:
    """The field names are stored. Format 1 lacks those that have a default."""

    classes: list[str]  # the source's, then any that only the target's labels have
    trials: list[str]  # behind `features`: up to one unadapted and one adapted trial
    counts: np.ndarray  # [2, class]: the source's labels, and the predictions for the target
    confusion: np.ndarray  # [true, predicted]; zeros without target labels
    features: np.ndarray  # [trial, row, principal component]: source rows, then target rows
    codes: np.ndarray  # [trial, row]: a source row's class, or a target row's predicted class
    source_rows: int
    baseline_trials: list[str] = field(default_factory=list)  # those of `trials` that do not adapt
    shift: ShiftSummary | None = None

    def save(self, run: RunDirectory, task: TaskId) -> None:
        """Write this as the report data of `task` in `run`."""
        fields = asdict(self)
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        values = {name: value for name, value in fields.items() if name not in arrays}
        save_safetensors(run.get_report_data_path(task), values, arrays)

    @classmethod
    def load(cls, run: RunDirectory, task: TaskId) -> TaskReportData | None:
        """Return the report data of `task` in `run`, or None if the task has none yet."""
        path = run.get_report_data_path(task)
        if not path.exists():
            return None
        values, arrays = load_safetensors(path)
        if values.get("shift"):
            values["shift"] = TypeAdapter(ShiftSummary).validate_python(values["shift"])
        return cls(**values | arrays)
