"""The sweep that a run stores, read without importing any code that it names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dasweep.config.document import ConfigDocument, dump_yaml, list_import_paths
from dasweep.config.loader import parse_sweep
from dasweep.config.schema import SweepConfig
from dasweep.errors import BadInput
from dasweep.storage.manifest import read_manifest
from dasweep.storage.remote_path import RemotePath, format_location, parse_path
from dasweep.storage.run_directory import RunDirectory

DATA_KEYS = ("name", "domains", "input", "tasks", "seed", "hold_out")


def load_stored_sweep(run: RunDirectory) -> tuple[SweepConfig, list[str]]:
    """Return the sweep of `run`, and the import paths in it.

    If there are any, the sweep has only the run's data and tasks.
    """
    values = read_manifest(run)["sweep"]
    labels_path = values.pop("target_labels", None)  # it need not exist: the run has its labels
    values["domains"] = {k: _locate_domain(v, run) for k, v in values["domains"].items()}
    data_values = {key: values.pop(key) for key in DATA_KEYS}
    import_paths = list_import_paths(values)
    document = ConfigDocument(dump_yaml(data_values | ({} if import_paths else values)), run.spec)
    sweep = parse_sweep(document, run.path)
    return replace(sweep, target_labels=labels_path and parse_path(labels_path)), import_paths


def _locate_domain(domain: Any, run: RunDirectory) -> Any:
    if isinstance(domain, list):
        return [_locate_domain(part, run) for part in domain]
    if not isinstance(domain, dict):
        return domain
    keys = domain.keys() & {"train", "test"}
    return domain | {key: [_locate_file(name, run) for name in domain[key]] for key in keys}


def _locate_file(name: str, run: RunDirectory) -> str:
    """Return `name` or, if it moved with `run`, its longest suffix that exists in or near `run`."""
    path = parse_path(name)
    parts = path.parts
    if isinstance(path, RemotePath):
        if (path := path.reuse_credentials(run.path)).exists():
            return format_location(path)
        parts = Path(path.key).parts
    for start in range(len(parts)):
        for directory in (run.path, *run.path.parents[:2]):
            if (candidate := directory.joinpath(*parts[start:])).exists():
                return format_location(candidate)
    raise BadInput(f"the run's data, {path}, is missing. Restore it, or put it in {run.path}")
