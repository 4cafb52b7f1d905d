"""`run.json` and the lock: one launch at a time, with the sweep and data of the first launch."""

import os
import platform
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dasweep.errors import BadInput, Failure
from dasweep.identifiers import TaskId
from dasweep.storage.delivery import describe_format1_deliveries
from dasweep.storage.integrity import move_damaged_files, move_to_replaced
from dasweep.storage.io import read_json, write_json
from dasweep.storage.lease import hold_lease
from dasweep.storage.object_store import PARTIAL_FILE_NAME
from dasweep.storage.remote_path import RemotePath
from dasweep.storage.run_directory import RunDirectory

RUN_FORMAT = 2
MANIFEST_KEYS = {"format", "sweep", "data", "launches"}  # of every format
PACKAGES = ("dasweep", "torch", "ray", "optuna", "numpy", "scipy")


@contextmanager
def lock_run_directory(run: RunDirectory) -> Iterator[None]:
    """Hold the lock of `run`, and delete its temporary files at the end.

    `run` must be a run already, or hold no file that a launch would replace.
    """
    _require_usable_directory(run)
    path = run.lock
    lock = hold_lease(path) if isinstance(path, RemotePath) else FileLock(path, timeout=0)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except Timeout, BlockingIOError:
            message = f"another launch is using {run.path}. Wait, or use another --out"
            raise BadInput(message) from None
        stack.callback(_delete_temporary_files, run)
        yield


def find_run(path: Path) -> RunDirectory:
    """Return the existing run at `path`."""
    run = RunDirectory(path.resolve())
    if not run.manifest.exists():
        raise BadInput(f"{path} is not a run directory: it has no {run.manifest.name}")
    return run


def read_manifest(run: RunDirectory) -> dict[str, Any]:
    """Return the manifest of `run`, after checking that this release can read it."""
    manifest = read_json(run.manifest)
    is_mapping = isinstance(manifest, dict)
    if is_mapping and isinstance(stored_format := manifest.get("format"), int):
        if stored_format > RUN_FORMAT:
            raise BadInput(f"{run.manifest} has format {stored_format}: upgrade dasweep")
        if manifest.keys() >= MANIFEST_KEYS:
            return manifest
    raise BadInput(f"{run.manifest} was not written by dasweep. Use another directory")


def initialize_or_resume_run(
    run: RunDirectory,
    sweep: Mapping[str, Any],
    fingerprints: Mapping[str, str],
    describe_changes: Callable[[Mapping[str, Any]], Iterable[str]],
    hardware: Mapping[str, Any],
) -> None:
    """Write the manifest of `run`, unless this launch does more than extend the run.

    It also clears what an earlier launch left unfinished, or what was damaged since.

    Args:
        run: The run, which the caller has locked.
        sweep: The sweep, as it is written in a sweep file.
        fingerprints: Hashes of the data, by a description of what each covers.
        describe_changes: Yields the forbidden differences between a stored sweep and `sweep`.
        hardware: What to record about this machine.
    """
    manifest = {"format": RUN_FORMAT, "sweep": sweep, "data": {}, "launches": [], "deliveries": {}}
    stored: dict[str, Any] = read_manifest(run) if run.manifest.exists() else manifest
    changes = [] if stored is manifest else list(describe_changes(stored["sweep"]))
    changes += [
        f"the {k} changed" for k, v in fingerprints.items() if stored["data"].get(k, v) != v
    ]
    if changes:
        suffix = f" (and {len(changes) - 3} more)" if len(changes) > 3 else ""
        if sweep["name"] == "adapt" and run.generated_sweep.exists():
            suffix += f". The new settings are those of {run.generated_sweep} and the command"
        raise BadInput(
            f"{run.path} holds a different sweep: {'; '.join(changes[:3])}{suffix}. A run can only "
            "gain trials, groups, tasks or seeds: use --only for a part of it, or another --out"
        )
    if stored["format"] == 1:
        stored |= {"format": RUN_FORMAT, "deliveries": describe_format1_deliveries(run, stored)}
    if len(sweep["tasks"]) > 1:
        _archive_predictions_csv(run, stored["deliveries"])
    launch = {
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
        "system": platform.platform(),
        "cores": os.cpu_count(),
        **hardware,
    }
    if launch not in stored["launches"]:
        stored["launches"].append(launch)
    write_json(run.manifest, stored | {"sweep": sweep, "data": stored["data"] | dict(fingerprints)})
    _delete_partial_files(run)
    move_damaged_files(run, map(TaskId.parse, sweep["tasks"]))


def _require_usable_directory(run: RunDirectory) -> None:
    if run.path.exists() and not run.path.is_dir():
        raise BadInput(f"{run.path} is a file. Give a directory with --out")
    if run.temporary_directory.is_symlink():
        raise BadInput(
            f"{run.temporary_directory} is a symbolic link. Remove it, or use another --out"
        )
    if run.manifest.exists(follow_symlinks=False):
        read_manifest(run)
        return
    for name in run.RESERVED_NAMES:
        if (run.path / name).exists(follow_symlinks=False):
            raise BadInput(
                f"{run.path} already holds '{name}', but no {run.manifest.name}. Use another --out"
            )


def _delete_temporary_files(run: RunDirectory) -> None:
    shutil.rmtree(run.scratch_directory, ignore_errors=True)
    if isinstance(run.path, RemotePath):
        run.path.store.outage_timeout = 0  # the next launch deletes what stays
        with suppress(Failure):
            for path in list(run.temporary_directory.glob("*.*")):
                path.unlink()


def _archive_predictions_csv(run: RunDirectory, deliveries: Mapping[str, Any]) -> None:
    """Only a run with one task has this file. One that the user put there has no entry."""
    for entry in deliveries.values():
        if entry["files"].pop(run.predictions_csv.name, None) and run.predictions_csv.exists():
            move_to_replaced(run, run.predictions_csv, "covers only the run's first task")


def _delete_partial_files(run: RunDirectory) -> None:
    """Search only the run's reserved directories: any other may hold another run."""
    pattern = PARTIAL_FILE_NAME.format("*")
    paths = list(run.path.glob(pattern))
    for name in (*run.RESERVED_NAMES, run.embeddings.name):
        if (directory := run.path / name).is_dir():  # some stores refuse to list a file
            paths += directory.rglob(pattern)
    for path in paths:
        path.unlink(missing_ok=True)
