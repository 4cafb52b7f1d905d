"""`suggest`, `refine` and `target_labels`, from the command line to the stored results."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dasweep
from dasweep.data import cache
from dasweep.data.split import LabeledSplit, UnlabeledSplit
from tests.commands import (
    extract_format1,
    read_leaderboard,
    read_predictions,
    read_summary,
    run_locally,
    run_main,
)

SWEEP = """\
domains:
  old: {train: old.csv, label: churn}
  new: {train: new.csv, label: churn}
tasks: [old->new]
model: {hidden: 8}
train: {steps: 20, batch_size: 32, lr: 1e-2}
methods:
  logistic_regression: {trials: 1}
  source_only: {trials: 2}
  cuda: {trials: 2}
"""
ESTIMATES = ["estimated_accuracy_low", "estimated_accuracy", "estimated_accuracy_high"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A run whose target has another decision boundary, which only labels can show."""
    directory, rng = tmp_path_factory.mktemp("refine"), np.random.default_rng(0)
    for name, threshold in (("old", 0), ("new", 1)):
        frame = pd.DataFrame(rng.normal(size=(200, 2)).round(3), columns=["usage", "row"])
        frame["churn"] = np.where(frame.usage > threshold, "leaves", "stays")
        frame.to_csv(directory / f"{name}.csv", index=False)
    (directory / "sweep.yaml").write_text(SWEEP)
    run_locally(directory / "sweep.yaml", "--out", directory / "run")
    return directory


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    monkeypatch.setattr("dasweep.reporting.html.write_report", lambda *_: None)


@pytest.fixture
def run(template, tmp_path):
    return shutil.copytree(template / "run", tmp_path / "run")


@pytest.fixture(scope="module")
def truth(template):
    return pd.read_csv(template / "new.csv").churn


@pytest.fixture(scope="module")
def refined_run(template, truth, tmp_path_factory):
    run = shutil.copytree(template / "run", tmp_path_factory.mktemp("refined") / "run")
    run_main("suggest", run, "--rows", 30)
    fill_labels(run / "to_label.csv", truth)
    run_main("refine", run, run / "to_label.csv")
    return run


def fill_labels(path, truth):
    frame = pd.read_csv(path)
    frame[truth.name] = truth[frame.row].to_numpy()
    frame.to_csv(path, index=False)


def write_labels(path, labels):
    labels.rename_axis("row").to_csv(path)
    return path


def test_suggested_file_shows_the_rows_without_their_labels(run, template):
    run_main("suggest", run, "--rows", 12)
    frame, target = pd.read_csv(run / "to_label.csv"), pd.read_csv(template / "new.csv")
    assert frame.columns.tolist() == ["row", "usage", "input_row", "churn"]
    assert frame.row.nunique() == 12
    assert frame.usage.tolist() == target.usage[frame.row].tolist()
    assert frame.churn.isna().all()


def test_second_suggest_keeps_what_was_typed_and_adds_rows(run):
    path = run / "to_label.csv"
    run_main("suggest", run, "--rows", 4)
    edited = pd.read_csv(path).sort_values("usage", ignore_index=True)
    edited = edited.assign(churn=["stays", "leavs", "?", "stays"], note="ask; twice")
    edited.to_csv(path, sep=";", index=False)
    run_main("suggest", run, "--rows", 3)
    frame = pd.read_csv(path)
    pd.testing.assert_frame_equal(frame[:4], edited)
    assert frame.row.nunique() == 7


def test_second_suggest_keeps_one_decimal_separator_and_edited_cells(run, template):
    path = run / "to_label.csv"
    run_main("suggest", run, "--rows", 4)
    edited = pd.read_csv(path)
    edited.loc[0, "usage"] = 77
    edited.to_csv(path, sep=";", decimal=",", index=False, float_format="%g")
    run_main("suggest", run, "--rows", 3)
    frame, target = pd.read_csv(path), pd.read_csv(template / "new.csv")
    assert frame.usage.tolist() == [77, *target.usage[frame.row[1:]]]


def test_suggest_leaves_an_unreadable_file_unchanged(run):
    (run / "to_label.csv").write_text("id,churn\n3,stays\n")
    run_main("suggest", run, status=2)
    assert (run / "to_label.csv").read_text() == "id,churn\n3,stays\n"


def test_refined_model_beats_the_label_free_one(refined_run):
    accuracies = read_summary(refined_run).target_accuracy
    assert accuracies["delivered"] > accuracies["label_free"] + 0.15


def test_labeled_rows_are_left_out_of_the_test_metrics(refined_run, template, truth):
    rows, summary = pd.read_csv(refined_run / "to_label.csv").row, read_summary(refined_run)
    for entry, run in (("delivered", refined_run), ("label_free", template / "run")):
        is_correct = (read_predictions(run).predicted == truth).drop(rows)
        assert summary.target_accuracy[entry] == pytest.approx(is_correct.mean())


def test_estimates_are_null_until_there_are_labels(refined_run, template):
    delivered = read_summary(refined_run).loc["delivered"]
    assert delivered[ESTIMATES].is_monotonic_increasing
    assert delivered.target_label_count == 30
    assert delivered.estimated_gain_low < delivered.estimated_gain < delivered.estimated_gain_high
    assert read_summary(template / "run")[ESTIMATES].isna().all(axis=None)


def test_saved_model_gives_the_refined_predictions(refined_run, template):
    probabilities = dasweep.Model.load(refined_run).predict_proba(template / "new.csv")
    expected = read_predictions(refined_run)[["probability_leaves", "probability_stays"]]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


def test_relaunch_with_more_trials_stays_refined(refined_run, template, tmp_path):
    run = shutil.copytree(refined_run, tmp_path / "run")
    run_locally(template / "sweep.yaml", "methods.cuda.trials=3", "--out", run)
    assert read_summary(run).target_label_count["delivered"] == 30


def test_sweep_key_gives_the_result_of_refine_and_the_same_search(refined_run, template, tmp_path):
    labels_path = refined_run / "to_label.csv"
    run_locally(template / "sweep.yaml", f"target_labels={labels_path}", "--out", tmp_path)
    pd.testing.assert_frame_equal(read_predictions(tmp_path), read_predictions(refined_run))
    pd.testing.assert_frame_equal(*(read_summary(r)[ESTIMATES] for r in (tmp_path, refined_run)))
    assert read_leaderboard(tmp_path).score.equals(read_leaderboard(template / "run").score)


def test_invalid_sweep_labels_are_refused_before_training(template, tmp_path):
    path = write_labels(tmp_path / "labels.csv", pd.Series({3: "leavs"}, name="churn"))
    run_locally(template / "sweep.yaml", f"target_labels={path}", "--out", tmp_path / "a", status=2)
    assert not list(tmp_path.rglob("*.outputs"))


def test_trials_without_weights_keep_their_test_metrics(run, truth, tmp_path):
    reference = shutil.copytree(run, tmp_path / "reference")
    trials = read_leaderboard(run).query("not picked and not delivered and group == 'cuda'").trial
    next(run.rglob(f"{trials.iloc[0]}.weights")).unlink()
    for directory in (run, reference):
        run_main("refine", directory, write_labels(tmp_path / "a.csv", truth[:10]))
    actual, expected = (read_leaderboard(r).target_accuracy for r in (run, reference))
    np.testing.assert_allclose(actual, expected, equal_nan=False)


def test_refine_of_one_task_keeps_the_rest_of_the_sweep(template, truth, tmp_path):
    path, run = write_labels(tmp_path / "a.csv", truth[:10]), tmp_path / "run"
    overrides = "domains.copy={train: old.csv, label: churn}", "tasks=[old->new, copy->new]"
    overrides += "ceiling=true", f"target_labels={path}"
    run_locally(template / "sweep.yaml", *overrides, "--out", run)
    spec, weights = (run / "spec.yaml").read_text(), set(run.rglob("*.weights"))
    path.unlink()
    run_main("refine", run, write_labels(tmp_path / "b.csv", truth[:12]), "--task=copy->new")
    assert read_summary(run).target_label_count["delivered"].tolist() == [10, 12]
    assert (run / "spec.yaml").read_text() == spec
    assert set(run.rglob("*.weights")) == weights


def test_labels_of_several_files_add_up(run, truth, tmp_path):
    run_main("refine", run, write_labels(tmp_path / "a.csv", truth[:10]))
    run_main("refine", run, write_labels(tmp_path / "b.csv", truth[5:20]))
    assert read_summary(run).target_label_count["delivered"] == 20


def test_mistyped_class_changes_no_file(run, tmp_path):
    path = write_labels(run / "to_label.csv", pd.Series({3: "stays", 4: "leavs"}, name="churn"))
    before = {file: file.read_bytes() for file in run.rglob("*.*") if file.is_file()}
    run_main("refine", run, path, status=2)
    assert {file: file.read_bytes() for file in run.rglob("*.*") if file.is_file()} == before


def test_refine_imports_no_code_that_the_run_names(run, truth, tmp_path, monkeypatch, capsys):
    (run / "custom_method.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.syspath_prepend(run)
    manifest = json.loads((run / "run.json").read_text())
    manifest["sweep"]["methods"]["cuda"]["method"] = "custom_method:Method"
    (run / "run.json").write_text(json.dumps(manifest))
    run_main("suggest", run)
    run_main("refine", run, write_labels(tmp_path / "a.csv", truth[:10]), status=2)
    assert "custom_method:Method" in capsys.readouterr().err
    assert not (tmp_path / "imported").exists()


def test_changed_target_is_refused(run, template, capsys):
    manifest = (run / "run.json").read_text()
    (run / "run.json").write_text(manifest.replace("new.csv", "old.csv"))
    run_main("suggest", run, status=2)
    assert "changed since the run" in capsys.readouterr().err


def test_moved_run_of_format_1_is_refined(tmp_path):
    run = extract_format1(tmp_path) / "table_run"
    run_main("suggest", run, "--rows", 20)
    fill_labels(run / "to_label.csv", read_predictions(run).predicted.rename("mood"))
    run_main("refine", run, run / "to_label.csv")
    assert read_summary(run).target_label_count["delivered"] == 20


def test_sample_indices_name_the_rows_of_a_partial_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_SAMPLE_ROWS", 20)
    rows = np.arange(100, dtype=np.float32)[:, None]
    np.savez(tmp_path / "rows.npz", X=rows, y=np.arange(100) % 2)
    source = LabeledSplit.from_file(tmp_path / "rows.npz")
    target = UnlabeledSplit(source.metadata, source.iterate_contents)
    task = cache.prepare_task(source, target, (1,), tmp_path, 1, 0.1)
    sample, _ = task.read_rows(task.target.sample_path)
    assert len(sample) == 20
    assert cache.get_sample_indices(task.target).tolist() == sample[:, 0].tolist()


def test_python_interface_suggests_and_refines(run, truth):
    frame = dasweep.Run(run).suggest(rows=15, quiet=True)
    summary = dasweep.Run(run).refine(truth[frame.row].to_dict(), quiet=True).summary()
    assert summary.set_index("entry").estimate_note["delivered"] == "From 15 suggested rows."
