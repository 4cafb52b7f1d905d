"""Settings of the processes that train. This module imports nothing slow."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# A step frees and allocates several arrays of megabytes. By default glibc returns each to the
# system and faults it in again, page by page.
ALLOCATOR_ENV = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=2147483648"
    ":glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1"
}
# The driver shares its cores with the workers, so its idle threads must sleep and not spin.
DRIVER_ENV = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}


def raise_gc_threshold() -> None:
    """Collect garbage less often. That cuts a quarter off the imports of PyTorch and Ray."""
    gc.set_threshold(100_000)


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` for the duration of the block."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
