"""The errors that users see as one line."""

DISK_FULL_MARKERS = ("No space left on device", "Disk quota exceeded")
OUT_OF_MEMORY_MARKERS = ("MemoryError", "out of memory", "allocate memory")


class Failure(Exception):
    """The run could not finish. Exit status 1."""


class BadInput(Failure):
    """The user's input or credentials are invalid. Exit status 2."""


def is_disk_full(traceback: str) -> bool:
    """Return whether a full disk caused `traceback`. Workers pass their errors on as text."""
    return any(marker in traceback for marker in DISK_FULL_MARKERS)


def is_out_of_memory(traceback: str) -> bool:
    """Return whether a failed allocation caused `traceback`."""
    return any(marker in traceback for marker in OUT_OF_MEMORY_MARKERS)


def describe_resource_error(traceback: str) -> str | None:
    """Return what to tell the user if a full disk or a failed allocation caused `traceback`."""
    if is_disk_full(traceback):
        return "the disk is full. Free some space and launch again: the run resumes"
    if is_out_of_memory(traceback):
        return (
            "out of memory. Lower resources.pack_size or resources.cache_mb, or raise "
            "resources.gpus_per_worker or resources.cpus_per_worker, and launch again"
        )
    return None
