"""The temporary directory that holds a process's copies of remote files."""

import shutil
import tempfile
import threading
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from dasweep.storage.object_store import ObjectStore
from dasweep.storage.urls import Origin

DIRECTORY_PREFIX = "dasweep-cache-"
LOCK_FILE, FILES_DIRECTORY = "lock", "files"


class FileCache:
    """Copies of files of the store at `origin`, deleted with this object.

    A pickled cache is empty, so a job reads the store anew on whichever node runs it.
    `has_responded` is as for `ObjectStore`.
    """

    def __init__(self, origin: Origin, has_responded: bool = False) -> None:
        self.store = ObjectStore(origin, has_responded)
        name = f"{DIRECTORY_PREFIX}{uuid.uuid4().hex}"
        self.root = Path(tempfile.gettempdir(), name, FILES_DIRECTORY)
        self.downloaded_directories: set[str] = set()  # keys
        self._creation_lock = threading.Lock()

    def get_local_path(self, key: str) -> Path:
        """Return the path for the copy of `key`, whose directory may not exist yet."""
        with self._creation_lock:
            if not self.root.exists():
                self._create_directory()
        return self.root / key

    def clear(self) -> None:
        """Delete all copies."""
        self.downloaded_directories.clear()
        for path in self.root.glob("*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def __reduce__(self) -> tuple[type, tuple[Origin, bool]]:
        return FileCache, (self.store.origin, self.store.has_responded)

    def _create_directory(self) -> None:
        from filelock import FileLock

        _delete_abandoned_caches()
        self.root.parent.mkdir(mode=0o700)
        self._lock = FileLock(self.root.with_name(LOCK_FILE), thread_local=False)
        self._lock.acquire()
        self.root.mkdir()  # only now can another process take the directory for abandoned
        weakref.finalize(self, shutil.rmtree, self.root.parent, ignore_errors=True)


def _delete_abandoned_caches() -> None:
    """Delete the caches of this machine's killed processes."""
    from filelock import FileLock

    for root in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*/{FILES_DIRECTORY}"):
        with suppress(OSError), FileLock(root.with_name(LOCK_FILE), timeout=0):
            shutil.rmtree(root.parent)
