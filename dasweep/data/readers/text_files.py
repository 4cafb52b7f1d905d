"""Opening text files, compressed or not."""

import bz2
import codecs
import gzip
import lzma
import zipfile
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from dasweep.errors import BadInput


def _open_zip_member(path: Path, mode: str, **text_options: Any) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"a zip archive must hold one file, and this holds {len(names)}")
    member = zipfile.Path(path, names[0])
    return member.open("rb") if mode == "rb" else member.open("r", **text_options)


DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip_member,
}
DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that names the format of `path`: `.csv` for `a.CSV.gz`."""
    is_compressed = path.suffix.lower() in DECOMPRESSORS
    return (Path(path.stem) if is_compressed else path).suffix.lower()


def open_text_file(path: Path, encoding: str) -> TextIO:
    """Open `path` for reading in `encoding`, with its line endings as they are."""
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise BadInput(f"unknown encoding '{encoding}'. Try utf-8, cp1252 or utf-16") from None
    open_file = DECOMPRESSORS.get(path.suffix.lower(), open)
    if name.startswith("utf-8"):
        name = "utf-8-sig"
    elif _is_non_ascii_utf8(open_file(path, "rb")):  # cp1252 would decode it, to the wrong text
        raise BadInput(
            f"{path}: is UTF-8 text, but the encoding setting is {encoding}. "
            "Give --encoding utf-8, or save all files in one encoding"
        )
    return open_file(path, "rt", encoding=name, newline="")


def _is_non_ascii_utf8(file: BinaryIO) -> bool:
    with file:
        try:
            return sum(not line.decode().isascii() for line in file) > 0
        except UnicodeDecodeError:
            return False
