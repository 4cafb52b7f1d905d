"""The lock of a run in an object store, which has no locks: a file that its holder keeps changing.

It needs no clocks in agreement and no conditional writes, only listings that are up to date.
"""

import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dasweep.errors import BadInput
from dasweep.storage.file_cache import FileCache
from dasweep.storage.object_store import StoreError
from dasweep.storage.remote_path import RemotePath, get_local_path, upload

RENEWAL_INTERVAL = 2  # seconds
LEASE_TIMEOUT = 15  # seconds without a change, after which a lease's holder counts as dead


@contextmanager
def hold_lease(lock_path: RemotePath) -> Iterator[None]:
    """Hold a lease beside `lock_path`, or raise `BlockingIOError` if another process does.

    Should the lease pass to another process meanwhile, as after a long network partition, the
    next change through the store of `lock_path` raises `BadInput`.
    """
    lease, is_released = Lease(lock_path), threading.Event()

    def renew_until_released() -> None:
        while not is_released.wait(RENEWAL_INTERVAL):
            with suppress(StoreError, BadInput, OSError):  # `verify` reports what persists
                lease.renew()

    thread = threading.Thread(target=renew_until_released, daemon=True)
    try:
        lease.acquire()
    except StoreError as error:  # name the run, which the user gave, instead of the lease's file
        raise type(error)(str(lock_path.parent), error.cause) from None
    lock_path.cache.clear()  # the previous holder may have changed what was read so far
    lock_path.store.verify_lease = lease.verify
    try:
        thread.start()
        yield
    finally:
        lock_path.store.verify_lease = lambda: None
        is_released.set()
        thread.join()
        with suppress(StoreError):  # it expires
            lease.path.unlink()


class Lease:
    """One contender's file: `lock_path` with a unique suffix."""

    def __init__(self, lock_path: RemotePath) -> None:
        cache = FileCache(lock_path.store.origin)
        cache.store.outage_timeout = 0  # a renewal must know how long it took
        self.path = RemotePath.from_key(cache, f"{lock_path.key}.{uuid.uuid4().hex}")
        self._pattern = f"{lock_path.name}.*"
        self._renewal_time = 0.0  # by the wall clock, which also runs while a laptop sleeps
        self._mutex = threading.RLock()

    def acquire(self) -> None:
        """Take the lease, after waiting for any earlier one to expire."""
        if leases := self._read_leases():
            self._wait_for_expiry(leases)
        self._renewal_time = time.time()
        self._write_file()
        if self._list_paths() != [self.path]:  # of two that write at once, one or both see that
            self.path.unlink()
            raise BlockingIOError

    def verify(self) -> None:
        """Renew the lease if it may expire soon. Raise `BadInput` if it is lost."""
        with self._mutex:
            if self._is_overdue():
                self.renew()

    def renew(self) -> None:
        """Change the lease's file. Raise `BadInput` if another process has taken the lease."""
        with self._mutex:
            start_time = time.time()
            self._require_ownership()
            self._write_file()
            if self._is_overdue():  # it may have expired during the write
                self._require_ownership()
            self._renewal_time = start_time

    def _is_overdue(self) -> bool:
        return time.time() - self._renewal_time > LEASE_TIMEOUT / 2

    def _require_ownership(self) -> None:
        if self._list_paths() != [self.path]:
            raise BadInput(f"another launch has taken over {self.path.parent}")

    def _write_file(self) -> None:
        self.path.parent.mkdir()
        get_local_path(self.path).write_text(uuid.uuid4().hex)
        upload(self.path)

    def _list_paths(self) -> list[RemotePath]:
        return list(self.path.parent.glob(self._pattern))

    def _read_leases(self) -> dict[RemotePath, bytes]:
        self.path.cache.clear()
        leases = {}
        for path in self._list_paths():
            with suppress(FileNotFoundError):  # it was released just now
                leases[path] = path.read_bytes()
        return leases

    def _wait_for_expiry(self, leases: dict[RemotePath, bytes]) -> None:
        start_time, has_printed = time.monotonic(), False
        while (elapsed := time.monotonic() - start_time) < LEASE_TIMEOUT:
            if elapsed > 2 * RENEWAL_INTERVAL and not has_printed:
                print("Waiting for the lock of an earlier launch to expire", file=sys.stderr)
                has_printed = True
            time.sleep(RENEWAL_INTERVAL / 4)
            if not (current_leases := self._read_leases()):
                return
            if not current_leases.items() <= leases.items():
                raise BlockingIOError
        for path in leases:
            path.unlink()
