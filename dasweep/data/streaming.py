"""A worker's part of a prepared domain: held in memory if it fits, and otherwise streamed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from dasweep.data.prepared import PreparedDomain, PreparedTask
from dasweep.engine.training_data import InMemoryShard, LabeledBatch, Prepare, Shard, UnlabeledBatch
from dasweep.storage.parquet import read_table


def fits_in_cache(domain: PreparedDomain, cache_mb: int) -> bool:
    """Return whether one shard of `domain` takes at most `cache_mb` mebibytes."""
    return domain.byte_count / domain.worker_count <= cache_mb * 2**20


def load_shard(task: PreparedTask, tables: Iterable[pa.Table]) -> InMemoryShard:
    """Return the rows in `tables`, which are parts of a domain of `task`, as one shard."""
    return InMemoryShard(*task.decode_rows(pa.concat_tables(tables)))


def open_local_shards(task: PreparedTask, cache_mb: int) -> dict[str, Shard]:
    """Return each domain of `task` as one shard, streamed if it is larger than `cache_mb`.

    This serves a job with one worker, whose start Ray Data would delay by seconds.
    """

    def cycle_parts(parts: Sequence[Path]) -> Iterator[pa.Table]:
        return map(read_table, itertools.cycle(parts))

    return {
        name: load_shard(task, map(read_table, domain.part_paths))
        if fits_in_cache(domain, cache_mb)
        else StreamingShard(task, domain.part_paths, cycle_parts)
        for name, domain in task.domains.items()
    }


@dataclass(frozen=True)
class StreamingShard:
    """Streams the `parts` of a domain of `task`. Each is a random sample, and is shuffled alone."""

    task: PreparedTask
    parts: Sequence[Path]
    stream: Callable[[Sequence[Path]], Iterator[pa.Table]]  # cycles through the parts forever

    def iterate_batches(
        self, batch_size: int, seed: int, start_step: int, prepare: Prepare
    ) -> Iterator[LabeledBatch | UnlabeledBatch]:
        """Yield batches of `batch_size` rows without end, from `start_step` on.

        `seed` determines their order, and the rows have passed through `prepare`.
        """
        rng, buffered_tables = np.random.default_rng(seed), []
        parts = [self.parts[index] for index in rng.permutation(len(self.parts)).tolist()]
        skip_count = start_step
        for table in self.stream(parts):
            buffered_tables.append(table)
            if not (batch_count := sum(map(len, buffered_tables)) // batch_size):
                continue
            shuffle_seed = int(rng.integers(2**32))
            if skip_count < batch_count:
                shard = load_shard(self.task, buffered_tables)
                batches = shard.iterate_batches(batch_size, shuffle_seed, skip_count, prepare)
                yield from itertools.islice(batches, batch_count - skip_count)
            skip_count, buffered_tables = max(0, skip_count - batch_count), []
