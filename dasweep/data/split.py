"""One split of a domain, read in chunks. It is the only access to that split's labels."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dasweep.data.images import Images
from dasweep.data.labels import EncodedLabels
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.verified import VerifiedReader
from dasweep.data.types import Chunk, get_modality
from dasweep.errors import BadInput

MAX_FEATURE_COUNT = 1_000_000
HEAD_CHUNKS = 3  # a split with fewer chunks stays in memory, and is read once


@dataclass(frozen=True)
class SplitMetadata:
    """What one pass over a split of vectors finds."""

    row_count: int
    feature_count: int
    value_count: int  # values held: all of them, unless the rows are sparse
    is_sparse: bool
    digest: str


class ScanResult(NamedTuple):
    """What is kept from one pass over a split of vectors."""

    metadata: SplitMetadata
    label_columns: list[pa.Array]  # of each chunk
    notes: Counter[str]  # the sum of the chunks' notes
    uses_index_zero: bool  # if not, the rows are sparse and their indices may count from 1


@dataclass(frozen=True, eq=False)
class LabeledSplit:
    """Rows with their labels, which may be missing.

    Args:
        name: For messages.
        read: Starts a pass over the chunks.
        groups: A number for each row. Rows with the same number are held out together.
    """

    name: str
    read: Callable[[], Iterator[Chunk]]
    groups: np.ndarray | None = None

    @classmethod
    def from_file(cls, path: Path, options: ReadOptions | None = None) -> LabeledSplit:
        """Return the split in the file or directory `path`, read with `options`."""
        return cls(str(path), VerifiedReader(path, options or ReadOptions()))

    @classmethod
    def concatenate(cls, splits: Sequence[LabeledSplit]) -> LabeledSplit:
        """Return the rows of `splits`, one after the other."""
        if len(splits) == 1:
            return splits[0]
        validate_same_modality(splits)
        return cls(
            " + ".join(split.name for split in splits),
            lambda: itertools.chain.from_iterable(split.iterate_chunks() for split in splits),
            _concatenate_groups(splits),
        )

    @cached_property
    def first_chunk(self) -> Chunk:
        """The first chunk."""
        if not self._head:
            raise BadInput(f"{self.name}: has no rows")
        return self._head[0]

    def iterate_chunks(self) -> Iterator[Chunk]:
        """Yield the chunks."""
        return iter(self._head) if len(self._head) < HEAD_CHUNKS else self.read()

    def iterate_contents(self) -> Iterator[Any]:
        """Yield each chunk's content, which never holds the labels."""
        return (chunk.content for chunk in self.iterate_chunks())

    @cached_property
    def labeled_rows(self) -> LabeledSplit:
        """This split without its unlabeled rows, which its notes count."""
        is_cheap = isinstance(self.first_chunk.content, Images) or len(self._head) < HEAD_CHUNKS
        if is_cheap and not any(chunk.labels.null_count for chunk in self.iterate_chunks()):
            return self  # so tasks that share it also share its preprocessed rows
        groups = self.groups
        if groups is not None:
            groups = groups[
                np.concatenate([chunk.labels.is_valid() for chunk in self.iterate_chunks()])
            ]
        return LabeledSplit(self.name, lambda: _drop_unlabeled_rows(self.iterate_chunks()), groups)

    @property
    def metadata(self) -> SplitMetadata:
        """The size and hash of the rows, which must be vectors."""
        return self.scan_result.metadata

    @cached_property
    def labels(self) -> EncodedLabels:
        """The labels of the rows, which must be vectors."""
        return self.encode_labels(())

    def encode_labels(self, source_classes: Sequence[Any]) -> EncodedLabels:
        """Return `labels`, with the spellings that `source_classes` distinguishes left unmerged."""
        return EncodedLabels.from_columns(self.scan_result.label_columns, source_classes)

    @cached_property
    def scan_result(self) -> ScanResult:
        """The result of the one pass that validates and hashes the rows, which must be vectors."""
        return _scan_vectors(self.name, self.iterate_chunks())

    @cached_property
    def _head(self) -> list[Chunk]:
        return list(itertools.islice(self.read(), HEAD_CHUNKS))


@dataclass(frozen=True)
class UnlabeledSplit:
    """Preprocessed rows without access to their labels: the target as training receives it."""

    metadata: SplitMetadata
    iterate_contents: Callable[[], Iterator[Any]]  # yields the rows, a chunk at a time


class DomainSplits(NamedTuple):
    """A domain's `train` split, and its `test` split if it has one."""

    train: LabeledSplit
    test: LabeledSplit | None = None

    @property
    def evaluation_split(self) -> LabeledSplit:
        """The split that a target is evaluated on."""
        return self.test or self.train


def validate_same_modality(splits: Sequence[LabeledSplit]) -> None:
    """Raise `BadInput` unless all `splits` hold tables, all images, or all vectors."""
    expected = get_modality(splits[0].first_chunk.content)
    for split in splits[1:]:
        if (actual := get_modality(split.first_chunk.content)) != expected:
            raise BadInput(f"{splits[0].name} holds {expected}, but {split.name} holds {actual}")


def _concatenate_groups(splits: Sequence[LabeledSplit]) -> np.ndarray | None:
    """Each row of a split without groups becomes a singleton group."""
    if all(split.groups is None for split in splits):
        return None
    parts, offset = [], 0
    for split in splits:
        groups = split.groups
        if groups is None:
            groups = np.arange(sum(len(chunk.labels) for chunk in split.iterate_chunks()))
        parts.append(groups + offset)
        offset = int(parts[-1].max()) + 1
    return np.concatenate(parts)


def _drop_unlabeled_rows(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The last chunk carries all notes, so that none is lost with a chunk that becomes empty."""
    notes, previous = Counter[str](), None
    for chunk in chunks:
        notes.update(chunk.notes)
        if unlabeled_count := chunk.labels.null_count - chunk.non_data_row_count:
            notes["row(s) without a label left out"] += unlabeled_count
        if chunk.labels.null_count:
            chunk = chunk.select_rows(np.asarray(chunk.labels.is_valid()))
        if len(chunk.labels):
            if previous is not None:
                yield previous._replace(notes={})
            previous = chunk
    if previous is not None:
        yield previous._replace(notes=notes)


def _scan_vectors(name: str, chunks: Iterator[Chunk]) -> ScanResult:
    row_count = width = value_count = 0
    is_sparse = uses_index_zero = False
    digest, label_columns, notes = hashlib.sha256(), [], Counter[str]()
    for chunk in chunks:
        rows: Any = chunk.content
        if row_count and sparse.issparse(rows) != is_sparse:
            raise BadInput(f"{name}: sparse and dense files cannot be pooled")
        is_sparse = sparse.issparse(rows)
        if not is_sparse and width not in (0, rows.shape[1]):
            raise BadInput(f"{name}: rows from {row_count + 1} on have another width")
        width = max(width, rows.shape[1])
        uses_index_zero = uses_index_zero or not is_sparse or not rows.indices.all()
        feature_count = width if uses_index_zero else width - 1  # svmlight may count from 1
        if feature_count > MAX_FEATURE_COUNT:
            raise BadInput(
                f"{name}: has {feature_count:,} features, with the indices {width - feature_count} "
                f"to {width - 1:,}; the limit is {MAX_FEATURE_COUNT:,} features"
            )
        arrays = [rows.data, rows.indices, rows.indptr] if is_sparse else [rows]
        if not np.isfinite(arrays[0]).all():
            row_number = row_count + 1 + np.argmin(np.isfinite(rows.sum(1)))
            raise BadInput(f"{name}: row {row_number} has a missing or infinite value")
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        row_count += rows.shape[0]
        value_count += arrays[0].size
        label_columns.append(chunk.labels)
        notes.update(chunk.notes)
    if not row_count or not width:
        raise BadInput(f"{name}: has no rows")
    digest.update(f"{row_count} x {width}".encode())
    metadata = SplitMetadata(row_count, width, value_count, is_sparse, digest.hexdigest())
    return ScanResult(metadata, label_columns, notes, uses_index_zero)
