"""Time and memory of the processes of a launch."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

LAUNCH = (sys.executable, "-m", "dasweep.launch")


@dataclass(frozen=True)
class Usage:
    """The wall-clock time and the peak memory of a process tree."""

    seconds: float
    total_gb: float  # the highest sample of PSS, summed over the processes
    largest_gb: float  # the highest sample of any one's RSS


def measure_launch(arguments: Sequence[str], interval: float = 3.0) -> Usage:
    """Return the usage of a launch with `arguments`, sampled every `interval` seconds."""
    return measure_command([*LAUNCH, *arguments], interval)


def measure_command(command: Sequence[str], interval: float) -> Usage:
    """Return the usage of `command` and its descendants, sampled every `interval` seconds."""
    start_time, total, largest = time.monotonic(), 0, 0
    with subprocess.Popen(command) as launch:
        driver = psutil.Process(launch.pid)
        while launch.returncode is None:
            sizes = []
            for process in (driver, *driver.children(recursive=True)):
                with suppress(psutil.Error):
                    sizes.append(process.memory_full_info())
            total = max(total, sum(size.pss for size in sizes))
            largest = max([largest, *(size.rss for size in sizes)])
            with suppress(subprocess.TimeoutExpired):
                launch.wait(interval)
    if launch.returncode:
        sys.exit(launch.returncode)
    return Usage(time.monotonic() - start_time, total / 1e9, largest / 1e9)
