"""Atomic writes, checked reads, and the files that ship with the package."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

from dasweep.errors import BadInput
from dasweep.storage.object_store import PARTIAL_FILE_NAME
from dasweep.storage.remote_path import get_local_path, upload

RESTORE_ADVICE = "Restore it from a copy of the run, or launch with another --out"
REBUILD_ADVICE = "Launch the run again to rebuild it"
FORMULA_PATTERN = re.compile(r"(?![+-]?[\d.,]*(e[+-]?\d+)?%?$)\s*[=+\-@]", re.IGNORECASE)


class DamagedFile(BadInput):
    """A file that dasweep wrote is missing, or has other content."""

    @classmethod
    def from_path(cls, path: Path, advice: str = RESTORE_ADVICE) -> Self:
        """Return the error for the file at `path`, with `advice` on what to do."""
        return cls(f"{path} is {'damaged' if path.exists() else 'missing'}. {advice}")


def get_resource_directory(name: str) -> Path:
    """Return the directory `name`, inside the installed package or beside it in a clone."""
    inside = Path(__file__).parent.with_name(name)
    return inside if inside.is_dir() else inside.parent.with_name(name)


def escape_spreadsheet_formula(cell: Any) -> Any:
    """Return `cell`, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA_PATTERN.match(cell) else cell


@contextmanager
def open_atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary local path, which replaces `path` if the block succeeds.

    A reader, or a resumed run, then sees either the old file or the whole new one.
    """
    local_path = get_local_path(path)
    local_path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = local_path.with_name(PARTIAL_FILE_NAME.format(uuid.uuid4().hex))
    try:
        yield partial_path
        with partial_path.open("rb+") as file:
            os.fsync(file.fileno())
        partial_path.replace(local_path)
    finally:
        partial_path.unlink(missing_ok=True)
    upload(path)


@contextmanager
def open_temporary_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing. Other nodes can read it after the block, but a crash may tear it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with get_local_path(path).open("wb") as file:
        yield file
    upload(path)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path` with `content`, in one step."""
    with open_atomic_path(path) as partial_path:
        partial_path.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    """Replace the file at `path` with `value` as JSON, in one step."""
    write_atomically(path, json.dumps(value, indent=1).encode())


def read_json(path: Path) -> Any:
    """Return the value in the JSON file at `path`. Raise `DamagedFile` if it has none."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise DamagedFile.from_path(path) from error
