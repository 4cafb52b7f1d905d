"""`dasweep export`: a run's model or one trial, as a directory, an ONNX file or a sweep file."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dasweep.config.document import dump_yaml
from dasweep.config.groups import GROUP_KEYS
from dasweep.config.search_space import SECTIONS
from dasweep.engine.config import qualify_method_setting
from dasweep.ensemble import Ensemble
from dasweep.errors import BadInput
from dasweep.identifiers import TaskId, TrialId
from dasweep.model import Model
from dasweep.registry import load_predictor
from dasweep.search.jobs import derive_trial_seed
from dasweep.storage.io import write_atomically
from dasweep.storage.manifest import find_run, read_manifest
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory

SWEEP_SUFFIXES = (".yaml", ".yml")


def export_run(
    run_path: Path,
    output_path: Path,
    task_name: str | None = None,
    trial_name: str | None = None,
    networks: Sequence[str] = (),
) -> None:
    """Write a model or a sweep file from the run at `run_path`.

    Args:
        run_path: A run directory.
        output_path: A new `.yaml` file, for the sweep that trains `trial_name` alone. For the
            model, a new `.onnx` file or else a new directory.
        task_name: Such as `books->dvd`. A run with one task needs none.
        trial_name: Such as `cuda-0-003`. By default the delivered model is exported.
        networks: The import paths of any custom networks that the model uses.
    """
    run = find_run(run_path)
    if output_path.exists():
        raise BadInput(f"{output_path} exists. Give a new path with --out")
    sweep = read_manifest(run)["sweep"]
    task = _resolve_task(sweep["tasks"], task_name)
    trial = _resolve_trial(run, task, trial_name) if trial_name else None
    if output_path.suffix.lower() in SWEEP_SUFFIXES:
        if not trial:
            raise BadInput(f"a sweep file needs --trial. The whole sweep is in {run.spec}")
        return write_atomically(output_path, dump_yaml(_build_trial_sweep(run, sweep, trial)))
    model = Model.load(run.get_model_directory(task), networks)
    if trial:
        if not (weights_path := run.get_weights_path(trial)).exists():
            raise BadInput(
                f"the weights of {trial} were not kept. Export it as .yaml, and launch that"
            )
        members = {str(trial): load_predictor(weights_path)}
        model = replace(model, members=members, ensemble=Ensemble.from_members(members))
    if output_path.suffix.lower() == ".onnx":
        return _write_onnx(model, output_path)
    model.save(output_path)


def _write_onnx(model: Model, output_path: Path) -> None:
    if not find_spec("onnx"):
        raise BadInput("ONNX export needs the extra: pip install '.[onnx]'")
    from dasweep.onnx_export import convert_model

    write_atomically(output_path, convert_model(model).SerializeToString())


def _resolve_task(task_names: Sequence[str], name: str | None) -> TaskId:
    if name is None and len(task_names) == 1:
        name = task_names[0]
    if name is None or name not in task_names:
        raise BadInput(f"--task must be one of: {', '.join(task_names)}")
    return TaskId.parse(name)


def _resolve_trial(run: RunDirectory, task: TaskId, name: str) -> TrialId:
    try:
        trial = TrialId.parse(task, name)
    except ValueError:
        raise BadInput(f"--trial takes <group>-<seed>-<number>, not '{name}'") from None
    if not run.get_record_path(trial).exists():
        raise BadInput(f"{task} has no finished trial {name}")
    return trial


def _build_trial_sweep(run: RunDirectory, sweep: dict[str, Any], trial: TrialId) -> dict[str, Any]:
    """Return the stored `sweep`, reduced to `trial` and any parent, with their settings fixed."""
    record = TrialRecord.load(run, trial)
    trials = [TrialId.parse(trial.task, record.parent), trial] if record.parent else [trial]
    groups = {
        t.group: _freeze_group_settings(sweep["methods"][t.group], t, TrialRecord.load(run, t))
        for t in trials
    }
    threads = {"cpus_per_worker": record.thread_count} if record.thread_count else {}
    return sweep | {
        "name": str(trial),  # the default run directory must differ from this run's
        "resources": sweep["resources"] | threads,
        "tasks": [str(trial.task)],
        "seed": trial.seed,
        "methods": groups,
        "ceiling": False,
        "time_limit": None,
    }


def _freeze_group_settings(
    group: dict[str, Any], trial: TrialId, record: TrialRecord
) -> dict[str, Any]:
    fixed: dict[str, Any] = {key: group[key] for key in ("method", "from") if key in group}
    fixed |= {"trials": 1, "trial_seed": derive_trial_seed(trial, group.get("trial_seed"))}
    if record.pack_position:
        fixed["pack_position"] = record.pack_position
    for key, value in group.items():
        if key in SECTIONS:
            # The record of an earlier release lacks the settings that were added since.
            fixed[key] = {name: record.settings.get(name, value[name]) for name in value}
        elif key not in (*GROUP_KEYS, "from"):
            fixed[key] = record.settings[qualify_method_setting(key) if "train" in group else key]
    return fixed
