"""The data that training receives: labeled source rows and unlabeled target rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.engine.tensors import DeviceRows, select_rows

Prepare = Callable[[FeatureMatrix], DeviceRows]  # scales rows and moves them to the device


class LabeledBatch(NamedTuple):
    """Source `rows`, and their `labels` as class indices."""

    rows: DeviceRows
    labels: np.ndarray

    def select(self, indices: np.ndarray) -> "LabeledBatch":
        """Return the rows and labels at `indices`."""
        return LabeledBatch(select_rows(self.rows, indices), self.labels[indices])


class UnlabeledBatch(NamedTuple):
    """Target `rows`."""

    rows: DeviceRows

    def select(self, indices: np.ndarray) -> "UnlabeledBatch":
        """Return the rows at `indices`."""
        return UnlabeledBatch(select_rows(self.rows, indices))


type Batch = LabeledBatch | UnlabeledBatch


def build_batch(rows: DeviceRows, labels: np.ndarray | None = None) -> Batch:
    """Return `rows` as a batch, which is unlabeled if `labels` is None."""
    return UnlabeledBatch(rows) if labels is None else LabeledBatch(rows, labels)


class Shard(Protocol):
    """One worker's part of a domain."""

    def iterate_batches(
        self, batch_size: int, seed: int, start_step: int, prepare: Prepare
    ) -> Iterator[Batch]:
        """Yield batches of `batch_size` rows without end, from `start_step` on.

        `seed` determines their order, and the rows have passed through `prepare`.
        """


@dataclass(frozen=True)
class InMemoryShard:
    """A shard that holds all its `rows`, and the source's `labels`. It reshuffles every epoch."""

    rows: FeatureMatrix
    labels: np.ndarray | None = None

    def iterate_batches(
        self, batch_size: int, seed: int, start_step: int, prepare: Prepare
    ) -> Iterator[Batch]:
        """Implement `Shard.iterate_batches`, with one permutation of the rows for each epoch."""
        all_rows = build_batch(prepare(self.rows), self.labels)
        row_count = self.rows.shape[0]
        if batch_size == row_count and self.labels is None:  # only resampling depends on the order
            yield from itertools.repeat(all_rows)
        start_epoch, skipped_batches = divmod(start_step, row_count // batch_size)
        for epoch in itertools.count(start_epoch):
            order = np.random.default_rng([seed, epoch]).permutation(row_count)
            batch_indices = order[: row_count - row_count % batch_size].reshape(-1, batch_size)
            yield from map(all_rows.select, batch_indices[skipped_batches:])
            skipped_batches = 0


@dataclass(frozen=True)
class DomainData:
    """One domain as a worker sees it.

    Attributes:
        shard: The worker's rows.
        row_count: The number of rows in all shards.
        sample: Fixed rows for statistics and scores, the same on every worker.
    """

    shard: Shard
    row_count: int
    sample: Batch


@dataclass(frozen=True)
class TrainingData:
    """One task as a worker sees it.

    Attributes:
        domains: The "source" and the "target".
        shape: The shape of one row.
        hold_out_rows: Source rows that no trial trains on.
        hold_out_labels: Their class indices.
        source_counts: The number of source rows by class name, in the order of the class indices.
        seed: The seed of the batches, and of the noise that a pack's trials share.
        target_prior: The target's estimated class prior, if there is an estimate.
    """

    domains: Mapping[str, DomainData]
    shape: Shape
    hold_out_rows: FeatureMatrix
    hold_out_labels: np.ndarray
    source_counts: Mapping[str, int]
    seed: int
    target_prior: tuple[float, ...] | None = None
