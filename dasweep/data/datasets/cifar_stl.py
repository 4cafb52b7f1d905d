"""The nine classes that CIFAR-10 (Krizhevsky, 2009) and STL-10 (Coates et al., 2011) share."""

import io
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dasweep.data.datasets.download import download_file, find_data_file
from dasweep.data.datasets.image_cache import (
    DecodedArrays,
    load_cached_split,
    read_archive_members,
    resize_images,
)
from dasweep.data.split import DomainSplits

CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
STL_CLASSES = "airplane bird automobile cat deer dog horse monkey ship truck"
CIFAR_ARCHIVE = (
    "cifar-10-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "md5:c58f30108f718f92721af3b95e74349a",
)
STL_ARCHIVE = (
    "stl10_binary.tar.gz",
    "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
    "md5:91f7769df0f17e558f3565bffb0c7dfb",
)


def load_cifar9() -> DomainSplits:
    """Return CIFAR-10 without its frogs."""
    path = find_data_file("cifar-10-batches-py") or download_file(*CIFAR_ARCHIVE)
    parts = {"train": r"data_batch_\d", "test": "test_batch"}
    return DomainSplits(
        *(
            load_cached_split(f"cifar9-{k}", partial(_decode_cifar, v), path)
            for k, v in parts.items()
        )
    )


def load_stl9() -> DomainSplits:
    """Return STL-10 without its monkeys, resized to 32 × 32."""
    path = find_data_file("stl10_binary") or download_file(*STL_ARCHIVE)
    return DomainSplits(
        *(
            load_cached_split(f"stl9-{part}", partial(_decode_stl, part), path)
            for part in ("train", "test")
        )
    )


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.zeros(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
        }
        if module.split(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it references the forbidden global {module}.{name}")
        return allowed[name]


def _decode_cifar(pattern: str, path: Path) -> DecodedArrays:
    files = read_archive_members(pattern, path)
    batches = [
        _RestrictedUnpickler(io.BytesIO(files[k]), encoding="latin1").load() for k in sorted(files)
    ]
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch["labels"] for batch in batches])
    return _select_shared_classes(
        np.moveaxis(images, 1, -1), np.array(CIFAR_CLASSES.split())[labels]
    )


def _decode_stl(part: str, path: Path) -> DecodedArrays:
    files = read_archive_members(rf"{part}_[Xy]\.bin", path)
    pixels, labels = (np.frombuffer(files[f"{part}_{name}.bin"], np.uint8) for name in "Xy")
    images = (Image.fromarray(image.T) for image in pixels.reshape(-1, 3, 96, 96))
    return _select_shared_classes(
        resize_images(images, 32), np.array(STL_CLASSES.split())[labels - 1]
    )


def _select_shared_classes(images: np.ndarray, labels: np.ndarray) -> DecodedArrays:
    is_shared = ~np.isin(labels, ["frog", "monkey"])
    return {"images": images[is_shared], "labels": labels[is_shared]}
