"""`dasweep export`."""

import numpy as np
import pytest

import dasweep
from dasweep.cli import main
from dasweep.config.loader import read_sweep
from dasweep.identifiers import TaskId, TrialId
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory
from tests.commands import read_leaderboard, read_predictions, run_locally


def load_probabilities(run, name):
    return TrialRecord.load(
        RunDirectory(run), TrialId.parse(TaskId("home", "away"), name)
    ).probabilities


@pytest.mark.parametrize("trial", ["cuda-0-001", "cuda-0-004", "dirt_t-0-001"])
def test_a_trials_sweep_file_reproduces_it_exactly(completed_run, tmp_path, trial):
    spec = tmp_path / "trial.yaml"
    assert main(["export", str(completed_run.run), "--trial", trial, "--out", str(spec)]) == 0
    run_locally(spec, "--out", tmp_path / "run")
    actual = load_probabilities(tmp_path / "run", f"{trial[:-3]}000")
    np.testing.assert_array_equal(actual, load_probabilities(completed_run.run, trial))


def test_export_sets_sweep_name_to_trial_id(completed_run, tmp_path):
    spec = tmp_path / "single.yaml"
    main(["export", str(completed_run.run), "--trial", "cuda-0-001", "--out", str(spec)])
    assert read_sweep(str(spec)).name == "cuda-0-001"


def test_a_trials_model_gives_its_recorded_probabilities(completed_run, tmp_path):
    trial = read_leaderboard(completed_run.run).query("picked and group == 'vada'").trial.item()
    assert (
        main(["export", str(completed_run.run), "--trial", trial, "--out", str(tmp_path / "m")])
        == 0
    )
    actual = dasweep.Model.load(tmp_path / "m").predict_proba(
        completed_run.spec.with_name("away.svmlight")
    )
    np.testing.assert_allclose(actual, load_probabilities(completed_run.run, trial), atol=1e-5)


def test_the_delivered_model_is_exported_by_default(completed_run, tmp_path):
    assert main(["export", str(completed_run.run), "--out", str(tmp_path / "m")]) == 0
    actual = dasweep.Model.load(tmp_path / "m").predict(
        completed_run.spec.with_name("away.svmlight")
    )
    assert actual.tolist() == read_predictions(completed_run.run).predicted.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "."], "exists"),
        (["--out", "x.yaml"], "needs --trial"),
        (["--out", "x", "--trial", "cuda-0-999"], "no finished trial"),
        (["--out", "x", "--task", "away->home"], "one of: home->away"),
    ],
)
def test_an_impossible_export_is_one_line(
    completed_run, arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(completed_run.run), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
