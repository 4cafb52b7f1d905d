"""`dasweep adapt`: inspect the data, write a sweep file for it, and launch that."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dasweep import pipeline
from dasweep.config.document import ConfigDocument, dump_yaml, list_import_paths, parse_override
from dasweep.config.loader import parse_sweep
from dasweep.config.presets import build_preset, find_uninformative_columns
from dasweep.config.schema import SweepConfig
from dasweep.config.search_space import SECTIONS
from dasweep.data.table import format_name_list
from dasweep.errors import BadInput
from dasweep.execution.backends import Backend, LocalBackend
from dasweep.execution.ray_head import start_ray
from dasweep.loading import load_tasks
from dasweep.preprocessing.fitting import TaskData
from dasweep.reporting.console import show_text
from dasweep.storage.io import write_atomically
from dasweep.storage.manifest import lock_run_directory
from dasweep.storage.remote_path import format_location
from dasweep.storage.run_directory import RunDirectory

SWEEP_FILE_HEADER = b"# Written by dasweep adapt."
SWEEP_FILE_ADVICE = b" Edit it, and run: dasweep launch THIS_FILE --out NEW_DIRECTORY\n"
DATA_KEYS = ("name", "domains", "input", "tasks")
# With a time limit, elapsed time ends the search, not the trial count.
TIME_LIMITED_ROUNDS = 200


def run_auto_sweep(
    paths: Sequence[Path],
    read_options: Mapping[str, Any],
    encoder: str | None,
    overrides: Sequence[str],
    output_directory: Path,
    backend: Backend,
) -> None:
    """Run, or resume, a sweep from the preset that fits the data.

    Args:
        paths: The source's files, then the target's.
        read_options: The keys of both domains that say how to read them.
        encoder: The name of a pretrained encoder.
        overrides: `key=value` changes to the sweep. They take precedence over the preset.
        output_directory: The run directory. A run in it resumes with its stored settings.
        backend: Where jobs run. Several workers for each job need Ray, which is then started.
    """
    for path in paths:
        if not path.exists():
            raise BadInput(f"there is no file or directory {path}")
    *sources, target = map(format_location, paths)
    data_values = {
        "name": "adapt",
        "domains": {
            "source": {"train": sources, **read_options},
            "target": {"train": target, **read_options},
        },
        "input": {"encoder": encoder},
        "tasks": ["source->target"],
    }
    data_overrides = [override for override in overrides if not override.startswith("methods")]
    draft, _ = _parse_values(data_values, data_overrides)
    run = RunDirectory(output_directory.resolve())
    with lock_run_directory(run), ExitStack() as stack:
        tasks = load_tasks(draft, draft.tasks, run)
        is_resumed = run.manifest.exists() and run.generated_sweep.exists()
        stored = _read_stored_values(run.generated_sweep, overrides) if is_resumed else None
        ignored = _list_ignored_columns(stored, tasks[draft.tasks[0]])
        if ignored := [name for name in ignored if name not in draft.input.columns]:
            show_text(f"No gain on the source, so ignored: {format_name_list(ignored)}")
            data_values["input"] = {"encoder": encoder, "columns": dict.fromkeys(ignored, "ignore")}
            draft, _ = _parse_values(data_values, data_overrides)
            tasks = load_tasks(draft, draft.tasks, run)
        if stored:
            settings = {key: value for key, value in stored.items() if key not in DATA_KEYS}
        else:
            settings = _adjust_preset(build_preset(tasks[draft.tasks[0]]), draft, overrides)
        sweep, values = _parse_values(data_values | settings, overrides)
        if sweep.input != draft.input:  # a group's backbone has set `input.size`
            tasks = load_tasks(sweep, sweep.tasks, run)
        if not stored:
            values |= {key: sweep.to_dict()[key] for key in ("domains", "input", "target_labels")}
            _write_sweep_file(run.generated_sweep, values)
        show_text(f"The sweep is in {output_directory / run.generated_sweep.name}")
        if sweep.resources.workers > 1 and backend is LocalBackend.PROCESS_POOL:
            backend = stack.enter_context(start_ray(None))
        pipeline.run_tasks(sweep, sweep, tasks, output_directory, backend)


def _parse_values(
    values: Mapping[str, Any], overrides: Sequence[str]
) -> tuple[SweepConfig, dict[str, Any]]:
    """Return the sweep, and its `values` with the `overrides` applied."""
    document = ConfigDocument(dump_yaml(values), Path("sweep.yaml"), overrides)
    return parse_sweep(document, Path.cwd()), document.values


def _adjust_preset(
    preset: dict[str, Any], draft: SweepConfig, overrides: Sequence[str]
) -> dict[str, Any]:
    """Return `preset`, changed so that it hides no override and fills the time limit of `draft`."""
    for group in preset["methods"].values():
        for section, name in _list_shared_settings(overrides):
            group.get(section, {}).pop(name, None)
        if draft.time_limit and _has_range(group):
            group["trials"] = TIME_LIMITED_ROUNDS * group.get("round", 8)
    return preset


def _list_shared_settings(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    for (section, *names), value in map(parse_override, overrides):
        if section in SECTIONS:
            yield from ((section, name) for name in names[:1] or value or ())


def _has_range(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return "uniform" in value or "log_uniform" in value or any(map(_has_range, value.values()))


def _read_stored_values(path: Path, overrides: Sequence[str]) -> dict[str, Any]:
    values = ConfigDocument.from_file(path).values
    trusted_paths = list_import_paths(ConfigDocument(b"{}", path, overrides).values)
    for import_path in list_import_paths(values):
        if import_path not in trusted_paths:
            raise BadInput(
                f"{path} names the code {import_path}. If you trust it, launch that file"
            )
    return values


def _list_ignored_columns(stored: Mapping[str, Any] | None, data: TaskData) -> list[str]:
    """Return the columns that the `stored` sweep ignores, or else the useless ones of `data`."""
    if not stored:
        return find_uninformative_columns(data)
    column_types = stored.get("input", {}).get("columns", {})
    return [name for name, column_type in column_types.items() if column_type == "ignore"]


def _write_sweep_file(path: Path, values: Mapping[str, Any]) -> None:
    if path.exists() and not path.read_bytes().startswith(SWEEP_FILE_HEADER):
        raise BadInput(f"{path} holds another sweep. Use another --out, or launch that file")
    write_atomically(path, SWEEP_FILE_HEADER + SWEEP_FILE_ADVICE + dump_yaml(values))
