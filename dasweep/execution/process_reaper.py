"""A process that cleans up after a local Ray, however its driver ends.

Without it, Ray's agents outlive a killed driver by a minute, its workers keep writing for some
seconds, and its temporary directory is never deleted.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

TAG_VARIABLE = "DASWEEP_RAY_DIRECTORY"
MAX_SCAN_COUNT = 100
# A dying process may start another, whose environment is unreadable for a moment.
REQUIRED_EMPTY_SCAN_COUNT = 2


@contextmanager
def start_reaper(directory: str) -> Iterator[dict[str, str]]:
    """Yield environment variables that tag a process and its descendants.

    When the block ends or this process dies, they are killed and `directory` is deleted.
    """
    command = [sys.executable, "-P", __file__, directory]
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        # Without SPT_NOENV, Ray's process titles overwrite the environment.
        yield {TAG_VARIABLE: directory, "SPT_NOENV": "1"}
    finally:
        reaper.communicate()


def _kill_tagged_processes(tag: str) -> None:
    empty_scan_count = 0
    for _ in range(MAX_SCAN_COUNT):
        tagged_processes = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(TAG_VARIABLE) == tag
        ]
        empty_scan_count = 0 if tagged_processes else empty_scan_count + 1
        if empty_scan_count == REQUIRED_EMPTY_SCAN_COUNT:
            return
        for process in tagged_processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


if __name__ == "__main__":
    sys.stdin.read()  # returns when the driver closes the pipe, or dies
    _kill_tagged_processes(sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
