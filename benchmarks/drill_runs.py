"""A drill's view of a run, on a disk or in a bucket, and its check that finished trials stay."""

import re
import tempfile
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.s3_server import BUCKET, S3Server

TRIAL_FILE_PATTERN = re.compile(
    r"(?:records|tensorboard)/[^/]+/(?P<study>\w+-\d+)-(?P<number>\d+)(?:\.outputs|/.*\.training)"
)


class DrillRun:
    """A new run in `directory`, or in the bucket of `server`. Its rounds have `round_size`."""

    def __init__(self, directory: Path, server: S3Server | None, round_size: int) -> None:
        self.directory, self.server, self.round_size = directory, server, round_size
        self.location = f"{f's3://{BUCKET}' if server else directory}/{uuid.uuid4().hex[:8]}"
        self._finished_files: dict[str, object] = {}

    def list_files(self) -> dict[str, object]:
        """Return the modification time of each file, by its name in the run."""
        if self.server:
            return {k: v.last_modified for k, v in self.server.list_objects(self.location).items()}
        root, times = Path(self.location), dict[str, object]()
        for path in root.rglob("*"):
            with suppress(FileNotFoundError):
                times[str(path.relative_to(root))] = path.stat().st_mtime_ns
        return times

    def count_records(self) -> int:
        """Return the number of records, those of shortened runs included."""
        return sum(name.endswith(".outputs") for name in self.list_files())

    def check_finished_trials(self) -> None:
        """Assert that what had finished at the last call is unchanged. No launch may be running.

        That covers every record, and the curves of every complete round, which a trial replaces
        when it trains again.
        """
        files = self.list_files()
        changed = [name for name, time in self._finished_files.items() if files.get(name) != time]
        assert not changed, f"finished trials were lost or repeated: {changed}"
        matches = filter(None, map(TRIAL_FILE_PATTERN.fullmatch, files))
        rounds = {m[0]: (m["study"], int(m["number"]) // self.round_size) for m in matches}
        record_counts = Counter(key for name, key in rounds.items() if name.endswith(".outputs"))
        self._finished_files = {
            name: time
            for name, time in files.items()
            if name.endswith(".outputs")
            or (name in rounds and record_counts[rounds[name]] == self.round_size)
        }

    def get_local_copy(self) -> Path:
        """Return a local directory with the run's files."""
        if not self.server:
            return Path(self.location)
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        return self.server.download_directory(self.location, directory)
