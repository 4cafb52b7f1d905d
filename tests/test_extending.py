"""Users' code by import path. The examples are those of docs/extending.md."""

import re
import shlex
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest

import dasweep
from dasweep.cli import main
from tests.commands import read_leaderboard, run_command, run_locally

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()
METHOD, SWEEP, COMMANDS, CLASSICAL, SCORER = re.findall(r"```\w+\n(.*?)```", PAGE, re.S)
LOCAL, ON_RAY, ON_TWO_WORKERS = (shlex.split(x, comments=True)[1:] for x in COMMANDS.splitlines())
FAULTY = """
import os
from dataclasses import dataclass
from dasweep.methods import Method, compute_source_loss

class Faulty(Method):
    @dataclass(frozen=True)
    class Settings:
        lr: float = 7.0
        max_pack_size: int = 8

    def compute_losses(self, step):
        if "FAULTY_METHOD_RAISES" in os.environ:
            print("about to fail")
            raise ZeroDivisionError("in the user's method")
        if len(self.pack.trials) > self.pack.trials[0].options.max_pack_size:
            raise RuntimeError("CUDA out of memory")
        yield compute_source_loss(step)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {"my_coral.py": METHOD, "coral.yaml": SWEEP, "my_centroid.py": CLASSICAL}
    for name, text in (files | {"my_scorer.py": SCORER, "my_faulty.py": FAULTY}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_the_docs_method_gives_the_same_results_locally_and_packed_on_ray(project):
    assert main(LOCAL) == 0
    run_command(*ON_RAY)
    local, on_ray = (
        read_leaderboard(project / "runs/debug"),
        read_leaderboard(project / "runs/coral"),
    )
    assert on_ray.seconds.nunique() == 1 and on_ray.param_covariance_weight.nunique() == 3
    assert (on_ray.source_accuracy > 0.8).all()
    pd.testing.assert_frame_equal(
        local.drop(columns="seconds"), on_ray.drop(columns="seconds"), check_exact=True
    )


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_the_docs_method_runs_on_two_ray_train_workers(project):
    process = run_command(*ON_TWO_WORKERS, "resources.gpus_per_worker=0")
    assert "2 Ray Train workers" in process.stdout
    assert (read_leaderboard(project / "runs/two-workers").source_accuracy > 0.8).all()


def test_the_docs_classical_method_is_searched_and_delivered(project):
    group = "{method: 'my_centroid:NearestCentroid', trials: 2, sharpness: {uniform: [1, 9]}}"
    run_locally("coral.yaml", f"methods={{centroid: {group}}}", "--out", "run")
    rows = read_leaderboard(project / "run")
    assert rows.param_sharpness.between(1, 9).all() and (rows.source_accuracy > 0.8).all()
    assert dasweep.Model.load("run").classes == list(range(10))


def test_a_custom_predictor_class_fails_its_trial_before_the_export(project, capsys):
    subclass = "\n\nclass LinearPredictor(LinearPredictor):\n    stored_name = 'custom'\n"
    (project / "my_predictor.py").write_text(CLASSICAL + subclass)
    group = "{method: 'my_predictor:NearestCentroid', trials: 1}"
    run_locally("coral.yaml", f"methods={{centroid: {group}}}", "--out", "run", status=1)
    assert "fit must return a LinearPredictor" in capsys.readouterr().err.splitlines()[-1]


def test_the_docs_scorer_gives_the_score(project):
    run_locally("coral.yaml", "scorer=my_scorer:MeanConfidence", "train.steps=20", "--out", "run")
    rows = read_leaderboard(project / "run")
    # max(p) is at least exp(-entropy(p)), and Jensen's inequality extends that to the means.
    assert (rows.score >= 2.718**rows.score_entropy).all() and (rows.score < 0.7).all()
    assert rows.score.tolist() == rows.score_search.tolist()


def test_a_method_setting_named_lr_does_not_change_the_learning_rate(project):
    run_locally(
        "coral.yaml", "methods={x: {method: 'my_faulty:Faulty', trials: 1}}", "--out", "run"
    )
    (row,) = read_leaderboard(project / "run").itertuples()
    assert (row.param_lr, row.param_method_lr) == (0.01, 7.0)


def test_a_workers_traceback_and_output_are_printed_and_stored(project, monkeypatch, capsys):
    arguments = [
        "coral.yaml",
        "methods={x: {method: 'my_faulty:Faulty', trials: 1}}",
        "--out",
        "run",
    ]
    with monkeypatch.context() as patch:
        patch.setenv("FAULTY_METHOD_RAISES", "1")
        process = run_command("launch", *arguments, status=1)
    log = (project / "run/logs/clean__distorted/x-0-000.log").read_text()
    for text in (process.stderr, log):
        assert "about to fail" in text and 'my_faulty.py", line' in text
    assert process.stderr.splitlines()[-1].endswith("ZeroDivisionError: in the user's method")
    assert "models" not in process.stdout
    assert main(["board", "run", "--sql", "failures"]) == 0
    assert "my_faulty.py" in capsys.readouterr().out
    run_locally(*arguments)
    assert read_leaderboard(project / "run").status.tolist() == ["complete"]


def test_a_pack_that_runs_out_of_memory_is_split(project):
    group = "{method: 'my_faulty:Faulty', trials: 5, max_pack_size: 2}"
    run_locally("coral.yaml", f"methods={{x: {group}}}", "train.steps=20", "--out", "run")
    rows = read_leaderboard(project / "run")
    assert rows.status.tolist() == ["complete"] * 5
    assert sorted(rows.seconds.value_counts()) == [1, 2, 2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("methods.my_coral.method=my_coral:Missing", "cannot import my_coral:Missing"),
        ("methods.my_coral.method=pathlib:Path", "not a subclass of Method or ClassicalMethod"),
        ("scorer=my_coral:Coral", "not a subclass of Scorer"),
        ("model.name=missing:Network", "cannot import"),
    ],
)
def test_a_dry_run_rejects_code_that_cannot_be_used(project, override, message, capsys):
    assert main(["launch", "coral.yaml", override, "--dry-run"]) == 2
    assert message in capsys.readouterr().err
