"""Event files, and `dasweep ui`."""

import json
import subprocess
import sys
import time
import urllib.request

from dasweep.storage import event_files


def test_rerun_replaces_the_curves_of_a_trial(tmp_path):
    for steps in ([1, 2, 3], [1, 2]):
        with event_files.CurveWriter(tmp_path, "trial", {"lr": 0.1}) as writer:
            for step in steps:
                writer.add_scalars(step, {"loss/source": step / 4})
    assert event_files.read_training_curves(tmp_path)[0] == {"loss/source": {1: 0.25, 2: 0.5}}


def test_damaged_event_file_yields_its_intact_curves(tmp_path):
    with event_files.CurveWriter(tmp_path, "trial", {}) as writer:
        for step in range(100):
            writer.add_scalars(step, {"loss/source": 0.5})
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert 30 < len(event_files.read_training_curves(tmp_path)[0]["loss/source"]) < 60


def test_ui_serves_the_trials_and_the_layout_on_loopback(completed_run):
    command = [sys.executable, "-m", "dasweep", "ui", completed_run.run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[3]
            assert address.startswith("http://127.0.0.1:")

            def get_json(path):
                return json.load(urllib.request.urlopen(f"{address}data/{path}"))

            deadline = time.monotonic() + 60
            while len(get_json("runs")) < 14 or not get_json("plugin/custom_scalars/layout"):
                assert time.monotonic() < deadline
                time.sleep(0.5)
            assert "home__away/vada-0-001" in get_json("runs")
            assert get_json("plugin/custom_scalars/layout")["category"][1]["title"] == "Losses"
        finally:
            server.terminate()
