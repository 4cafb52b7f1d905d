"""Finding evaluation rows that have the same features as a training row."""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from dasweep.engine.feature_matrix import FeatureMatrix


def hash_rows(chunks: Iterable[FeatureMatrix], as_sparse: bool) -> np.ndarray:
    """Return a 64-bit hash of each row in `chunks`, comparable within this process.

    `as_sparse` hashes the nonzero values and their indices, so that a dense row and its sparse
    copy match.
    """
    hash_chunk = _hash_sparse_rows if as_sparse else _hash_dense_rows
    return np.concatenate([np.array(hash_chunk(rows), np.int64) for rows in chunks])


def _hash_dense_rows(rows: FeatureMatrix) -> list[int]:
    return [hash(row.tobytes()) for row in rows]


def _hash_sparse_rows(rows: FeatureMatrix) -> list[int]:
    matrix = sparse.csr_array(rows, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = np.stack([matrix.indices.astype(np.int32), matrix.data.view(np.int32)], 1)
    bounds = itertools.pairwise(matrix.indptr.tolist())
    return [hash(entries[start:end].tobytes()) for start, end in bounds]
