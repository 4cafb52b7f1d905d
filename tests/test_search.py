"""Pruning, and the sampler's history."""

import shutil
from types import SimpleNamespace

import optuna
import pandas as pd
import pytest

from dasweep.config.loader import read_sweep
from dasweep.execution.training_job import TrainingJob
from dasweep.identifiers import TaskId
from dasweep.search.pruning import choose_step_fractions
from dasweep.search.study import RoundStudy, open_journal
from dasweep.storage.run_directory import RunDirectory
from tests.commands import read_leaderboard, read_summary, run_locally, write_inputs
from tests.synthetic import make_trial

# Half of the learning rates are too low to learn anything in 60 steps.
GROUP = "{trials: 8, pruning: [0.2, 0.5], train: {lr: {log_uniform: [1e-5, 1e-1]}}}"
OVERRIDES = [f"methods={{cuda: {GROUP}}}", "ceiling=false"]


@pytest.fixture(scope="module")
def pruned_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pruned")
    run_locally(write_inputs(directory), *OVERRIDES, "--out", directory / "run")
    return directory / "run"


def test_each_rung_prunes_half_of_the_trials(pruned_run):
    rows = read_leaderboard(pruned_run)
    counts = rows.groupby(["status", "steps"]).size().to_dict()
    assert counts == {("complete", 60): 2, ("pruned", 12): 4, ("pruned", 30): 2}
    assert not rows[rows.status == "pruned"].delivered.any()


def test_pruning_keeps_trials_that_learn(pruned_run):
    rows = read_leaderboard(pruned_run)
    assert rows[rows.status == "complete"].param_lr.min() > 1e-3 > rows.param_lr.min()
    assert read_summary(pruned_run).target_accuracy["delivered"] > 0.85


def test_a_launch_interrupted_between_rungs_resumes_with_the_same_results(
    pruned_run, tmp_path, monkeypatch
):
    execute = TrainingJob.execute

    def interrupt_second_rung(job, worker):
        if job.rung == 1:
            raise KeyboardInterrupt
        execute(job, worker)

    arguments = [write_inputs(tmp_path), *OVERRIDES, "--out", tmp_path / "run"]
    with monkeypatch.context() as patch:
        patch.setattr(TrainingJob, "execute", interrupt_second_rung)
        run_locally(*arguments, status=130)
    run_locally(*arguments)
    actual, expected = (
        read_leaderboard(run).drop(columns="seconds") for run in (tmp_path / "run", pruned_run)
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_missing_weights_are_retrained_to_the_same_model(pruned_run, tmp_path):
    run = shutil.copytree(pruned_run, tmp_path / "run")
    shutil.rmtree(run / "models")
    for path in run.glob("records/*/*.weights"):
        path.unlink()
    run_locally(pruned_run.with_name("sweep.yaml"), *OVERRIDES, "--out", run)
    name = "models/home__away/weights.safetensors"
    assert (run / name).read_bytes() == (pruned_run / name).read_bytes()


@pytest.mark.parametrize(
    ("shape", "trial_count", "steps", "expected"),
    [
        ((16, 16, 1), 16, 400, (0.05, 0.15)),
        ((16, 16, 1), 15, 400, ()),
        ((16, 16, 1), 16, 399, ()),
        ((256,), 16, 400, ()),
    ],
)
def test_only_large_long_rounds_on_pixels_are_pruned_by_default(
    shape, trial_count, steps, expected
):
    data = SimpleNamespace(codec=SimpleNamespace(shape=shape))
    job = TrainingJob(None, data, {"trial": make_trial("cuda", steps=steps)}, None, None, 0)
    assert choose_step_fractions([job] * trial_count) == expected


def test_the_sampler_sees_a_bounded_history_that_includes_the_best_trial(tmp_path, monkeypatch):
    group = read_sweep(str(write_inputs(tmp_path)), ["methods.dann.trials=200"]).groups["dann"]
    run, histories, add_trials = RunDirectory(tmp_path), [], optuna.Study.add_trials

    def record_history(study, trials):
        histories.append([trial.number for trial in trials])
        add_trials(study, trials)

    monkeypatch.setattr(optuna.Study, "add_trials", record_history)
    study = RoundStudy(run, open_journal(run.journal), TaskId("a", "b"), 0, group)
    while study.remaining_trial_count:
        study.tell_round({trial: -abs(trial.number - 30) for trial in study.ask_round()})
    assert len(histories[-1]) == len(histories[150]) == 125 and 30 in histories[-1]
