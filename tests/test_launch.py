"""The launch command, end to end: in this process, and through real Ray."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from sklearn.datasets import load_svmlight_file
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from dasweep.config.loader import read_sweep
from dasweep.errors import BadInput
from dasweep.identifiers import MetricName, TaskId, TrialId
from dasweep.model import Model
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory
from tests.commands import (
    read_leaderboard,
    read_predictions,
    read_summary,
    run_launch,
    run_locally,
    run_main,
    trace_imports,
    write_inputs,
)

VARIABLE_COLUMNS = ["seconds", *(f"target_{metric}" for metric in get_args(MetricName))]
VARIABLE_COLUMNS += ["target_class_recalls", "majority_baseline"]


def test_the_leaderboard_has_a_typed_row_for_each_trial(completed_run):
    rows = pd.read_parquet(completed_run.run / "leaderboards" / "home__away.parquet")
    sizes = {"source_only": 2, "cuda": 6, "dann": 1, "vada": 3, "dirt_t": 2}
    assert rows.group.value_counts().to_dict() == sizes
    assert set(rows.status) == {"complete"} and rows.trial.is_unique
    assert set(rows.task) == {"home->away"} and set(rows.steps) == {60}
    assert rows.param_lr.between(3e-3, 1e-2).all() and rows.param_hidden.dtype == np.int64
    assert rows[rows.group == "cuda"].param_target_weight.nunique() == 6
    scores = rows[["score", "score_search", "source_accuracy", "target_accuracy"]]
    assert ((scores > 0.5) & (scores <= 1)).all(axis=None)


def test_each_group_selects_its_best_score_and_dirt_t_starts_from_the_selected_vada(completed_run):
    rows = read_leaderboard(completed_run.run)
    selected_rows = rows[rows.picked].set_index("group")
    assert selected_rows.score.to_dict() == rows.groupby("group").score.max().to_dict()
    assert set(rows.parent.dropna()) == {selected_rows.trial["vada"]}


def test_the_summary_follows_from_the_leaderboard(completed_run):
    rows, entries = read_leaderboard(completed_run.run), read_summary(completed_run.run)
    accuracy, groups = entries.target_accuracy, rows.groupby("group").target_accuracy
    assert accuracy["oracle"] == rows.target_accuracy.max()
    assert accuracy["source_only"] == pytest.approx(groups.mean()["source_only"])  # only repeats
    assert accuracy["cuda"] == rows[rows.picked & (rows.group == "cuda")].target_accuracy.item()
    assert entries.regret["cuda"] == pytest.approx(groups.max()["cuda"] - accuracy["cuda"])
    assert accuracy["target_supervised"] > 0.7


def test_the_saved_model_gives_the_predictions_and_the_delivered_accuracy(completed_run):
    model = Model.load(completed_run.run / "models" / "home__away")
    rows, stored = read_leaderboard(completed_run.run), read_predictions(completed_run.run)
    assert set(model.members) == set(rows[rows.delivered].trial)
    target, _ = load_svmlight_file(completed_run.spec.parent / "away.svmlight", zero_based=True)
    assert stored.row.tolist() == list(range(201))
    assert stored.predicted.tolist() == model.predict(target).tolist()
    np.testing.assert_array_equal(stored.confidence, model.predict_proba(target).max(1))
    test, labels = load_svmlight_file(completed_run.spec.parent / "test.svmlight", zero_based=True)
    accuracy = (model.predict(test) == labels).mean()
    assert read_summary(completed_run.run).target_accuracy["delivered"] == accuracy


def test_a_model_accepts_lists_and_frames_and_rejects_invalid_rows(completed_run):
    model = Model.load(completed_run.run / "models" / "home__away")
    rows = np.eye(5, model.preprocessor.width)
    for form in (rows.tolist(), pd.DataFrame(rows), pd.Series(list(rows))):
        np.testing.assert_array_equal(model.predict_proba(form), model.predict_proba(rows))
    assert model.predict_proba(rows[:0]).shape == (0, 3)
    for invalid_rows in (rows * np.nan, rows[0], rows[:, 1:]):
        with pytest.raises(BadInput):
            model.predict(invalid_rows)


def test_a_model_loads_without_ray(completed_run):
    code = "import sys, dasweep as m; m.Model.load(sys.argv[1]); print(*sys.modules)"
    directory = completed_run.run / "models" / "home__away"
    modules = subprocess.check_output([sys.executable, "-c", code, directory], text=True).split()
    assert "torch" in modules and not {"ray", "optuna", "pydantic"} & set(modules)


def test_tensorboard_has_each_term_each_score_and_the_settings(completed_run):
    events = EventAccumulator(str(completed_run.run / "tensorboard" / "home__away" / "vada-0-001"))
    events.Reload()
    terms = ["source", "domain", "source_vat", "target_vat", "target_entropy", "total"]
    scores = ["score", "search", "entropy", "information", "source_accuracy"]
    for tag in [f"loss/{term}" for term in terms] + [f"score/{score}" for score in scores]:
        assert [event.step for event in events.Tensors(tag)] == list(range(6, 61, 6)), tag
    assert b"radius" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


@pytest.fixture(scope="module")
def ray_run(completed_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("ray") / "run [1] #é"
    environment = os.environ | {"DASWEEP_DASHBOARD": "1"}
    return run, run_launch(completed_run.spec, "--out", run, env=environment)


def test_ray_gives_the_results_of_a_local_run(completed_run, ray_run):
    actual, expected = (read_leaderboard(run) for run in (ray_run[0], completed_run.run))
    pd.testing.assert_frame_equal(
        actual.drop(columns="seconds"), expected.drop(columns="seconds"), check_exact=True
    )
    for read in (read_summary, read_predictions):
        pd.testing.assert_frame_equal(read(ray_run[0]), read(completed_run.run), check_exact=True)


def test_the_output_has_no_escape_codes_or_ray_logging(ray_run):
    _, process = ray_run
    assert process.stderr == "" and "\x1b" not in process.stdout
    assert "http://127.0.0.1:" in process.stdout
    assert len(process.stdout.splitlines()) < 45


def test_a_local_launch_never_imports_ray(completed_run, tmp_path):
    arguments = ["launch", completed_run.spec, "--local", "--only", "dann", "--out", tmp_path]
    _, modules = trace_imports(*arguments)
    assert "torch" in modules and "ray" not in modules


def test_only_loads_no_other_domain(completed_run, tmp_path):
    (tmp_path / "broken.npz").write_text("not an archive")
    overrides = [f"domains.x.train={tmp_path / 'broken.npz'}", "tasks=[home->away, x->home]"]
    run_locally(
        completed_run.spec, *overrides, "--only", "home->away,dann", "--out", tmp_path / "run"
    )
    assert read_leaderboard(tmp_path / "run").trial.tolist() == ["dann-0-000"]


def test_a_time_limit_ends_the_search_with_a_model(completed_run, tmp_path):
    run_locally(completed_run.spec, "time_limit=0.001", "ceiling=false", "--out", tmp_path)
    assert set(read_leaderboard(tmp_path).group) == {"source_only"}
    assert len(read_predictions(tmp_path)) == 201


def test_a_used_time_limit_adds_trials_only_when_it_is_raised(completed_run, tmp_path):
    arguments = [completed_run.spec, "ceiling=false", "--out", tmp_path]
    trial_counts = []
    for time_limit in (0.001, 0.001, 1000):
        run_locally(*arguments, f"time_limit={time_limit}", "--only", "source_only,dann")
        trial_counts.append(len(read_leaderboard(tmp_path)))
    assert trial_counts == [2, 2, 3]


def test_a_parents_record_cannot_name_code_to_import(completed_run, tmp_path, capsys):
    run = RunDirectory(shutil.copytree(completed_run.run, tmp_path / "run"))
    parent = TrialId.parse(
        TaskId("home", "away"), read_leaderboard(run.path).parent.dropna().iloc[0]
    )
    record = TrialRecord.load(run, parent)
    replace(record, settings=record.settings | {"name": "payload:Network"}).save(run, parent)
    run_locally(completed_run.spec, "methods.dirt_t.trials=3", "--out", run.path, status=2)
    assert "names a network that the sweep does not" in capsys.readouterr().err


def test_only_weights_that_can_still_be_used_are_kept(completed_run, tmp_path):
    run = shutil.copytree(completed_run.run, tmp_path / "run")
    run_locally(completed_run.spec, "methods.source_only.trials=40", "ceiling=false", "--out", run)
    rows = read_leaderboard(run)
    stored_trials = {path.stem for path in (run / "records").rglob("*.weights")}
    assert set(rows[rows.picked | rows.delivered].trial) <= stored_trials < set(rows.trial)


def test_the_resolved_sweep_is_the_same_sweep(completed_run):
    assert read_sweep(str(completed_run.run / "spec.yaml")) == read_sweep(str(completed_run.spec))


@pytest.mark.parametrize("has_labels", [True, False], ids=["shuffled", "deleted"])
def test_target_labels_change_no_score_selection_or_prediction(completed_run, tmp_path, has_labels):
    relabel = np.random.default_rng(0).permutation if has_labels else lambda _: None
    run_locally(write_inputs(tmp_path, relabel), "--out", run := tmp_path / "run")
    actual, expected = (
        read_leaderboard(directory).drop(columns=VARIABLE_COLUMNS)
        for directory in (run, completed_run.run)
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    pd.testing.assert_frame_equal(
        read_predictions(run), read_predictions(completed_run.run), check_exact=True
    )
    accuracies = read_summary(run).target_accuracy
    if has_labels:
        assert (accuracies <= 0.6).all()
    else:  # labels can come later
        assert accuracies.isna().all()
        run_locally(write_inputs(tmp_path), "ceiling=false", "--out", run)
        late, early = (
            read_summary(directory).target_accuracy for directory in (run, completed_run.run)
        )
        assert late["delivered"] == early["delivered"] and late["oracle"] == early["oracle"]


def test_a_finished_run_is_rebuilt_from_its_records_even_when_moved(completed_run, tmp_path):
    run = shutil.copytree(completed_run.run, tmp_path / "moved")
    for name in ("leaderboards", "predictions", "models"):
        shutil.rmtree(run / name)
    run_locally(completed_run.spec, "--out", run)
    for table in (read_leaderboard, read_summary, read_predictions):
        pd.testing.assert_frame_equal(table(run), table(completed_run.run))


def test_more_trials_and_seeds_extend_a_run(completed_run, tmp_path, capsys):
    run = shutil.copytree(completed_run.run, tmp_path / "run")
    run_locally(completed_run.spec, "methods.vada.trials=5", "seed=[0,1]", "--out", run)
    before, after = (
        read_leaderboard(directory).set_index("trial") for directory in (completed_run.run, run)
    )
    fixed = ["seconds", "param_lr", "score_search", "parent", "target_accuracy"]
    pd.testing.assert_frame_equal(after.loc[before.index, fixed], before[fixed])
    assert after.seed.value_counts().to_dict() == {0: 16, 1: 16}
    assert sorted(read_summary(run).seed["delivered"]) == [0, 1]
    assert "standard deviation over 2 seeds" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.steps=61", "train.steps was 60 and is now 61"),
        ("methods.cuda.trials=5", "methods.cuda.trials was 6"),
        ("model.favour_predictive=true", "favour_predictive was False and is now True"),
        ("seed=1", "seed no longer has 0"),
        ("domains.away.train=test.svmlight", "the rows of away in home->away changed"),
    ],
)
def test_any_other_change_is_refused(completed_run, override, message, capsys):
    run_locally(completed_run.spec, override, "--out", completed_run.run, status=2)
    assert message in capsys.readouterr().err


def test_a_second_launch_into_one_directory_is_refused(completed_run, capsys):
    with FileLock(completed_run.run / ".dasweep.lock"):
        run_locally(completed_run.spec, "--out", completed_run.run, status=2)
    assert "another launch" in capsys.readouterr().err


def test_a_ray_that_cannot_start_gives_one_error_with_its_cause(completed_run, tmp_path):
    invalid_environment = os.environ | {"RAY_OVERRIDE_RESOURCES": "{no json"}
    process = run_launch(
        completed_run.spec, "--out", tmp_path / "run", env=invalid_environment, status=1
    )
    (line,) = process.stderr.splitlines()
    assert line.startswith("Error: Ray ended with status 1") and "JSONDecodeError" in line


def test_failed_trials_are_never_selected_and_a_failed_task_stops_no_other(tmp_path, capsys):
    spec, run = write_inputs(tmp_path), tmp_path / "run"
    np.savez(tmp_path / "huge.npz", X=np.full((20, 120), 3e38), y=np.arange(20) % 2)
    run_locally(
        spec,
        "domains.huge.train=huge.npz",
        "tasks=[huge->away, home->away]",
        "model.scaling=none",
        "methods={cuda: {trials: 8, train: {lr: {choice: [0.01, 1e38]}}}}",
        *("--out", run),
        status=1,
    )
    assert capsys.readouterr().err.startswith(
        "Error: huge->away: every trial failed: the loss was NaN"
    )
    rows = read_leaderboard(run).query("task == 'home->away'")
    failed = rows[rows.status == "failed"]
    assert 0 < len(failed) < 8 and failed.equals(rows[rows.param_lr > 1])
    assert failed.error.notna().all() and failed.score.isna().all()
    assert not (failed.picked | failed.delivered).any() and rows.picked.sum() == 1


def test_two_workers_train_on_streamed_shards(completed_run, tmp_path):
    """test_extending.py and test_network_isolation.py train two workers on cached shards."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    resources, run = "resources={workers: 2, gpus_per_worker: 0, cache_mb: 0}", tmp_path / "run"
    batch_size = "train.batch_size=12"  # fewer epochs: Ray Data takes seconds to start each one
    process = run_launch(completed_run.spec, resources, batch_size, "--only", "dann", "--out", run)
    assert "2 Ray Train workers" in process.stdout
    assert set(read_leaderboard(run).group) == {"dann"}
    assert read_predictions(run).row.tolist() == list(range(201))  # the shards are of unequal size
    actual, expected = (read_summary(x).target_accuracy["dann"] for x in (run, completed_run.run))
    assert actual > expected - 0.1


@pytest.mark.parametrize("cache_mb", [256, 0], ids=["cached", "streamed"])
@pytest.mark.parametrize(("workers", "gpus"), [(1, 0.25), (2, 0.5), (2, 1)])
def test_a_sweep_runs_on_gpus(completed_run, tmp_path, workers, gpus, cache_mb):
    if torch.cuda.device_count() < workers * gpus:
        pytest.skip(f"needs {workers * gpus:g} GPU(s)")
    resources = f"{{workers: {workers}, gpus_per_worker: {gpus}, cache_mb: {cache_mb}}}"
    process = run_launch(completed_run.spec, f"resources={resources}", "--out", tmp_path)
    assert "GPU" in process.stdout and read_summary(tmp_path).target_accuracy["delivered"] > 0.75


def test_more_workers_than_cores_are_refused_at_once(completed_run, tmp_path, capsys):
    worker_overrides = ["resources.workers=4096", "train.batch_size=4096"]
    run_main("launch", completed_run.spec, *worker_overrides, "--out", tmp_path / "run", status=2)
    assert "resources.workers" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["amazon", "amazon-paper"])
def test_the_amazon_sweeps_run_on_the_real_files(name, tmp_path):
    if not os.environ.get("DASWEEP_DATA"):
        pytest.skip("needs the Amazon files: set DASWEEP_DATA")
    run_locally(name, "train.steps=10", "seed=0", "tasks=kitchen->electronics", "--out", tmp_path)
    assert set(read_leaderboard(tmp_path).status) == {"complete"}
    assert read_summary(tmp_path).graded_rows["delivered"] == 5681
