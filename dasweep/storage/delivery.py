"""Records what each finished task delivered, so that a relaunch keeps its model."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dasweep.identifiers import DELIVERED, TaskId
from dasweep.storage.integrity import compute_file_digest, is_intact, move_to_replaced
from dasweep.storage.io import DamagedFile, read_json, write_json
from dasweep.storage.parquet import read_table
from dasweep.storage.run_directory import DESCRIPTION_FILE, WEIGHTS_FILE, RunDirectory


def compute_selection_fingerprint(
    trials: Iterable[object], has_test_labels: bool, target_labels: Path | None
) -> str:
    """Return a hash of all that can change a task's results between two launches of one run.

    Args:
        trials: The trials on the task's leaderboard, or their names.
        has_test_labels: Whether the target has labels for evaluation.
        target_labels: The file of labels that the user provides for selection.
    """
    labels_digest = target_labels and compute_file_digest(target_labels)
    return _hash_text(json.dumps([sorted(map(str, trials)), has_test_labels, labels_digest]))


@dataclass(frozen=True)
class Delivery:
    """The result files of `task` in `run`, for a launch with the selection `fingerprint`.

    The manifest stores, for each task, the fingerprint of its last selection, a hash of the
    ensemble that was selected, and the SHA-256 of each file that was exported.
    """

    run: RunDirectory
    task: TaskId
    fingerprint: str

    def move_changed_files(self) -> None:
        """Move the exported files that were damaged or edited to `run.replaced`."""
        for path, digest in self._get_stored_digests().items():
            if path.exists() and compute_file_digest(path) != digest:
                move_to_replaced(self.run, path, "is damaged or was edited")

    def is_current(self) -> bool:
        """Return whether all result files exist, and were written for this `fingerprint`.

        Raise `DamagedFile` if the target labels that the model was refined with are lost.
        """
        labels_path = self.run.get_target_labels_path(self.task)
        if self._read_entry().get("has_target_labels") and not labels_path.exists():
            directory = self.run.get_model_directory(self.task)
            if directory.exists():
                advice = f"Restore it, or delete {directory} to select without those labels"
                raise DamagedFile.from_path(labels_path, advice)
        return self._has_same_fingerprint() and not self._find_missing_file()

    def require_same_ensemble(self, ensemble: object) -> None:
        """Refuse to deliver `ensemble` in place of another merely to rebuild a missing file."""
        directory = self.run.get_model_directory(self.task)
        if not (self._has_same_fingerprint() and directory.exists()):
            return
        missing_path = self._find_missing_file()
        if missing_path and self._read_entry()["ensemble"] != _hash_text(repr(ensemble)):
            raise DamagedFile(
                f"{missing_path} is missing or damaged, and this release would select another "
                f"model. Restore the file, or delete {directory} to select again"
            )

    def save(self, ensemble: object) -> None:
        """Record that the result files are complete, and deliver `ensemble`."""
        self._write_entry({"fingerprint": self.fingerprint, "ensemble": _hash_text(repr(ensemble))})

    def update_digests(self) -> None:
        """Record the content of the exported files, after one was rewritten for the same model."""
        self._write_entry(self._read_entry())

    def _write_entry(self, entry: dict[str, Any]) -> None:
        manifest = read_json(self.run.manifest)
        paths = _list_exported_files(self.run, self.task, manifest["sweep"])
        manifest["deliveries"][str(self.task)] = entry | {
            "files": {path.name: compute_file_digest(path) for path in paths if path.exists()},
            "has_target_labels": self.run.get_target_labels_path(self.task).exists(),
        }
        write_json(self.run.manifest, manifest)

    def _read_entry(self) -> dict[str, Any]:
        return read_json(self.run.manifest)["deliveries"].get(str(self.task), {})

    def _has_same_fingerprint(self) -> bool:
        return self._read_entry().get("fingerprint") == self.fingerprint

    def _get_stored_digests(self) -> dict[Path, str | None]:
        # Paths come from the code, never from the manifest, which anyone may have written.
        paths = _list_exported_files(self.run, self.task, read_json(self.run.manifest)["sweep"])
        digests = self._read_entry().get("files", {})
        return {path: digests[path.name] for path in paths if path.name in digests}

    def _find_missing_file(self) -> Path | None:
        run, task = self.run, self.task
        tables = [run.get_leaderboard_path(task), run.get_report_data_path(task), run.summary]
        for path in (*self._get_stored_digests(), *tables):
            if not path.exists():
                return path
        # All tasks share the summary, so another task may have rebuilt it with only its own rows.
        rows = read_table(run.summary, ["task", "entry"]).to_pylist()
        return None if {"task": str(task), "entry": DELIVERED} in rows else run.summary


def describe_format1_deliveries(run: RunDirectory, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return the manifest's `deliveries` for `run`, whose `manifest` has format 1."""
    sweep, deliveries = manifest["sweep"], {}
    for task in map(TaskId.parse, sweep["tasks"]):
        if not run.get_model_directory(task).exists():
            continue
        trials = [unquote(path.stem) for path in run.get_records_directory(task).glob("*.outputs")]
        if is_intact(leaderboard_path := run.get_leaderboard_path(task)):
            trials = read_table(leaderboard_path, ["trial"])["trial"].to_pylist()
        has_test_labels = f"test labels of {task.target}" in manifest["data"]
        paths = _list_exported_files(run, task, sweep)
        deliveries[str(task)] = {
            "fingerprint": compute_selection_fingerprint(trials, has_test_labels, None),
            "ensemble": None,  # its selection rule no longer exists
            "files": {p.name: compute_file_digest(p) if is_intact(p) else None for p in paths},
        }
    return deliveries


def _list_exported_files(run: RunDirectory, task: TaskId, sweep: Mapping[str, Any]) -> list[Path]:
    directory = run.get_model_directory(task)
    paths = [directory / DESCRIPTION_FILE, directory / WEIGHTS_FILE]
    paths.append(run.get_predictions_path(task))
    has_csv = len(sweep["tasks"]) == 1 and isinstance(sweep["domains"][task.target], dict)
    return [*paths, run.predictions_csv] if has_csv else paths


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
