"""The figures that the benchmarks compute from records, against the run's own files."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.adapt import evaluate_run
from benchmarks.datasets import BenchmarkTask
from benchmarks.labels import SklearnBaseline, load_problem, measure_task, score_probabilities
from benchmarks.stored_runs import StoredRun, run_adapt
from tests.commands import read_predictions, read_summary
from tests.synthetic import CLASSES, make_word_counts


def make_table(seed):
    rows, labels = make_word_counts(seed, 150, shifted=seed > 0)
    return pd.DataFrame(rows.toarray()).add_prefix("x").assign(label=np.take(CLASSES, labels))


TASK = BenchmarkTask("words", "vector", "a__b", make_table(0), make_table(1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    methods = "methods={logistic_regression: {trials: 1}, self_training: {trials: 2}}"
    run_adapt(TASK, directory := tmp_path_factory.mktemp("stored"), [methods])
    return directory


def test_adapt_is_given_no_target_label(run):
    assert "label" not in pd.read_parquet(run / "target.parquet")
    assert read_summary(run).graded_rows["delivered"] == 0


def test_delivered_accuracy_is_that_of_the_runs_predictions(run):
    expected = (read_predictions(run).predicted == make_table(1).label).mean()
    assert 0.5 < expected < 1
    assert evaluate_run(StoredRun.load(run))["delivered"] == pytest.approx(100 * expected)
    *_, label_free = measure_task(TASK, load_problem(run), draw_count=0)
    assert label_free["accuracy"] == pytest.approx(expected)


def test_scikit_learn_is_not_scored_on_suggested_rows():
    source = pd.DataFrame({"x": [-1.0, 1.0] * 200, "label": ["a", "b"] * 200})
    target = source[:40].assign(label=["b"] + ["b", "a"] * 19 + ["b"])  # row 0 is misclassified
    baseline = SklearnBaseline(BenchmarkTask("signs", "vector", "a__b", source, target))
    assert next(baseline.measure(np.arange(0), seed=0))["accuracy"] == 39 / 40
    assert next(baseline.measure(np.array([0]), seed=0))["accuracy"] == 1


def test_brier_score_counts_a_class_that_the_source_lacks():
    scores = score_probabilities(np.array([[0.8, 0.2], [0.5, 0.5]]), np.array([0, -1]))
    expected_brier = (0.2**2 + 0.2**2 + 0.5**2 + 0.5**2 + 1) / 2
    assert scores == pytest.approx({"accuracy": 0.5, "brier": expected_brier})
