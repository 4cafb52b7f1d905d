"""Benchmark files: taken from `$DASWEEP_DATA` if they are there, otherwise downloaded."""

import os
import sys
from pathlib import Path

import pooch

from dasweep.errors import BadInput, Failure

RETRY_COUNT = 2
TIMEOUT_SECONDS = 60


class MissingDatasetError(BadInput):
    """A file that the user must download. The message says from where, and to which path."""


class DownloadError(Failure):
    """A download that failed. The message says where to put the file instead."""


def get_cache_directory() -> Path:
    """Return the user's cache directory for dasweep."""
    return Path(pooch.os_cache("dasweep"))


def get_data_directory() -> Path:
    """Return `$DASWEEP_DATA`, or else the cache directory."""
    return Path(os.environ.get("DASWEEP_DATA") or get_cache_directory()).expanduser().resolve()


def find_data_file(*names: str) -> Path | None:
    """Return the first of the relative paths `names` in the data or cache directory, if any."""
    directories = get_data_directory(), get_cache_directory()
    paths = (directory / name for directory in directories for name in names)
    return next((path for path in paths if path.exists()), None)


def download_file(name: str, url: str, known_hash: str) -> Path:
    """Return the data file `name`, downloading it from `url` if it is absent.

    `known_hash` is a SHA-256 hash, or `md5:...` where that is what the publisher gives.
    """
    if path := find_data_file(name):
        return path
    expected_path = get_data_directory() / name
    existing_parent = next(path for path in expected_path.parents if path.exists())
    path = expected_path if os.access(existing_parent, os.W_OK) else get_cache_directory() / name
    print(f"Downloading {url} to {path}", file=sys.stderr)
    try:
        return _download_with_retries(url, known_hash, path)
    except (OSError, ValueError) as error:
        cause = "its hash is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise DownloadError(
            f"could not download {url} ({cause}). Put that file at {expected_path}, "
            "or set DASWEEP_DATA to a directory that has it"
        ) from None


def require_manual_download(description: str, *names: str) -> Path:
    """Return the first of the data files `names` that exists. They have no stable URL.

    Otherwise raises `MissingDatasetError`, with `description` of what to download and from where.
    """
    if path := find_data_file(*names):
        return path
    raise MissingDatasetError(
        f"download {description}, and put it at {get_data_directory() / names[0]}"
    )


def _download_with_retries(url: str, known_hash: str, path: Path) -> Path:
    pooch.get_logger().setLevel("ERROR")
    registry = pooch.Pooch(
        path.parent, "", {path.name: known_hash}, {path.name: url}, retry_if_failed=RETRY_COUNT
    )
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    return Path(registry.fetch(path.name, downloader=downloader))
