"""Runs `object_storage_cases.py` in a network namespace, where only loopback exists."""

import sys

from benchmarks.clusters import ENABLE_LOOPBACK, UNSHARE
from tests.namespaces import run_in_namespaces


def test_object_storage_cases_pass_without_an_outside_network():
    pytest = [sys.executable, "-m", "pytest", "-n0", "tests/object_storage_cases.py"]
    run_in_namespaces([*UNSHARE, *ENABLE_LOOPBACK, *pytest])
