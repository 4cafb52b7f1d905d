"""The defaults of Ray that dasweep changes, each with its reason. This module imports no Ray."""

import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dasweep.execution.process_settings import ALLOCATOR_ENV

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
MAX_TEMPORARY_PATH_LENGTH = 24  # Ray's socket paths below it must fit in 107 bytes

# For the driver, on any cluster. Ray reads some of these when it is imported.
RAY_BASE_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or it reports, once, that statistics are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or every worker rebuilds the environment under uv
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # or SIGTERM prints a native stack trace
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C looks like a finished sweep
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # runs resume from the journal, not Tune's state
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # or actors start one by one; `capacity` is the limit
}
# For the Ray that a launch starts on the local machine.
RAY_LOCAL_ENV = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes the node's address loopback
    "RAY_enable_worker_prestart": "0",  # such workers lack WORKER_ENV, and would stay unused
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
}
WORKER_ENV = ALLOCATOR_ENV | {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # the end of a job is noticed no sooner
}


def create_ray_home() -> Path:
    """Return a new directory that serves a local Ray as its `HOME` and its temporary directory."""
    is_short = len(tempfile.gettempdir()) <= MAX_TEMPORARY_PATH_LENGTH
    parent = None if is_short or sys.platform == "win32" else "/tmp"
    home = Path(tempfile.mkdtemp(prefix="dasweep-", dir=parent))
    # Without this file, the dashboard queries the cloud providers' metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


@contextmanager
def suppress_ray_logging() -> Iterator[None]:
    """Disable logging and Ray's warnings. Ray Data and Tune reset their own loggers' levels."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            yield
    finally:
        logging.disable(previous_level)
