"""Two small domains from the 8 × 8 digits that ship with scikit-learn (Alpaydin and Kaynak, 1998).

No image is in both.
"""

import numpy as np
import pyarrow as pa

from dasweep.data.split import DomainSplits, LabeledSplit
from dasweep.data.types import Chunk


def load_clean() -> DomainSplits:
    """Return 700 unmodified digits."""
    images, labels = _load_shuffled_digits()
    return DomainSplits(_build_split("clean digits", images[:700], labels[:700]))


def load_distorted() -> DomainSplits:
    """Return the other digits, sheared, blurred and dimmed, as if from a poor scanner."""
    from scipy import ndimage

    images, labels = (part[700:] for part in _load_shuffled_digits())
    shear = [[1, 0, 0], [0, 1, 0], [0, 0.2, 1]]
    images = ndimage.affine_transform(images, shear, offset=(0, 0, -0.7), order=1, mode="nearest")
    images = 0.8 * ndimage.gaussian_filter(images, (0, 0.5, 0.5))
    return DomainSplits(
        _build_split("distorted digits", images[:700], labels[:700]),
        _build_split("distorted digits (test)", images[700:], labels[700:]),
    )


def _load_shuffled_digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits  # slow to import

    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    return digits.images[order] / 16, digits.target[order]


def _build_split(name: str, images: np.ndarray, labels: np.ndarray) -> LabeledSplit:
    chunk = Chunk(images.reshape(len(images), -1).astype(np.float32), pa.array(labels))
    return LabeledSplit(name, lambda: iter([chunk]))
