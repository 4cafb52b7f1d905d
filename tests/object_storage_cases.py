"""Runs and inputs at URLs, against real servers. `test_object_storage.py` runs this file."""

import functools
import gc
import http.server
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from moto.core import enable_iam_authentication
from PIL import Image

import dasweep
from benchmarks.background_launch import assert_same_results
from benchmarks.s3_server import BUCKET, S3Server
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers import read_chunks
from dasweep.storage import lease, object_store
from dasweep.storage.io import write_atomically
from dasweep.storage.manifest import lock_run_directory
from dasweep.storage.records import TrialRecord
from dasweep.storage.remote_path import parse_path
from dasweep.storage.run_directory import RunDirectory
from tests.commands import extract_format1, run_main

SWEEP = """\
domains:
  old: {train: old.csv, label: churn}
  new: {train: new.csv, label: churn}
tasks: [old->new]
model: {hidden: 4}
train: {steps: 10, batch_size: 16, lr: {log_uniform: [3e-3, 1e-2]}}
methods:
  source_only: {trials: 1}
  vada: {trials: 2, round: 1}
"""
SECRET = "s3cr3t"
BUCKET_COMMANDS = (
    "launch quickstart --local --out {}/run",
    "adapt {0}/old.csv {0}/new.csv --local",
    "board {}/run",
)


@pytest.fixture(scope="module", autouse=True)
def server():
    assert [name for _, name in socket.if_nameindex() if not is_tunnel(name)] == ["lo"]
    server = S3Server()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


def is_tunnel(interface):
    """Some kernels put these, unconfigured, into every namespace."""
    return interface.startswith(("tunl", "gre", "erspan", "sit", "ip6", "ip_vti"))


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL", 0.2)


def create_url():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def project(tmp_path_factory, server):
    """A sweep file, its data, and its local `run`."""
    directory, rng = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    for name, threshold in (("old", 0), ("new", 0.5)):
        frame = pd.DataFrame(rng.normal(size=(80, 2)).round(3), columns=["usage", "age"])
        frame["churn"] = np.where(frame.usage > threshold, "leaves", "stays")
        frame.to_csv(directory / f"{name}.csv", index=False)
    (directory / "sweep.yaml").write_text(SWEEP)
    server.upload_directory(directory, f"s3://{BUCKET}/project")
    run_main("launch", directory / "sweep.yaml", "--local", "--out", directory / "run")
    return directory


@pytest.fixture(scope="module")
def url(project):
    """A finished run, whose sweep file and data are in the bucket too. Do not change it."""
    url = f"s3://{BUCKET}/project/run [1] #é%20"
    run_main("launch", f"s3://{BUCKET}/project/sweep.yaml", "--local", "--out", url)
    return url


def test_run_in_a_bucket_has_the_files_and_results_of_a_local_run(project, url, server):
    def list_names(run):
        paths = (path.relative_to(run) for path in run.rglob("*") if is_result(path))
        names = (f"{p.parent}/{p.suffix}" if "tfevents" in p.name else str(p) for p in paths)
        return sorted(names)

    def is_result(path):
        return path.is_file() and path.stat().st_size  # unlike a lock, or an unused journal

    copy = server.download_directory(url, Path("copy"))
    assert list_names(copy) == list_names(project / "run")
    assert_same_results(copy, project / "run")


def test_interrupted_run_resumes_without_repeating_a_trial(project, monkeypatch, server):
    url, save, saved_trials = create_url(), TrialRecord.save, []

    def save_and_interrupt(record, run, trial):
        save(record, run, trial)
        saved_trials.append(trial)
        if len(saved_trials) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrialRecord, "save", save_and_interrupt)
    run_main("launch", project / "sweep.yaml", "--local", "--out", url, status=130)
    run_main("launch", project / "sweep.yaml", "--local", "--out", url)
    assert len(saved_trials) == len(set(saved_trials)) == 3
    assert not list(Path().iterdir())
    assert_same_results(server.download_directory(url, Path("copy")), project / "run")


def test_board_prints_what_it_prints_for_a_local_run(project, url, capsys):
    capsys.readouterr()
    run_main("board", project / "run")
    expected = capsys.readouterr().out
    run_main("board", url)
    assert capsys.readouterr().out == expected


def test_report_is_written_into_the_run(project, capsys, server):
    run = shutil.copytree(project / "run", Path("run"), ignore=shutil.ignore_patterns("*.html"))
    url = server.upload_directory(run, create_url())
    run_main("report", url)
    assert "report.html" in server.list_objects(url)
    assert capsys.readouterr().out.endswith(f"The report is in {url}/report.html\n")


def test_ui_serves_the_curves(url):
    command = [sys.executable, "-m", "dasweep", "ui", url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, deadline = process.stdout.readline().split()[3], time.monotonic() + 60
            while b"vada-0-001" not in urllib.request.urlopen(f"{address}data/runs").read():
                assert time.monotonic() < deadline
                time.sleep(0.2)
        finally:
            process.terminate()


def test_exported_model_predicts_from_a_url_to_a_url(project, url, server):
    output = create_url()
    run_main("export", url, "--out", f"{output}/model")
    data = f"s3://{BUCKET}/project/new.csv"
    run_main("predict", f"{output}/model", data, "--out", f"{output}/predictions.csv")
    actual = pd.read_csv(server.download_directory(output, Path("copy")) / "predictions.csv")
    pd.testing.assert_frame_equal(actual, pd.read_csv(project / "run" / "predictions.csv"))


def test_predict_refuses_to_overwrite_its_data(url, capsys):
    data = f"s3://{BUCKET}/project/new.csv"
    run_main("predict", url, data, "--out", data, status=2)
    assert "would overwrite the data" in capsys.readouterr().err


def test_python_interface_reads_and_refines_a_run(project, url, monkeypatch, server):
    monkeypatch.setattr("dasweep.api._run_command", lambda arguments, *_: run_main(*arguments))
    run = dasweep.Run(
        server.upload_directory(server.download_directory(url, Path("copy")), create_url())
    )
    target = pd.read_csv(project / "new.csv")
    assert len(run.leaderboard()) == 3
    evaluation = dasweep.evaluate(url, f"s3://{BUCKET}/project/new.csv")
    assert evaluation.confusion.trace() == (run.predictions().predicted == target.churn).sum()
    assert run.summary().estimated_accuracy.isna().all()
    rows = run.suggest(20)
    run.refine(rows.assign(churn=target.churn[rows.row].to_numpy()))
    assert run.summary().estimated_accuracy.notna().any()


def test_data_frames_are_saved_in_the_run(project, server, monkeypatch):
    def run_locally(arguments, *_):
        run_main(*arguments, "methods={logistic_regression: {trials: 1}}", "--local")

    monkeypatch.setattr("dasweep.api._run_command", run_locally)
    source, url = pd.read_csv(project / "old.csv"), create_url()
    run = dasweep.adapt(source, source, "churn", out=url)
    assert (run.predictions().predicted == source.churn).mean() > 0.9
    assert len(server.list_objects(f"{url}/inputs")) == 2
    assert not list(Path().iterdir())


def test_run_of_format_1_opens_in_a_bucket(server):
    url = server.upload_directory(extract_format1(Path()) / "table_run", create_url())
    run_main("board", url)
    actual = dasweep.Model.load(url).predict("format1/target.csv")
    assert list(actual) == list(pd.read_csv("format1/table_run/predictions.csv").predicted)


def test_directories_and_label_files_beside_arrays_are_read(server):
    for name in ("cat", "dog"):
        Path("data/images", name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(f"data/images/{name}/0.png")
    pd.DataFrame({"x": [1, 2], "label": ["cat", "dog"]}).to_parquet(
        "data/parts", partition_cols=["label"]
    )
    np.save("data/rows.npy", np.eye(2))
    np.save("data/rows.label.npy", ["cat", "dog"])
    url = server.upload_directory(Path("data"), create_url())
    for name in ("images", "parts", "rows.npy"):
        chunks = read_chunks(parse_path(f"{url}/{name}"), ReadOptions())
        assert [label for c in chunks for label in c.labels.to_pylist()] == ["cat", "dog"], name


@pytest.fixture
def signed_url(project):
    """The target, on a server that requires the query exactly as it is typed."""
    query = f"?Signature={SECRET}%2F%3D&Expires=1"

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith(query) else self.send_error(403)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=project)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/new.csv{query}"
        server.shutdown()


def test_credentials_reach_no_file_and_no_message(project, signed_url, server, capfd):
    url, login = create_url(), f"s3://access-key:{SECRET}/a+b@"
    source, output = f"{login}{BUCKET}/project/old.csv", url.replace("s3://", login)
    settings = ["methods={source_only: {trials: 1}}", "train.steps=5", "--label=churn", "--local"]
    run_main("adapt", source, signed_url, *settings, "--out", output)
    run_main("board", output, "--sql", "select run from summary")
    run_main("predict", output, signed_url.replace("new", "missing"), "--out=out.csv", status=2)
    run_main("launch", signed_url.replace("new", "missing"), "--local", status=2)
    run_main("board", f"unknown://user:{SECRET}@host/run", status=2)
    run_main("board", f"{url}?unknown_option={SECRET}", status=2)
    files = [
        path for path in server.download_directory(url, Path("copy")).rglob("*") if path.is_file()
    ]
    text = "".join([*capfd.readouterr(), *(path.read_text("latin-1") for path in files)])
    assert f"s3://{BUCKET}/project/old.csv" in text
    for secret in (SECRET, "access-key", server.environment["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in text


def test_other_file_systems_work_through_fsspec(project):
    run_main("launch", project / "sweep.yaml", "--local", "--out", "memory://runs/first")
    expected = dasweep.Run(project / "run").predictions()
    pd.testing.assert_frame_equal(dasweep.Run("memory://runs/first").predictions(), expected)


def test_run_on_another_file_system_is_extended(project, monkeypatch):
    monkeypatch.setattr(object_store, "OUTAGE_TIMEOUT", 0)
    arguments = "launch", project / "sweep.yaml", "--local", "--out", "memory://runs/second"
    run_main(*arguments)
    run_main(*arguments, "methods.vada.trials=3")
    assert len(dasweep.Run("memory://runs/second").leaderboard()) == 4


@pytest.mark.parametrize("command", BUCKET_COMMANDS)
def test_missing_bucket_is_bad_input(command, capsys):
    run_main(*command.format("s3://missing").split(), status=2)
    assert capsys.readouterr().err == "Error: the bucket s3://missing does not exist\n"


@pytest.mark.parametrize("command", BUCKET_COMMANDS)
def test_refused_credentials_are_bad_input(command, capsys):
    with enable_iam_authentication():  # the server knows no access key
        run_main(*command.format(f"s3://{BUCKET}").split(), status=2)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"Check the credentials for s3://{BUCKET}")


def test_read_only_credentials_are_bad_input_that_names_the_run(project, server, capsys):
    url = create_url()
    server.set_denied_actions(["s3:PutObject"])
    try:
        run_main("launch", project / "sweep.yaml", "--local", "--out", url, status=2)
    finally:
        server.set_denied_actions([])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: cannot access {url}: AWS Error ACCESS_DENIED")
    assert ".dasweep.lock" not in line


def test_unreachable_store_is_not_bad_input(server, capsys):
    server.stop()
    try:
        run_main("board", create_url(), status=1)
    finally:
        server.start()
    (line,) = capsys.readouterr().err.splitlines()
    assert "NETWORK_CONNECTION" in line


def test_prefix_with_a_reserved_name_is_refused_and_unchanged(project, server, capsys):
    Path("files/models").mkdir(parents=True)
    Path("files/models/mine.txt").write_text("mine")
    url = server.upload_directory(Path("files"), create_url())
    run_main("launch", project / "sweep.yaml", "--local", "--out", url, status=2)
    assert "already holds 'models'" in capsys.readouterr().err
    assert list(server.list_objects(url)) == ["models/mine.txt"]


def test_relaunch_rebuilds_a_damaged_file_and_keeps_the_users_files(project, server):
    run = shutil.copytree(project / "run", Path("run"))
    names = {"notes.txt", "models/notes.txt", "records/old__new/notes.txt", "scratch/notes.txt"}
    for name in (*names, "summary.parquet"):
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("text")
    url = server.upload_directory(run, create_url())
    run_main("launch", project / "sweep.yaml", "--local", "--out", url)
    assert names <= set(server.list_objects(url))
    assert_same_results(server.download_directory(url, Path("copy")), project / "run")


def test_second_launch_is_refused(project, capsys, server):
    url = create_url()
    with lock_run_directory(RunDirectory(parse_path(url))):
        run_main("launch", project / "sweep.yaml", "--local", "--out", url, status=2)
    assert "another launch is using" in capsys.readouterr().err
    assert not server.list_objects(url)


def test_expired_lease_is_taken_over_and_its_holder_writes_no_more(monkeypatch, server):
    url = create_url()
    first, second = RunDirectory(parse_path(url)), RunDirectory(parse_path(url))
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL", 4)  # as if the holder were suspended
    monkeypatch.setattr(lease, "LEASE_TIMEOUT", 1)
    with lock_run_directory(first):
        with lock_run_directory(second):
            write_atomically(second.path / "second", b"")
        with pytest.raises(dasweep.BadInput, match="another launch has taken over"):
            write_atomically(first.path / "first", b"")
    assert list(server.list_objects(url)) == ["second"]


def test_write_waits_for_a_store_that_is_down(server, capsys):
    path = parse_path(url := create_url()) / "file"
    assert not path.exists()
    server.stop()
    writer = threading.Thread(target=write_atomically, args=(path, b"content"))
    writer.start()
    while "Retrying" not in capsys.readouterr().err:
        assert writer.is_alive()
        time.sleep(0.1)
    server.start()
    writer.join()
    assert list(server.list_objects(url)) == ["file"]


def test_local_copies_are_deleted_also_after_a_kill(url, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = (
        "import os, sys; from dasweep.storage.remote_path import parse_path\n"
        "path = parse_path(sys.argv[1]); path.read_bytes(); os._exit(0)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script, f"{url}/run.json"], env=environment, check=True)
    assert list(tmp_path.rglob("run.json"))
    parse_path(f"{url}/run.json").read_bytes()
    gc.collect()
    assert not list(tmp_path.iterdir())
