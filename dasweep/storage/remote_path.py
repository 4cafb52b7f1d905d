"""Paths that are URLs. All code reads and writes local files: a remote one has a local copy.

A reader gets the copy by opening the path, or through `download`. A writer writes to
`get_local_path` and then calls `upload`, as `storage.io` does. For a local path, these three
functions do nothing.
"""

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from dasweep.storage.file_cache import FileCache
from dasweep.storage.object_store import Entry, ObjectStore
from dasweep.storage.urls import Origin, is_url

DOWNLOAD_THREAD_COUNT = 8
# `Path("s3://bucket")` is `s3:/bucket`, which must not become a local directory named `s3:`.
COLLAPSED_SCHEME_PATTERN = re.compile(r"^[a-z][a-z0-9+.-]+:/(?!/)")


class RemotePath(Path):
    """A file or directory in the store of `cache`. `segments` lead to its copy in `cache`.

    `str` gives its URL without credentials, and `os.fspath` downloads it and gives the copy. A
    file is downloaded once. Whatever has no copy yet is looked up in the store, every time.
    """

    def __init__(self, *segments: Any, cache: FileCache) -> None:
        super().__init__(*segments)
        self.cache = cache

    @classmethod
    def from_key(cls, cache: FileCache, key: str) -> RemotePath:
        """Return the path of `key` in the store of `cache`."""
        return cls(cache.root, key, cache=cache)

    @property
    def store(self) -> ObjectStore:
        """The store that holds the file."""
        return self.cache.store

    @property
    def key(self) -> str:
        """The file's name in its store."""
        parts = self.parts[len(self.cache.root.parts) :]
        return posixpath.normpath(posixpath.join("/", *parts)).lstrip("/")

    def reuse_credentials(self, other: Path) -> RemotePath:
        """Return this path with the login and query of `other`, if both are in one bucket."""
        if isinstance(other, RemotePath) and RemotePath.from_key(other.cache, self.key) == self:
            return RemotePath.from_key(other.cache, self.key)
        return self

    def with_segments(self, *segments: Any) -> Any:
        path = Path(*segments)
        return RemotePath(path, cache=self.cache) if path.is_relative_to(self.cache.root) else path

    def __str__(self) -> str:
        return self.store.origin.format_public_url(self.key)

    def __fspath__(self) -> str:
        return str(download(self))

    def __reduce__(self) -> tuple[Any, tuple[FileCache, str]]:
        return RemotePath.from_key, (self.cache, self.key)

    def resolve(self, strict: bool = False) -> RemotePath:
        return self

    def is_symlink(self) -> bool:
        return False

    def exists(self, **_: Any) -> bool:
        return get_local_path(self).is_file() or bool(self.store.get_entry(self.key))

    def is_dir(self, **_: Any) -> bool:
        entry = None if get_local_path(self).is_file() else self.store.get_entry(self.key)
        return bool(entry and entry.is_directory)

    def is_file(self, **_: Any) -> bool:
        return self.exists() and not self.is_dir()

    def mkdir(self, *_: Any, **__: Any) -> None:
        """Create the local directory. In the store, it appears with its first file."""
        get_local_path(self).mkdir(parents=True, exist_ok=True)

    def open(self, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        assert mode in ("r", "rb"), "a write must go through storage.io, which uploads it"
        return download(self).open(mode, *arguments, **options)

    def unlink(self, missing_ok: bool = True) -> None:
        self.store.delete_file(self.key)
        get_local_path(self).unlink(missing_ok=True)

    def glob(self, pattern: Any, **_: Any) -> Iterator[RemotePath]:
        name, _separator, remainder = pattern.partition("/")
        if name == "**":
            entries = self.store.list_entries(self.key, recursive=True)
            keys = [entry.key for entry in entries if PurePosixPath(entry.key).match(remainder)]
            return (RemotePath.from_key(self.cache, key) for key in keys)
        if glob.has_magic(name):
            names = [posixpath.basename(entry.key) for entry in self.store.list_entries(self.key)]
            paths = [self / match for match in fnmatch.filter(names, name)]
        else:
            paths = [self / name] if remainder or (self / name).exists() else []
        return (m for path in paths for m in path.glob(remainder)) if remainder else iter(paths)

    def rglob(self, pattern: Any, **_: Any) -> Iterator[RemotePath]:
        return self.glob(f"**/{pattern}")


def parse_path(location: str | os.PathLike[str]) -> Path:
    """Return `location`, a local path or a URL, as a path. Nothing is accessed."""
    if isinstance(location, RemotePath):
        return location
    if (text := os.fspath(location)).startswith("file:/"):
        return Path(unquote(text.removeprefix("file:").removeprefix("//")))
    if not is_url(text := COLLAPSED_SCHEME_PATTERN.sub(r"\g<0>/", text)):
        return Path(text)
    origin, key = Origin.from_url(text)
    return RemotePath.from_key(FileCache(origin), key)


def format_location(path: Path) -> str:
    """Return the text from which `parse_path` rebuilds `path`, with any credentials."""
    return path.store.origin.format_url(path.key) if isinstance(path, RemotePath) else str(path)


def get_local_path(path: Path) -> Path:
    """Return the file on this machine that stands for `path`, without downloading it."""
    return path.cache.get_local_path(path.key) if isinstance(path, RemotePath) else path


def download(path: Path) -> Path:
    """Return the local file or directory for `path`, after downloading it if it has no copy."""
    local_path = get_local_path(path)
    if not isinstance(path, RemotePath) or local_path.is_file():
        return local_path
    if path.key not in path.cache.downloaded_directories:
        entry = path.store.get_entry(path.key)
        if entry and entry.is_directory:
            download_directory(path)
        elif entry:
            _download_entry(path.cache, entry)
    return local_path


def download_directory(path: Path) -> None:
    """Download the files below `path` that have no copy, or whose size has changed."""
    if not isinstance(path, RemotePath):
        return
    path.mkdir()
    entries = [e for e in path.store.list_entries(path.key, recursive=True) if not e.is_directory]
    with ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT) as pool, path.store.stop_retries_on_interrupt():
        list(pool.map(lambda entry: _download_entry(path.cache, entry), entries))
    path.cache.downloaded_directories.add(path.key)


def upload(path: Path) -> None:
    """Replace the file `path` in its store with its local copy."""
    if isinstance(path, RemotePath):
        path.store.upload_file(get_local_path(path), path.key)


def _download_entry(cache: FileCache, entry: Entry) -> None:
    local_path = cache.get_local_path(entry.key)
    if not (local_path.is_file() and local_path.stat().st_size == entry.size):
        local_path.parent.mkdir(parents=True, exist_ok=True)
        cache.store.download_file(entry.key, local_path)
