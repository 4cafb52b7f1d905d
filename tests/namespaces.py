"""Running a command that enters Linux namespaces."""

import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.clusters import UNSHARE


def run_in_namespaces(command):
    """Run `command` in the repository, or skip the test if this machine has no namespaces."""
    has_tools = shutil.which("unshare") and shutil.which("ip")
    if not has_tools or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs iproute2 and namespaces")
    repository = Path(__file__).parents[1]
    process = subprocess.run(command, cwd=repository, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    return process
