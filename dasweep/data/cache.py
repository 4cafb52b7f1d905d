"""Validates that two domains form a task, and writes them as shuffled Parquet parts."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dasweep.data.labels import EncodedLabels
from dasweep.data.prepared import PreparedDomain, PreparedTask
from dasweep.data.row_codec import RowCodec, encode_rows
from dasweep.data.split import DomainSplits, LabeledSplit, UnlabeledSplit
from dasweep.engine.feature_matrix import Shape
from dasweep.errors import BadInput
from dasweep.storage.integrity import is_intact
from dasweep.storage.io import open_atomic_path

MAX_SAMPLE_ROWS = 10_000  # in the sample and in the hold-out
MAX_SAMPLE_IMAGES = 2500  # lower, since each of a trial's evaluations predicts all of them
SAMPLE_BYTES = 32 * 2**20  # limits the sample of wide rows, down to a tenth of the maximum
PART_BYTES = 32 * 2**20
MAX_PARTS = 200  # each is an open file while a domain is written
MAX_DENSITY = 0.1  # above it, dense products are faster
MIN_ROWS_PER_WORKER = 2


def validate_task(
    source: LabeledSplit, target: DomainSplits, shape: Shape, worker_count: int
) -> None:
    """Raise `BadInput` unless `worker_count` workers can train on `source` and `target`.

    The rows of each must have the `shape`.
    """
    if error_message := source.labels.find_training_error():
        raise BadInput(f"{source.name}: {error_message}")
    feature_count = math.prod(shape)
    for split in (source, target.train, target.evaluation_split):
        if not split.metadata.is_sparse and split.metadata.feature_count != feature_count:
            widest = source if source.metadata.feature_count == feature_count else target.train
            raise BadInput(
                f"{split.name} has {split.metadata.feature_count:,} features, "
                f"but {widest.name} has {feature_count:,}"
            )
    min_row_count = MIN_ROWS_PER_WORKER * worker_count
    for split in (source, target.train):
        if split.metadata.row_count < min_row_count:
            raise BadInput(
                f"{split.name} has {split.metadata.row_count} row(s); "
                f"training with resources.workers={worker_count} requires {min_row_count}"
            )


def prepare_task(
    source: LabeledSplit,
    target: UnlabeledSplit,
    shape: Shape,
    directory: Path,
    worker_count: int,
    hold_out: float,
) -> PreparedTask:
    """Write the rows of a task, unless intact files of an earlier launch hold them.

    Args:
        source: The labeled rows.
        target: The unlabeled rows.
        shape: The shape of one row.
        directory: Receives a subdirectory for each domain, named by a hash of its content.
        worker_count: The number of shards.
        hold_out: The fraction of `source` that no trial trains on.
    """
    is_sparse = all(
        metadata.is_sparse
        and metadata.value_count <= MAX_DENSITY * metadata.row_count * math.prod(shape)
        for metadata in (source.metadata, target.metadata)
    )
    codec = RowCodec(shape, is_sparse)
    return PreparedTask(
        _prepare_domain(source, codec, directory, worker_count, source, hold_out),
        _prepare_domain(target, codec, directory, worker_count),
        tuple(source.labels.classes),
        tuple(np.bincount(source.labels.codes).tolist()),
        codec,
    )


def get_sample_indices(target: PreparedDomain) -> np.ndarray:
    """Return the index in `target`, which has no hold-out, of each row of its sample."""
    sample_size: int = pq.read_metadata(target.sample_path).num_rows
    indices: np.ndarray = _shuffle_row_indices(target.row_count)[:sample_size]
    return np.sort(indices)


def _shuffle_row_indices(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count)


def _prepare_domain(
    split: LabeledSplit | UnlabeledSplit,
    codec: RowCodec,
    directory: Path,
    worker_count: int,
    source: LabeledSplit | None = None,
    hold_out: float = 0,
) -> PreparedDomain:
    """If `split` is the `source`, its labels are stored too, and `hold_out` of it is held out."""
    metadata, labels = split.metadata, source.labels if source else None
    is_image = len(codec.shape) > 1
    row_bytes = math.prod(codec.shape) * (1 if is_image else 4)
    if codec.sparse:  # a value and a column index for each stored element
        row_bytes = (metadata.value_count // metadata.row_count + 1) * 8
    max_rows = MAX_SAMPLE_IMAGES if is_image else MAX_SAMPLE_ROWS
    sample_size = int(np.clip(SAMPLE_BYTES / row_bytes, max_rows / 10, max_rows))

    permutation = _shuffle_row_indices(metadata.row_count)
    held_out_rows = permutation[:0]
    if source:
        fraction = min(hold_out, sample_size / metadata.row_count)
        held_out_rows = _select_held_out_rows(source.labels, source.groups, permutation, fraction)
    training_rows = permutation[~np.isin(permutation, held_out_rows)]

    byte_count = row_bytes * len(training_rows)
    part_count = min(MAX_PARTS, byte_count // PART_BYTES + 1)
    part_count = worker_count * math.ceil(part_count / worker_count)
    labels_digest = labels and labels.digest
    key = f"{metadata.digest} {labels_digest} {sample_size} {part_count} {len(held_out_rows)}"
    name = hashlib.sha256(key.encode()).hexdigest()[:16]
    domain = PreparedDomain(
        directory / name, len(training_rows), byte_count, worker_count, part_count
    )
    rows_by_path = {
        domain.sample_path: training_rows[:sample_size],
        domain.held_out_path: held_out_rows,
    }
    for index in range(part_count):
        rows_by_path[domain.get_part_path(index)] = training_rows[index::part_count]
    if not all(map(is_intact, rows_by_path)):
        sorted_rows = {path: np.sort(rows) for path, rows in rows_by_path.items()}
        _write_partitions(_encode_split(split, labels), sorted_rows)
    return domain


def _select_held_out_rows(
    labels: EncodedLabels, groups: np.ndarray | None, permutation: np.ndarray, fraction: float
) -> np.ndarray:
    """Select the same `fraction` of every class, rounded down, and never a part of a group."""
    # Flat, annotated statements: mypy needs minutes for nested calls of NumPy's overloads.
    selected_groups: list[np.ndarray] = []
    groups = np.arange(len(permutation)) if groups is None else groups
    for code in range(len(labels.classes)):
        class_rows: np.ndarray = permutation[labels.codes[permutation] == code]
        shuffled: np.ndarray = groups[class_rows]
        first_indices: np.ndarray = np.unique(shuffled, return_index=True)[1]
        first_indices.sort()
        selected_groups.append(shuffled[first_indices[: int(len(first_indices) * fraction)]])
    held_out_groups: np.ndarray = np.concatenate(selected_groups)
    is_held_out: np.ndarray = np.isin(groups, held_out_groups)
    return np.flatnonzero(is_held_out)


def _encode_split(
    split: LabeledSplit | UnlabeledSplit, labels: EncodedLabels | None
) -> Iterator[tuple[int, pa.Table]]:
    """Yield each chunk of `split` as a table, with the index of its first row."""
    start = 0
    for table in map(encode_rows, split.iterate_contents()):
        end = start + len(table)
        yield start, table.append_column("label", [labels.codes[start:end]]) if labels else table
        start = end


def _write_partitions(
    chunks: Iterator[tuple[int, pa.Table]], rows_by_path: Mapping[Path, np.ndarray]
) -> None:
    """Write all files in one pass over `chunks`. Each one's row indices are sorted."""
    with ExitStack() as stack:
        writers: dict[Path, pq.ParquetWriter] = {}
        for chunk_start, table in chunks:
            for path, rows in rows_by_path.items():
                if path not in writers:
                    partial_path = stack.enter_context(open_atomic_path(path))
                    writer = pq.ParquetWriter(
                        partial_path, table.schema, use_dictionary=False, write_page_checksum=True
                    )
                    writers[path] = stack.enter_context(writer)
                start, end = rows.searchsorted([chunk_start, chunk_start + len(table)])
                if start < end:
                    writers[path].write_table(table.take(rows[start:end] - chunk_start))
