"""A launch that a drill or a test interrupts, and the comparison of its results."""

import os
import random
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

RAY_WORKER_TITLES = ("ray::PackWorker", "ray::RayTrainWorker")
TAG_VARIABLE = "DASWEEP_FAULT_INJECTION_TAG"
LAUNCH_TIMEOUT = 900  # seconds
EXIT_TIMEOUT = 20  # seconds; a fork server notices its driver's end only after its imports


class BackgroundLaunch:
    """Runs `dasweep` with `arguments`, into `output`, a path or a URL, behind the command `prefix`.

    All its processes, orphans too, have a tag in their environment.
    """

    def __init__(
        self, arguments: Sequence[object], output: object, prefix: Sequence[str] = ()
    ) -> None:
        self.tag = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "dasweep", *map(str, arguments), f"--out={output}"],
            # Without SPT_NOENV, Ray's process titles overwrite the environment.
            env=os.environ | {TAG_VARIABLE: self.tag, "SPT_NOENV": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )

    def list_processes(self) -> list[psutil.Process]:
        """Return the live processes that have this launch's tag."""
        processes = psutil.process_iter(["environ", "cmdline", "ppid"])
        return [p for p in processes if (p.info["environ"] or {}).get(TAG_VARIABLE) == self.tag]

    def find_processes(self, *titles: str) -> list[psutil.Process]:
        """Return this launch's processes whose title starts with one of `titles`."""
        return [p for p in self.list_processes() if _get_title(p).startswith(titles)]

    def list_workers(self) -> list[psutil.Process]:
        """Return Ray's training actors, or the children of the process pool's fork server."""
        return self.find_processes(*RAY_WORKER_TITLES) or [
            process
            for process in self.list_processes()
            if "forkserver" in _get_title(process) and process.info["ppid"] != self.process.pid
        ]

    def wait_until(self, condition: Callable[[], object]) -> bool:
        """Return True once `condition` holds, or False if the launch ends first."""
        deadline = time.monotonic() + LAUNCH_TIMEOUT
        while self.process.poll() is None:
            if condition():
                return True
            if time.monotonic() > deadline:
                self.process.kill()
                raise TimeoutError(f"the launch was still running after {LAUNCH_TIMEOUT} s")
            time.sleep(0.1)
        return False

    def inject_fault(self, fault: str) -> bool:
        """Cause `fault`, "ctrl-c", "kill driver" or "kill worker". Return False if too late."""
        with suppress(ProcessLookupError, psutil.NoSuchProcess, IndexError):
            if not self.wait_until(self.list_workers if fault == "kill worker" else lambda: True):
                return False
            if fault == "ctrl-c":
                os.killpg(self.process.pid, signal.SIGINT)  # as a terminal does
            elif fault == "kill driver":
                self.process.kill()
            else:
                random.choice(self.list_workers()).kill()
            return True
        return False

    def wait_for_exit(self, *statuses: int) -> str:
        """Return the output. The exit status must be in `statuses`, and no process may remain."""
        output, _ = self.process.communicate(timeout=LAUNCH_TIMEOUT)
        assert self.process.returncode in statuses, f"status {self.process.returncode}\n{output}"
        _, alive = psutil.wait_procs(self.list_processes(), timeout=EXIT_TIMEOUT)
        assert not alive, f"stray processes: {[p.info['cmdline'] for p in alive]}"
        return output


def read_record_times(run: Path) -> dict[Path, int]:
    """Return the modification time of each record in `run`."""
    return {path: path.stat().st_mtime_ns for path in run.rglob("*.outputs")}


def assert_same_results(actual_run: Path, expected_run: Path) -> None:
    """Compare the tables of `actual_run` and `expected_run` exactly, apart from timings."""
    for name in ("leaderboards", "predictions", "summary.parquet"):
        actual, expected = (pd.read_parquet(run / name) for run in (actual_run, expected_run))
        columns = [column for column in expected if column != "seconds"]
        pd.testing.assert_frame_equal(actual[columns], expected[columns], check_exact=True)


def _get_title(process: psutil.Process) -> str:
    return " ".join(process.info["cmdline"] or [])
