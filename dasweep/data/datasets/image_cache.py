"""Benchmark images are decoded once, into a cache of bytes."""

import hashlib
import io
import pickle
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from dasweep.data.datasets.download import get_cache_directory
from dasweep.data.images import Images
from dasweep.data.split import LabeledSplit
from dasweep.data.types import CHUNK_ROWS, Chunk
from dasweep.errors import BadInput
from dasweep.storage.io import open_atomic_path

DecodedArrays = dict[str, np.ndarray]  # images [row, y, x(, channel)], labels, and perhaps groups

_DECODE_ERRORS = (OSError, ValueError, KeyError, EOFError, pickle.UnpicklingError)


def load_cached_split(
    name: str, decode: Callable[..., DecodedArrays], *paths: Path
) -> LabeledSplit:
    """Return the split `name` that `decode(*paths)` gives, decoded only if `paths` changed."""
    files = sorted(file for path in paths for file in (path, *path.glob("*")))
    file_signature = repr([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    directory = (
        get_cache_directory()
        / "decoded"
        / f"{name}-{hashlib.sha256(file_signature.encode()).hexdigest()[:12]}"
    )
    if not (directory / "labels.npy").exists():
        try:
            arrays = decode(*paths)
        except (*_DECODE_ERRORS, tarfile.TarError, zipfile.BadZipFile) as error:
            raise BadInput(f"{paths[0]} is damaged or not the official file: {error!r}") from None
        for key in sorted(arrays):  # the labels come last, and mark success
            with (
                open_atomic_path(directory / f"{key}.npy") as temporary,
                temporary.open("wb") as file,
            ):
                np.save(file, np.ascontiguousarray(arrays[key]))
    arrays = {path.stem: np.load(path, mmap_mode="r") for path in directory.glob("*.npy")}

    def read_chunks() -> Iterator[Chunk]:
        for start in range(0, len(arrays["labels"]), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            yield Chunk(Images(arrays["images"][part]), pa.array(arrays["labels"][part].tolist()))

    return LabeledSplit(name, read_chunks, arrays.get("groups"))


def read_archive_members(pattern: str, *paths: Path) -> dict[str, bytes]:
    """Return the files in the directories or archives `paths`, by what `pattern` matched."""
    return {key: content for path in paths for key, content in _iterate_members(pattern, path)}


def _iterate_members(pattern: str, path: Path) -> Iterator[tuple[str, bytes]]:
    match_name = re.compile(f"(?:^|/)({pattern})$").search
    if path.is_dir():
        yield from (
            (m[1], f.read_bytes()) for f in path.rglob("*") if (m := match_name(f.as_posix()))
        )
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            yield from (
                (m[1], zipped.read(name)) for name in zipped.namelist() if (m := match_name(name))
            )
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                if (m := match_name(member.name)) and (file := archive.extractfile(member)):
                    yield m[1], file.read()


def decode_image(content: bytes) -> Image.Image:
    """Return the image file `content` as RGB."""
    return Image.open(io.BytesIO(content)).convert("RGB")


def resize_images(images: Iterable[Image.Image], size: int) -> np.ndarray:
    """Return `images` as one array, each resized to `size` × `size`."""
    return np.stack([np.asarray(i.resize((size, size), Image.Resampling.BILINEAR)) for i in images])
