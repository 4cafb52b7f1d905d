"""Progress and errors where the output is not a terminal."""

import subprocess
import sys
import time
from importlib.util import find_spec

import pytest

from dasweep.reporting import console

# What Rich detects of a notebook: the shell's class name, and the variable that ipykernel sets.
NOTEBOOK_PROGRAM = """
import builtins, os
builtins.get_ipython = type("ZMQInteractiveShell", (), {})
os.environ["FORCE_COLOR"] = "1"
from dasweep.reporting import console, formatting
console.show_text(formatting.format_terminal(formatting.TextTable(["ab"], [["cd"]])))
progress = console.Progress(3)
with progress.bar:
    progress.update(3, 0)
"""


def test_notebook_gets_plain_lines_on_standard_output():
    output = subprocess.check_output([sys.executable, "-X", "utf8", "-c", NOTEBOOK_PROGRAM])
    assert output.decode().splitlines() == ["ab", "──", "cd", "3/3 trials"]


def test_lines_start_early_and_become_less_frequent(monkeypatch, capsys):
    second = 0
    monkeypatch.setattr(console.time, "monotonic", lambda: second)
    progress = console.Progress(100)
    for second in range(1, 50):
        progress.update(second, 100 - second)
    lines = capsys.readouterr().out.splitlines()
    assert [int(line.split("/")[0]) for line in lines] == [2, 6, 14, 29, 44]


def test_progress_with_a_time_limit_shows_time_instead_of_a_trial_total(monkeypatch):
    progress = console.Progress(10_000, time_limit=100)
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now + 40)
    progress.update(10, 9_990)
    assert progress.bar.tasks[0].description == "10 trials, about 0:01:00 left"


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_no_leak_report_of_triton_follows_an_error(tmp_path):
    program = "import triton; from dasweep.cli import main; main(['ui', 'missing'])"
    command = [sys.executable, "-c", program]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr.splitlines()[-1].startswith("Error: missing is not a run directory")
