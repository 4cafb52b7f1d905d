"""Starts Ray nodes on this machine, in namespaces that reach no other host and end with them.

It needs Linux, iproute2, and root or user namespaces.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from dasweep.execution.ray_workarounds import RAY_BASE_ENV, RAY_LOCAL_ENV

UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child")
ENABLE_LOOPBACK = ("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh")
RAY = (sys.executable, "-m", "ray.scripts.scripts")
HEAD_PORT = 6379
DIRECTORY_VARIABLE = "DASWEEP_CLUSTER_DIRECTORY"


def enter_namespaces(module: str) -> Path:
    """Run `module` again in new namespaces, and exit. There, return a temporary directory."""
    if DIRECTORY_VARIABLE in os.environ:
        return Path(os.environ[DIRECTORY_VARIABLE])
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # short, for Ray's socket paths
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        variables = RAY_BASE_ENV | RAY_LOCAL_ENV | {"RAY_AUTH_TOKEN": secrets.token_hex()}
        variables |= {DIRECTORY_VARIABLE: directory, "HOME": directory, "PYTHONUNBUFFERED": "1"}
        command = [*UNSHARE, *ENABLE_LOOPBACK, sys.executable, "-m", module, *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=os.environ | variables).returncode)


def write_project(directory: Path, files: Mapping[str, str]) -> Path:
    """Create `directory` with two small domains and the text `files`, and return it."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for name, shift in (("source", 0.0), ("target", 0.5)):
        labels = rng.integers(2, size=400)
        rows = rng.normal(labels[:, None] + shift, size=(400, 8)).astype(np.float32)
        np.savez(directory / f"{name}.npz", X=rows, y=labels)
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def start_node(options: Sequence[str], private_directory: Path) -> psutil.Popen:
    """Run `ray start` with `options`. The node has its own, empty `private_directory`."""
    shell = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', str(private_directory)]
    command = ["unshare", "--mount", *shell, *RAY, "start", "--block", *options]
    environment = dict(os.environ)
    if "--head" not in options:  # with this variable, `ray start` refuses to join a cluster
        del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    node = psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    output = ""
    for line in node.stdout:
        if "--block" in line:  # its last message once it has started
            return node
        output += line
    raise RuntimeError(f"the node did not start:\n{output}")


def kill_node(node: psutil.Popen) -> None:
    """Kill `node` and all its processes."""
    for process in [node, *node.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
