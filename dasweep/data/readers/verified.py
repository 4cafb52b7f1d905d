"""Reading a file several times in one launch, and detecting changes between passes."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers import read_chunks
from dasweep.data.readers.image_directory import list_visible_files
from dasweep.data.types import Chunk
from dasweep.errors import Failure
from dasweep.storage.integrity import compute_file_digest


class VerifiedReader:
    """Each call reads the file or directory `path` with `options`, if it is as at the first call.

    Otherwise predictions for the old rows would be written beside the new ones.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self._expected_digest: str | None = None

    def __call__(self) -> Iterator[Chunk]:
        digest = self._compute_digest()
        if self._expected_digest not in (None, digest):
            raise Failure(
                f"{self.path} changed during the launch. Restore it and launch again, "
                "or apply the model to it with dasweep predict"
            )
        self._expected_digest = digest
        return read_chunks(self.path, self.options)

    def _compute_digest(self) -> str:
        """A directory may hold a million images, so only its listing is hashed."""
        if self.path.is_dir():
            statuses = ((file, file.lstat()) for file in sorted(list_visible_files(self.path)))
            listing = [(file, status.st_size, status.st_mtime_ns) for file, status in statuses]
            return hashlib.sha256(ascii(listing).encode()).hexdigest()
        try:
            return compute_file_digest(self.path)
        except OSError:  # the reader names the cause
            return ""
