"""Finds the damaged files of a run that a launch can rebuild, and moves them to `replaced/`."""

import hashlib
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from dasweep.identifiers import TaskId
from dasweep.storage.io import DamagedFile, open_atomic_path, read_json
from dasweep.storage.parquet import read_table
from dasweep.storage.records import load_safetensors
from dasweep.storage.remote_path import download, download_directory
from dasweep.storage.run_directory import RunDirectory

READERS: dict[str, Callable[[Path], object]] = {
    ".parquet": read_table,
    ".json": read_json,
    ".safetensors": load_safetensors,
    ".weights": load_safetensors,
    ".checkpoint": load_safetensors,
}


def is_intact(path: Path) -> bool:
    """Return whether the file at `path` exists, parses, and matches any checksum in it."""
    try:
        if reader := READERS.get(path.suffix):
            reader(path)
    except DamagedFile:
        return False
    return path.exists()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def move_damaged_files(run: RunDirectory, tasks: Iterable[TaskId]) -> None:
    """Move the damaged tables, weights, checkpoints and caches of `tasks` to `run.replaced`.

    A later stage rebuilds each when it finds it missing. Trial records cannot be rebuilt.
    """
    for path in _list_derived_files(run, tasks):
        if path.is_file() and not is_intact(path):
            move_to_replaced(run, path, "is damaged")


def move_to_replaced(run: RunDirectory, path: Path, reason: str) -> None:
    """Move the file at `path` to `run.replaced`, and print `reason`. It may hold a user's edits."""
    destination = run.replaced / uuid.uuid4().hex[:8] / path.name
    with open_atomic_path(destination) as partial_path:
        download(path).copy(partial_path)
    path.unlink()
    print(f"{path} {reason}. It was moved to {destination}", file=sys.stderr)


def _list_derived_files(run: RunDirectory, tasks: Iterable[TaskId]) -> Iterator[Path]:
    yield run.summary
    directories: dict[Path, None] = {}
    for task in tasks:
        yield run.get_leaderboard_path(task)
        directories[run.get_records_directory(task)] = None
        for ceiling_run in run.list_ceiling_runs():
            directories[ceiling_run.get_records_directory(TaskId(task.target, task.target))] = None
    for directory in directories:
        download_directory(directory)  # in parallel
        yield from sorted(path for path in directory.glob("*") if path.suffix in READERS)
