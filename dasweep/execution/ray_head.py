"""The Ray that a launch connects to: a cluster, or a local head node on loopback.

The local head starts in another process, while the launch imports PyTorch and reads its data.
"""

import os
import secrets
import site
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from dasweep.errors import BadInput, Failure
from dasweep.execution.process_reaper import start_reaper
from dasweep.execution.process_settings import DRIVER_ENV, set_environment
from dasweep.execution.ray_workarounds import RAY_BASE_ENV, RAY_LOCAL_ENV, create_ray_home
from dasweep.storage.io import write_atomically

HEAD_SCRIPT = (
    f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as head; head._run_head()"
)
ADDRESS_FILE, LOG_FILE = "address", "head.log"  # in the head's home directory
CONNECT_TIMEOUT = 10  # seconds
LOG_TAIL_LENGTH = 1000  # characters


@dataclass(frozen=True)
class RayEndpoint:
    """A Ray to connect to. Only a local head has a `token_path`."""

    get_address: Callable[[], str]  # blocks until the head has started
    token_path: Path | None = None

    @property
    def is_local(self) -> bool:
        """Whether this launch started the head node."""
        return self.token_path is not None


@contextmanager
def start_ray(address: str | None) -> Iterator[RayEndpoint]:
    """Yield the cluster at `address`, or else a local head that ends with the block.

    Enter it before Ray is imported, since Ray reads some of its environment then.
    """
    if address:
        _validate_address(address)
        with set_environment(RAY_BASE_ENV):
            yield RayEndpoint(lambda: address)
        return
    home = create_ray_home()
    token_path = home / "token"
    with (
        start_reaper(str(home)) as tag_variables,
        set_environment(RAY_BASE_ENV | RAY_LOCAL_ENV | {"RAY_AUTH_TOKEN_PATH": str(token_path)}),
    ):
        token_path.write_text(secrets.token_hex())
        with _start_head_process(home, tag_variables) as process, set_environment(DRIVER_ENV):
            yield RayEndpoint(partial(_wait_for_address, process, home), token_path)


def _validate_address(address: str) -> None:
    if "://" in address:
        raise BadInput(
            f"--address takes HOST:PORT or auto, not {address}: the driver must run on a node. "
            "From outside the cluster, use: ray job submit -- dasweep ... --address auto"
        )
    if address == "auto":
        return
    try:  # Ray itself would retry for many minutes
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), CONNECT_TIMEOUT).close()
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot connect to Ray at --address {address}: {error}") from None


@contextmanager
def _start_head_process(
    home: Path, variables: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    home_variables = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
    with (home / LOG_FILE).open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-Pc", HEAD_SCRIPT, str(Path(__file__).parents[2])],
            env={**os.environ, **variables, **home_variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _wait_for_address(process: subprocess.Popen[bytes], home: Path) -> str:
    while process.poll() is None:
        if (home / ADDRESS_FILE).exists():
            return (home / ADDRESS_FILE).read_text()
        time.sleep(0.05)
    log_tail = " ".join((home / LOG_FILE).read_text(errors="replace").split())[-LOG_TAIL_LENGTH:]
    raise Failure(f"Ray ended with status {process.returncode} before it was used. {log_tail}")


def _run_head() -> None:
    import joblib
    import ray

    home = Path(os.environ["HOME"])
    ray.init(
        address="local",
        num_cpus=joblib.cpu_count(),
        include_dashboard=os.environ.get("DASWEEP_DASHBOARD") != "0",
        dashboard_host="127.0.0.1",
        job_config=ray.job_config.JobConfig(metadata={"role": "keeps this Ray running"}),
        log_to_driver=False,
        configure_logging=False,
        _temp_dir=str(home),
    )
    write_atomically(home / ADDRESS_FILE, ray.get_runtime_context().gcs_address.encode())
    threading.Event().wait()  # until the driver kills this process
