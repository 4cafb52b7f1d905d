"""Matrices `[row, feature]` on the host: dense or sparse float32, or flattened uint8 images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

type Shape = tuple[int, ...]  # of one row: (features,) or (size, size, channels)
type FeatureMatrix = np.ndarray | sparse.csr_array


def stack_rows(parts: Sequence[Any]) -> Any:
    """Concatenate `parts`, which are all dense or all sparse. A single part is not copied."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts) if sparse.issparse(parts[0]) else np.concatenate(parts)


def compute_mean_variance(rows: FeatureMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the population variance of each column of `rows`."""
    if sparse.issparse(rows):
        float64_rows = sparse.csr_array(rows, dtype=np.float64)
        mean = float64_rows.mean(0)
        variance = float64_rows.power(2).mean(0) - mean**2
        variance[variance < 1e-10 * mean**2] = 0  # the rounding error of a constant column
    else:
        mean = rows.mean(0, dtype=np.float64)
        variance = np.square(rows - mean.astype(np.float32)).mean(0, dtype=np.float64)
    return mean.astype(np.float32), variance.astype(np.float32)
