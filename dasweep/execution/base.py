"""The interface between the pipeline and the processes that train and predict."""

import faulthandler
import io
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, TextIO

import threadpoolctl
import torch

from dasweep.config.schema import ResourceConfig
from dasweep.errors import describe_resource_error
from dasweep.storage.remote_path import get_local_path, upload

MAX_RETRIES = 3  # of a job whose worker or node was lost


@dataclass(frozen=True)
class WorkerConfig:
    """What a job may use on its worker."""

    device: torch.device
    thread_count: int
    resources: ResourceConfig


class Job(Protocol):
    """A unit of work. It reads its input from the run directory, and writes its output there."""

    @property
    def title(self) -> str:
        """The job's name in messages and process titles."""

    @property
    def log_path(self) -> Path:
        """The file that receives what the job prints, and its traceback."""

    def execute(self, worker: WorkerConfig) -> None:
        """Do the work with the device and threads of `worker`. A retry must be harmless."""


class JobResult(NamedTuple):
    """A finished `job`, with its traceback in `error` if it failed."""

    job: Job
    error: str | None = None


class Executor(Protocol):
    """Runs jobs. Which executor runs a job changes none of its results."""

    @property
    def capacity(self) -> int:
        """The number of unfinished jobs that keeps every worker busy."""

    def submit(self, job: Job) -> None:
        """Queue `job`."""

    def wait_for_result(self) -> JobResult | None:
        """Block until a submitted job has ended, or return None once `capacity` has grown."""


def execute_job(job: Job, worker: WorkerConfig, echo: bool = False) -> str | None:
    """Run `job` in this process, as `worker`. Return its traceback if it raises.

    With `echo`, its output goes to the terminal as well as to its log.
    """
    try:
        with capture_output(job.log_path, echo), limit_threads(worker.thread_count):
            job.execute(worker)
    except Exception:
        return traceback.format_exc()
    return None


def summarize_error(error: str) -> str:
    """Return one line for the traceback `error`."""
    return describe_resource_error(error) or error.strip().splitlines()[-1]


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Give PyTorch and BLAS `thread_count` threads. The count affects rounding."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with threadpoolctl.threadpool_limits(thread_count):
            yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def capture_output(path: Path, echo: bool = False) -> Iterator[None]:
    """Append what the block prints to `path`, and with `echo` to the terminal too."""
    local_path = get_local_path(path)
    local_path.parent.mkdir(parents=True, exist_ok=True)
    with local_path.open("a", buffering=1, encoding="utf-8") as log, ExitStack() as stack:
        stack.callback(_upload_log, log, path)
        stack.enter_context(redirect_stdout(_Tee(log, sys.stdout) if echo else log))
        stack.enter_context(redirect_stderr(_Tee(log, sys.stderr) if echo else log))
        if not echo:  # a segmentation fault leaves no other traceback
            faulthandler.enable(log, all_threads=False)
            stack.callback(faulthandler.disable)
        yield


def _upload_log(log: TextIO, path: Path) -> None:
    log.flush()
    if log.tell():
        upload(path)


class _Tee(io.StringIO):
    def __init__(self, *streams: TextIO) -> None:
        super().__init__()
        self.streams = streams

    def write(self, text: str) -> int:
        for stream in self.streams:
            stream.write(text)
            stream.flush()
        return len(text)
