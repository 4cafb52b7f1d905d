"""Launches with --address."""

import socket
import sys

import pytest

from dasweep.cli import main
from dasweep.config.loader import read_sweep
from dasweep.execution.user_modules import find_user_modules
from tests.namespaces import run_in_namespaces

SWEEP = """
domains: {a: toy_digits/clean, b: toy_digits/distorted}
methods: {custom: {method: 'shipped_package.method:Custom'}}
"""


def test_head_without_cpus_scales_up_and_runs_a_method_that_only_the_driver_has():
    command = [sys.executable, "-m", "benchmarks.autoscaling", "--max-nodes=1"]
    process = run_in_namespaces(command)
    assert "a pack needs 1 CPUs and 0 GPUs, but 1 node(s) have 0 and 0" in process.stderr
    assert "2 trials ran on 1 added node(s)" in process.stdout


def test_only_imported_modules_beside_the_method_are_shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", "")
    (tmp_path / "shipped_package").mkdir()
    (tmp_path / "shipped_package" / "method.py").write_text(
        "import numpy, shipped_module\nfrom dasweep.methods import METHODS\n"
        "class Custom(METHODS['source_only']): pass"
    )
    (tmp_path / "shipped_module.py").touch()
    (tmp_path / "unrelated_module.py").touch()
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    paths = find_user_modules(read_sweep(str(tmp_path / "sweep.yaml"), []))
    assert paths == [tmp_path / "shipped_module.py", tmp_path / "shipped_package"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("ray://127.0.0.1:{}", "ray job submit"),
        ("http://127.0.0.1:{}", "ray job submit"),
        ("127.0.0.1:{}", "cannot connect to Ray"),
    ],
)
def test_unusable_address_gives_one_line(template, message, tmp_path, capsys):
    with socket.socket() as reserved:  # bound, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = template.format(reserved.getsockname()[1])
        assert main(["launch", "quickstart", "--address", address, "--out", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
