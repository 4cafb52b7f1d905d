"""Vectors need no preprocessing, only the right width."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dasweep.data.images import Images
from dasweep.data.table import Table
from dasweep.data.types import ChunkData
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.errors import BadInput
from dasweep.preprocessing.feature_blocks import FeatureBlock
from dasweep.preprocessing.number_format import NumberFormat


@dataclass(frozen=True)
class VectorPreprocessor:
    """Checks that rows have `width` finite values, and pads sparse rows to that width."""

    width: int

    @property
    def shape(self) -> Shape:
        """The shape of one row."""
        return (self.width,)

    @property
    def feature_blocks(self) -> list[FeatureBlock]:
        """The one index range of a row."""
        return [FeatureBlock("vector", None, 0, self.width)]

    def __call__(self, content: ChunkData) -> FeatureMatrix:
        """Return `content` as float32 rows."""
        if isinstance(content, Images):
            raise BadInput("the model was trained on vectors, not on images")
        if isinstance(content, Table):  # in column order, since vectors have no names
            content = _read_table(content)
        if isinstance(content, np.ndarray):
            values = rows = content.astype(np.float32)
        else:  # A sparse file does not state its width, and unseen features mean nothing.
            rows = sparse.csr_array(content, dtype=np.float32, copy=True)
            rows.resize(rows.shape[0], self.width)
            values = rows.data
        if rows.shape[1:] != self.shape:
            raise BadInput(f"the model needs the shape (rows, {self.width}), not {rows.shape}")
        if not np.isfinite(values).all():
            raise BadInput("the rows hold a missing or infinite value")
        return rows

    def describe(self) -> list[str]:
        """Return a line with the number of features."""
        return [f"vectors: {self.width:,} features"]


def _read_table(table: Table) -> np.ndarray:
    columns = zip(table.names, table.parse_numbers(table.names), strict=True)
    return np.array([NumberFormat().read(table, name, cells) for name, cells in columns]).T
