"""Rows on a worker's device. Sparse matrices stay on the host, and are indexed there."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dasweep.engine.feature_matrix import FeatureMatrix, stack_rows

type DeviceRows = Tensor | sparse.csr_array


def concatenate_rows(parts: Sequence[Any]) -> DeviceRows:
    """Concatenate `parts`. Tensors are always copied: a custom network may mutate its input."""
    return torch.cat(list(parts)) if isinstance(parts[0], Tensor) else stack_rows(parts)


def select_rows(rows: DeviceRows, indices: np.ndarray) -> DeviceRows:
    """Return `rows[indices]`."""
    if isinstance(rows, Tensor):  # three times faster than indexing
        return rows.index_select(0, torch.as_tensor(indices, device=rows.device))
    return rows[indices]


def to_dense_tensor(rows: FeatureMatrix | Tensor, device: torch.device) -> Tensor:
    """Return `rows` as a dense tensor on `device`."""
    dense_rows = rows.toarray() if isinstance(rows, sparse.csr_array) else rows
    return torch.as_tensor(dense_rows, device=device)
