"""Runs and models of format 1, as its release wrote them from synthetic data."""

import shutil

import numpy as np
import pandas as pd
import pytest

import dasweep
from dasweep.cli import main
from dasweep.config.loader import read_sweep
from tests.commands import extract_format1, read_leaderboard, read_predictions, run_locally

ADAPT = ["adapt", "source.csv", "target.csv", "--label", "mood", "--out", "table_run", "--local"]
ADAPT += ["input.words=40", "model.hidden=4", "train.steps=40"]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(directory := extract_format1(tmp_path))
    return directory


@pytest.mark.parametrize(
    ("run", "data"), [("table_run", "target.csv"), ("image_run", "target_images.npz")]
)
def test_a_model_predicts_as_it_did(directory, run, data):
    assert main(["predict", run, data, "--out", "actual.parquet"]) == 0
    actual, expected = pd.read_parquet("actual.parquet"), read_predictions(directory / run)
    assert actual.predicted.tolist() == expected.predicted.tolist()
    # Convolutions run in bfloat16 where the processor has it.
    np.testing.assert_allclose(
        actual.confidence, expected.confidence, atol=1e-5 if "table" in run else 0.03
    )


@pytest.mark.parametrize(
    ("run", "trial"), [("table_run", "vada-0-007"), ("interrupted_run", "cuda-0-001")]
)
def test_a_run_has_a_report_and_a_board(directory, run, trial, capsys):
    assert main(["report", run]) == 0
    assert trial in (directory / run / "report.html").read_text()
    assert main(["board", run, "--sql", "select trial from leaderboard"]) == 0
    assert trial in capsys.readouterr().out


def test_a_finished_adapt_run_keeps_its_trials_and_predictions(directory):
    run = directory / "table_run"
    leaderboard, predictions = read_leaderboard(run), read_predictions(run)
    assert main(ADAPT) == 0
    columns = ["trial", "seconds", "param_lr", "delivered", "target_accuracy"]
    pd.testing.assert_frame_equal(read_leaderboard(run)[columns], leaderboard[columns])
    np.testing.assert_allclose(read_predictions(run).confidence, predictions.confidence, atol=1e-5)


def test_an_adapt_run_is_extended_with_its_stored_settings(directory):
    before = read_leaderboard(directory / "table_run").set_index("trial")
    assert main([*ADAPT, "methods.cuda.trials=10"]) == 0
    after = read_leaderboard(directory / "table_run").set_index("trial")
    assert set(after.index) - set(before.index) == {"cuda-0-008", "cuda-0-009"}
    pd.testing.assert_series_equal(after.seconds[before.index], before.seconds)
    assert len(dasweep.Model.load("table_run").predict("target.csv")) == 80


def test_an_interrupted_run_resumes_with_the_same_suggestions(directory):
    before = read_leaderboard(directory / "interrupted_run").set_index("trial")
    run_locally("interrupted.yaml", "resources.cpus_per_worker=1", "--out", "interrupted_run")
    actual = read_leaderboard(directory / "interrupted_run").set_index("trial")
    expected = pd.read_parquet("resumed_leaderboard.parquet").set_index("trial")
    assert actual.status.to_dict() == expected.status.to_dict()
    pd.testing.assert_series_equal(actual.param_lr, expected.param_lr)
    pd.testing.assert_series_equal(actual.seconds[before.index], before.seconds)


def test_a_relaunch_finds_the_supervised_baseline_in_its_directory(directory):
    ceiling = directory / "interrupted_run" / "ceiling"
    expected = list(ceiling.iterdir())
    run_locally("interrupted.yaml", "--only", "target_supervised", "--out", "interrupted_run")
    assert list(ceiling.iterdir()) == expected


def test_a_trial_of_a_relaunched_run_is_exported_with_its_settings(directory):
    assert main(ADAPT) == 0
    assert main(["export", "table_run", "--trial", "vada-0-007", "--out", "trial.yaml"]) == 0
    expected = read_leaderboard(directory / "table_run").set_index("trial").param_lr["vada-0-007"]
    assert read_sweep("trial.yaml").groups["vada"].get_values("train", "lr") == (expected,)


@pytest.mark.parametrize(
    "arguments", [ADAPT, ["launch", "interrupted.yaml", "--local", "--out", "interrupted_run"]]
)
def test_changed_data_is_refused(arguments, capsys):
    shutil.copy("source.csv", "target.csv")
    assert main(arguments) == 2
    assert "the rows of" in capsys.readouterr().err
