"""Ray Train workers read their shards through Ray Data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import ray

from dasweep.data.prepared import PreparedDomain, PreparedTask
from dasweep.data.streaming import StreamingShard, fits_in_cache, load_shard
from dasweep.engine.training_data import Shard

Blocks = Mapping[tuple[PreparedDomain, int], list[ray.ObjectRef]]  # by domain and worker

PREFETCH_BYTES = 64 * 2**20  # for each streamed shard


def load_blocks(tasks: Iterable[PreparedTask], cache_mb: int) -> Blocks:
    """Put each shard of `tasks` of at most `cache_mb` into Ray's object store.

    Call it before the workers hold every core.
    """
    return {
        (domain, rank): _build_dataset(domain.get_shard_paths(rank)).materialize().to_arrow_refs()
        for domain in {domain for task in tasks for domain in task.domains.values()}
        if fits_in_cache(domain, cache_mb)
        for rank in range(domain.worker_count)
    }


def open_shards(task: PreparedTask, blocks: Blocks, rank: int) -> dict[str, Shard]:
    """Return the shards of `task` for the worker `rank`: from `blocks`, or else streamed."""
    return {
        name: load_shard(task, ray.get(blocks[domain, rank]))
        if (domain, rank) in blocks
        else StreamingShard(task, domain.get_shard_paths(rank), _stream_parts)
        for name, domain in task.domains.items()
    }


def _stream_parts(parts: Sequence[Path]) -> Iterator[pa.Table]:
    # A split runs Ray Data's busy executor in an actor, where it cannot hold this process's GIL.
    (stream,) = _build_dataset(parts).streaming_split(1)
    while True:
        yield from stream.iter_batches(batch_size=None, batch_format="pyarrow")


def _build_dataset(parts: Sequence[Path]) -> Any:
    from ray import data  # slow to import, and a worker with cached shards does without it
    from ray.data.block import BlockMetadata

    def read_part(part: Path) -> list[pa.Table]:  # nested, so that a reader imports no PyTorch
        return [pq.ParquetFile(part).read()]

    # `read_parquet` plans with tasks that each need a core, and waits forever while the training
    # workers hold them all. This source needs none, and gives one block for each part.
    class ParquetPartsDatasource(data.Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, *_: Any, **__: Any) -> list[data.ReadTask]:
            empty_metadata = BlockMetadata(None, None, None, None)
            return [data.ReadTask(partial(read_part, part), empty_metadata) for part in parts]

    dataset = data.read_datasource(
        ParquetPartsDatasource(),
        num_cpus=0,
        compute=data.TaskPoolStrategy(size=1),
        override_num_blocks=len(parts),
    )
    options = dataset.context.execution_options
    options.preserve_order = True
    options.resource_limits = options.resource_limits.copy(object_store_memory=PREFETCH_BYTES)
    return dataset
