"""Whole-file operations on the file system behind a URL, through `pyarrow.fs` and fsspec."""

import posixpath
import re
import shutil
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dasweep.errors import BadInput, Failure, is_disk_full
from dasweep.storage.urls import Origin, redact_urls

# Any other scheme goes to fsspec.
ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
# In these, an object appears whole or not at all, and needs no directory.
ATOMIC_SCHEMES = ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az")
PARTIAL_FILE_NAME = ".dasweep-{}.partial"
COPY_BYTES = 16 * 2**20  # of each read, which is one request
OUTAGE_TIMEOUT = 10 * 60  # seconds
RETRY_INTERVAL = 2  # seconds, after the retries that the client makes itself
DENIAL_PATTERN = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED|PermissionError"
    "|Forbidden|Unauthorized|UNAUTHENTICATED"
)
INVALID_URL_PATTERN = re.compile(
    "NO_SUCH_BUCKET|Protocol not known|Unexpected query parameter|NotImplementedError|ImportError"
    "|ADirectoryError"
)
# The exception's class, and Arrow's "When uploading object with key '...' in bucket '...': ".
ERROR_PREFIX_PATTERN = re.compile(r"^OSError: (When .*: (?=AWS Error))?")


class Entry(NamedTuple):
    """A file or a directory in a store."""

    key: str
    size: int | None
    is_directory: bool


class ObjectStore:
    """The file system at `origin`. Keys are relative to its bucket or host.

    Once the store `has_responded`, a request that fails is repeated for `outage_timeout` seconds.
    Until then, the cause is more likely a wrong URL, which must be reported at once. A request that
    the store rejects is never repeated.
    """

    def __init__(self, origin: Origin, has_responded: bool) -> None:
        self.origin, self.has_responded = origin, has_responded
        self.outage_timeout = OUTAGE_TIMEOUT
        self.verify_lease: Callable[[], None] = lambda: None  # called before each change

    def get_entry(self, key: str) -> Entry | None:
        """Return the file or directory `key`, if it exists."""

        def read_entry(filesystem: Any, path: str) -> Entry | None:
            file_info = filesystem.get_file_info(path)
            return None if file_info.type.name == "NotFound" else _build_entry(key, file_info)

        return self._request(key, read_entry)

    def list_entries(self, key: str, recursive: bool = False) -> list[Entry]:
        """Return what the directory `key` holds, with `recursive` at any depth."""
        from pyarrow.fs import FileSelector

        def list_directory(filesystem: Any, path: str) -> list[Entry]:
            entries = filesystem.get_file_info(FileSelector(path, True, recursive))
            names = (posixpath.relpath(f"/{entry.path}", f"/{path}") for entry in entries)
            return [
                _build_entry(posixpath.join(key, name), entry)
                for name, entry in zip(names, entries, strict=True)
                if name.partition("/")[0] not in (".", "..")  # a key can be any text
            ]

        return self._request(key, list_directory) or []

    def download_file(self, key: str, destination: Path) -> None:
        """Copy the file `key` to `destination`, unless it no longer exists."""

        def download(filesystem: Any, path: str) -> None:
            partial_path = destination.with_name(PARTIAL_FILE_NAME.format(uuid.uuid4().hex))
            try:
                if self.origin.scheme in ARROW_SCHEMES:
                    with filesystem.open_input_file(path) as file, partial_path.open("wb") as copy:
                        shutil.copyfileobj(file, copy, COPY_BYTES)
                else:  # it needs no range requests, which many HTTP servers lack
                    filesystem.handler.fs.get_file(path, str(partial_path))
                if destination.exists():  # in place, since TensorBoard keeps its files open
                    shutil.copyfile(partial_path, destination)
                else:
                    partial_path.replace(destination)
            finally:
                partial_path.unlink(missing_ok=True)

        self._request(key, download)

    def upload_file(self, source: Path, key: str) -> None:
        """Replace the file `key` with a copy of `source`, in one step."""

        def upload(filesystem: Any, path: str) -> None:
            self.verify_lease()
            if self.origin.scheme in ATOMIC_SCHEMES:
                return _write_file(filesystem, path, source)
            directory = posixpath.dirname(path)
            partial_path = posixpath.join(directory, PARTIAL_FILE_NAME.format(uuid.uuid4().hex))
            filesystem.create_dir(directory)
            _write_file(filesystem, partial_path, source)
            filesystem.move(partial_path, path)

        self._request(key, upload, missing_ok=False)

    def delete_file(self, key: str) -> None:
        """Delete the file `key`, if it exists."""

        def delete(filesystem: Any, path: str) -> None:
            self.verify_lease()
            filesystem.delete_file(path)

        self._request(key, delete)

    @contextmanager
    def stop_retries_on_interrupt(self) -> Iterator[None]:
        """After Ctrl-C in the block, neither other threads nor the cleanup wait for an outage."""
        try:
            yield
        except KeyboardInterrupt:
            self.outage_timeout = 0
            raise

    @cached_property
    def _arrow_filesystem(self) -> tuple[Any, str]:
        from pyarrow.fs import FileSystem

        url = self.origin.format_url("")
        if self.origin.scheme == "s3":  # a small file then takes one request instead of three
            url += f"{'&' if self.origin.query else '?'}allow_delayed_open=true"
        return FileSystem.from_uri(url)

    def _resolve_key(self, key: str) -> tuple[Any, str]:
        if self.origin.scheme in ARROW_SCHEMES:
            filesystem, root = self._arrow_filesystem
            return filesystem, posixpath.join(root or "/", key)
        import fsspec
        from pyarrow.fs import FSSpecHandler, PyFileSystem

        options = {"use_listings_cache": False}  # other processes write too
        if self.origin.scheme.startswith("http") and self.origin.query:
            options["encoded"] = True  # a signature covers the URL as it was typed
        filesystem, path = fsspec.url_to_fs(self.origin.format_url(key), **options)
        return PyFileSystem(FSSpecHandler(filesystem)), path

    def _request[T](
        self, key: str, operation: Callable[[Any, str], T], missing_ok: bool = True
    ) -> T | None:
        """Return `operation(file system, path of key)`, or with `missing_ok` None if not found."""
        deadline, result = None, None
        with self.stop_retries_on_interrupt():
            while True:
                try:
                    result = operation(*self._resolve_key(key))
                    break
                except Exception as error:  # each fsspec backend has its own exception types
                    if missing_ok and isinstance(error, FileNotFoundError):
                        break
                    deadline = self._handle_error(key, error, deadline)
                time.sleep(RETRY_INTERVAL)
        if not (result or self.has_responded) and self.origin.scheme == "s3":
            self._require_bucket()
        self.has_responded = True
        return result

    def _require_bucket(self) -> None:
        """Arrow reports a key in a missing bucket as an ordinary missing key."""
        filesystem, bucket = self._arrow_filesystem
        with suppress(OSError):  # the credentials may cover only a prefix
            if filesystem.get_file_info(bucket).type.name == "NotFound":
                raise BadInput(f"the bucket {self.origin.format_public_url('')} does not exist")

    def _handle_error(self, key: str, error: Exception, deadline: float | None) -> float:
        """Raise, or return the time until which the request may be repeated."""
        if isinstance(error, BadInput):  # from `verify_lease`
            raise error
        cause = error.cause if isinstance(error, StoreError) else self._redact_error(error)
        url = self.origin.format_public_url(key)
        # `from None`, since the library's message can hold the URL's credentials.
        if is_disk_full(cause):
            raise OSError(cause) from None
        if DENIAL_PATTERN.search(cause):
            advice = f"Check the credentials for {self.origin.format_public_url('')}"
            raise RejectedRequest(url, f"{cause}. {advice}") from None
        if INVALID_URL_PATTERN.search(cause):
            raise RejectedRequest(url, cause) from None
        failure = StoreError(url, cause)
        is_overdue = deadline and time.monotonic() > deadline
        if is_overdue or not (self.has_responded and self.outage_timeout):
            raise failure from None
        if not deadline:
            minutes = self.outage_timeout / 60
            print(f"Retrying for up to {minutes:g} minutes: {failure}", file=sys.stderr)
        return deadline or time.monotonic() + self.outage_timeout

    def _redact_error(self, error: Exception) -> str:
        text = redact_urls(" ".join(traceback.format_exception_only(error)[0].split()))
        for secret in filter(None, (self.origin.password, self.origin.query)):
            text = text.replace(secret, "***")
        return ERROR_PREFIX_PATTERN.sub("", text).removesuffix(".")


class StoreError(Failure):
    """A request for `url` failed with the message `cause`."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(url, cause)
        self.url, self.cause = url, cause

    def __str__(self) -> str:
        return f"cannot access {self.url}: {self.cause}"


class RejectedRequest(StoreError, BadInput):
    """A request failed because of its `url` or its credentials, so repeating it cannot help."""


def _build_entry(key: str, file_info: Any) -> Entry:
    return Entry(key, file_info.size, file_info.type.name == "Directory")


def _write_file(filesystem: Any, path: str, source: Path) -> None:
    """`pyarrow.fs.copy_files` would ignore the error of an upload, which comes on closing."""

    def copy_content() -> None:
        with source.open("rb") as file, filesystem.open_output_stream(path, None) as stream:
            shutil.copyfileobj(file, stream, COPY_BYTES)

    with ThreadPoolExecutor(1) as pool:  # in this thread, Ctrl-C would commit a part of the file
        pool.submit(copy_content).result()
