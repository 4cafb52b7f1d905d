"""The target-supervised baseline: `source_only` trained on the target, as a separate run."""

from collections.abc import Mapping
from dataclasses import replace

from dasweep.config.schema import DEFAULT_HOLD_OUT, GroupConfig, SweepConfig
from dasweep.data.cache import prepare_task
from dasweep.engine.config import TrainConfig
from dasweep.engine.rng import derive_seed
from dasweep.evaluation.target_metrics import TargetEvaluator, TrialMetrics
from dasweep.execution.inference_job import InferenceClient
from dasweep.identifiers import CEILING, TaskId
from dasweep.preprocessing.fitting import TaskData
from dasweep.search.scheduler import TrialScheduler
from dasweep.search.study import load_records
from dasweep.storage.run_directory import RunDirectory

FORMAT1_TRAIN_SETTINGS = (
    *("steps", "batch_size", "lr", "schedule", "weight_decay"),
    *("ramp", "average", "jitter", "match_shares"),
)


def find_baseline_tasks(sweep: SweepConfig, selected: SweepConfig) -> dict[str, TaskId]:
    """Return, for each target of `selected`, the first task of `sweep` that has it.

    The baseline preprocesses a target as that task does.
    """
    targets = {task.target for task in selected.tasks if sweep.ceiling}
    return {task.target: task for task in reversed(sweep.tasks) if task.target in targets}


class SupervisedBaseline:
    """The baseline for the targets of `selected`, a part of `sweep`, stored inside `run`.

    `tasks` has the data of `find_baseline_tasks`.
    """

    def __init__(
        self,
        run: RunDirectory,
        sweep: SweepConfig,
        selected: SweepConfig,
        tasks: Mapping[TaskId, TaskData],
    ) -> None:
        self.targets = {k: tasks[task] for k, task in find_baseline_tasks(sweep, selected).items()}
        # Its settings can change as a run gains groups, and it then restarts.
        self.run = run.get_ceiling_run(_hash_settings(sweep.ceiling))
        self.notes = []
        data = {}
        for name, task in self.targets.items():
            split, workers = task.target.train, sweep.resources.workers
            if split.labels.find_training_error():
                self.notes.append(f"No {CEILING} for {name}: it needs two classes, and every label")
                continue
            data[TaskId(name, name)] = prepare_task(
                split,
                task.drop_labels(split),
                task.preprocessor.shape,
                run.data,
                workers,
                DEFAULT_HOLD_OUT,
            )
        groups = {CEILING: sweep.ceiling} if sweep.ceiling else {}
        baseline_sweep = replace(sweep, tasks=tuple(data), groups=groups)
        requested = baseline_sweep if selected.ceiling else replace(baseline_sweep, tasks=())
        self.scheduler = TrialScheduler(self.run, baseline_sweep, requested, data)

    def compute_metrics(self, target: str, seed: int, inference: InferenceClient) -> TrialMetrics:
        """Return the metrics on `target` of the trial of `seed` that is best on its hold-out.

        They are measured through `inference` on the test split. Without one, there is only the
        hold-out's accuracy.
        """
        task, data = TaskId(target, target), self.targets[target]
        finished = load_records(self.scheduler.get_studies(task, seed))
        records = {trial: record for trial, record in finished.items() if not record.error}
        if not records:
            return {}
        best_trial = max(records, key=lambda trial: records[trial].source_accuracy or 0)
        if data.target.test is None:
            return {"accuracy": records[best_trial].source_accuracy}
        evaluator = TargetEvaluator(self.run, self.scheduler.data[task].classes, data, inference)
        return evaluator.evaluate_trial(best_trial)


def _hash_settings(group: GroupConfig | None) -> int:
    """A setting added after format 1 is left out at its default, so that stored hashes match."""
    if group is None:
        return derive_seed(None)
    values = group.to_dict()
    values["train"] = {
        name: value
        for name, value in values["train"].items()
        if name in FORMAT1_TRAIN_SETTINGS or value != getattr(TrainConfig, name)
    }
    return derive_seed(values)
