"""What a reader yields: chunks of vectors, table rows or images, with their labels apart."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dasweep.data.images import Images
from dasweep.data.table import Table
from dasweep.engine.feature_matrix import FeatureMatrix

CHUNK_ROWS = 4096

type ChunkData = FeatureMatrix | Table | Images


class Chunk(NamedTuple):
    """Consecutive rows of one file."""

    content: ChunkData  # never holds the labels
    labels: pa.Array  # null where a row has none
    passthrough_columns: pa.Table | None = None  # the columns that a file of predictions repeats
    notes: Mapping[str, int] = MappingProxyType({})  # counts of what the reader skipped
    non_data_row_count: int = 0  # headers, totals and rows of units. They have no label

    def select_rows(self, mask: np.ndarray) -> Chunk:
        """Return the rows where `mask` is true."""
        content, indices = self.content, np.flatnonzero(mask)
        if isinstance(content, Table):
            content = content.select_rows(mask)
        elif isinstance(content, Images):
            content = Images([content.items[index] for index in indices.tolist()])
        else:
            content = content[indices]
        passthrough_columns = (
            None if self.passthrough_columns is None else self.passthrough_columns.filter(mask)
        )
        labels = self.labels.filter(mask)
        return self._replace(
            content=content, labels=labels, passthrough_columns=passthrough_columns
        )


def get_modality(content: ChunkData) -> str:
    """Return what `content` is, for messages: a table, images or vectors."""
    return {Table: "a table", Images: "images"}.get(type(content), "vectors")
