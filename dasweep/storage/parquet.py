"""A run's Parquet files, with a checksum on each page."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dasweep.storage.io import REBUILD_ADVICE, DamagedFile, open_atomic_path


def write_table(path: Path, table: pa.Table) -> None:
    """Replace the file at `path` with `table`, in one step."""
    with open_atomic_path(path) as partial_path, partial_path.open("wb") as file:
        pq.write_table(table, file, write_page_checksum=True)


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Return the `columns` of the file at `path`, by default all. Raise `DamagedFile` if invalid.

    Unlike `pq.read_table`, this never parses `path` as a URL or as a partition's name.
    """
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(columns)
    except (OSError, pa.ArrowInvalid, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) and path.exists():  # an I/O error, not the content
            raise
        raise DamagedFile.from_path(path, REBUILD_ADVICE) from error
