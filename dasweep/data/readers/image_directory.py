"""Directories of images. The subdirectories at the level where paths diverge are the classes."""

import functools
import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from PIL import Image

from dasweep.data.images import Images, decode_image
from dasweep.data.read_options import ReadOptions
from dasweep.data.types import Chunk
from dasweep.errors import BadInput
from dasweep.storage.remote_path import download

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
)
SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini")
SPLIT_NAMES = {"train", "test", "val", "valid", "validation"}
MAX_PIXELS = 80_000_000
CHUNK_IMAGES = 256


def read_image_directory(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the images below `path`. Those of a class in `options.missing` have no label.

    The first chunk's notes count every file that is left out.
    """
    path, files, notes = download(path), [], Counter[str]()
    for file in sorted(list_visible_files(path)):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            files.append(file)
        else:
            notes[f"{file.suffix.lower() or 'other'} file(s) left out: not an image format"] += 1
    if not files:
        raise ValueError(
            f"is a directory without images ({', '.join(IMAGE_SUFFIXES)}) or Parquet files"
        )
    root = Path(os.path.commonpath([file.parent for file in files]))
    classes = {file: file.relative_to(root).parts[0] for file in files if file.parent != root}
    if len(classes) == len(files) and {name.lower() for name in classes.values()} <= SPLIT_NAMES:
        raise ValueError("holds splits, not classes. Give one of its subdirectories")
    classes = {file: name for file, name in classes.items() if name not in (options.missing or ())}
    readable_files = [file for file in files if _is_readable(file, file.lstat().st_mtime_ns)]
    notes["unreadable image(s) left out"] = len(files) - len(readable_files)
    for batch in itertools.batched(readable_files, CHUNK_IMAGES):
        names = [os.fsencode(file.relative_to(path)).decode(errors="replace") for file in batch]
        labels = pa.array([classes.get(file) for file in batch], pa.string())
        yield Chunk(Images(batch), labels, pa.table({"file": names}), +notes)
        notes.clear()


def list_visible_files(path: Path) -> Iterator[Path]:
    """Yield the files below `path`, except hidden ones and those that operating systems add."""
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith((".", "__MACOSX", "_temporary"))
        ]
        for name in names:
            if not name.startswith(".") and name.lower() not in SYSTEM_FILE_NAMES:
                yield Path(directory, name)


@functools.cache  # a directory is read in several passes
def _is_readable(file: Path, modification_time: int) -> bool:
    try:
        with Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
        decode_image(file, min_size=1)
    except Image.DecompressionBombError:
        raise BadInput(f"{file}: an image may have at most {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError) as error:
        print(f"Left out {file}: {error}", file=sys.stderr)
        return False
    return True
