"""Prepared domains: the Parquet files that training reads. A target's have no label column."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dasweep.data.row_codec import RowCodec
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.storage.parquet import read_table


class TaskSample(NamedTuple):
    """Some rows of each domain of a task."""

    source: FeatureMatrix
    labels: np.ndarray  # of the source's rows
    target: FeatureMatrix
    target_indices: np.ndarray  # of the target's rows, in its stored sample


@dataclass(frozen=True)
class PreparedDomain:
    """The files of one domain in `directory`: its training parts, a sample and a hold-out."""

    directory: Path
    row_count: int  # of training rows
    byte_count: int  # of the training rows, in memory
    worker_count: int
    part_count: int  # a multiple of `worker_count`

    @property
    def sample_path(self) -> Path:
        """The file with a fixed sample of the training rows."""
        return self.directory / "sample.parquet"

    @property
    def held_out_path(self) -> Path:
        """The file with the held-out rows."""
        return self.directory / "held-out.parquet"

    @property
    def part_paths(self) -> list[Path]:
        """The files of all training parts."""
        return list(map(self.get_part_path, range(self.part_count)))

    def get_part_path(self, index: int) -> Path:
        """Return the file of the training part `index`."""
        return self.directory / f"part-{index}.parquet"

    def get_shard_paths(self, rank: int) -> list[Path]:
        """Return the files of the worker `rank`. Shards differ in size by one row at most."""
        return self.part_paths[rank :: self.worker_count]


@dataclass(frozen=True)
class PreparedTask:
    """The stored rows of a `source` and a `target`, with the source's classes."""

    source: PreparedDomain
    target: PreparedDomain
    classes: tuple[Any, ...]  # the source's
    class_counts: tuple[int, ...]
    codec: RowCodec

    @property
    def domains(self) -> dict[str, PreparedDomain]:
        """The source and the target, by those names."""
        return {"source": self.source, "target": self.target}

    @property
    def source_prior(self) -> np.ndarray:
        """The fraction of the source's rows in each class."""
        return np.array(self.class_counts) / sum(self.class_counts)

    def sample_rows(self, max_rows: int) -> TaskSample:
        """Return up to `max_rows` rows of each domain's sample, the same ones at every call."""
        (source, labels), (target, _) = (
            self.read_rows(self.source.sample_path),
            self.read_rows(self.target.sample_path),
        )
        assert labels is not None
        source_indices, target_indices = (
            np.random.default_rng(0).permutation(x.shape[0])[:max_rows] for x in (source, target)
        )
        return TaskSample(
            source[source_indices], labels[source_indices], target[target_indices], target_indices
        )

    def read_rows(self, path: Path) -> tuple[FeatureMatrix, np.ndarray | None]:
        """Return the rows in the file at `path`, and their labels if it has any."""
        return self.decode_rows(read_table(path))

    def decode_rows(self, table: pa.Table) -> tuple[FeatureMatrix, np.ndarray | None]:
        """Return the rows in `table`, and their labels if it has any."""
        labels = table["label"].to_numpy() if "label" in table.column_names else None
        return self.codec.decode(table), labels
