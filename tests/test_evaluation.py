"""Target metrics of real runs, against scikit-learn on the saved predictions."""

import io
import json
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as sklearn_metrics

from dasweep import BadInput, Model
from dasweep.cli import main
from dasweep.evaluation.accumulator import EvaluationAccumulator, GroundTruth
from dasweep.evaluation.duplicates import hash_rows
from dasweep.evaluation.saved_model import evaluate_model
from tests.commands import read_leaderboard, read_predictions, read_summary, run_locally

COPY_COUNT = 100
SWEEP = {
    "domains": {name: {"train": f"{name}.csv", "label": "churn"} for name in ("old", "new")},
    "tasks": ["old->new"],
    "metric": "balanced_accuracy",
    "model": {"hidden": 8},
    "train": {"steps": 40, "lr": {"uniform": [0.01, 0.03]}},
    "methods": {"source_only": {"trials": 2}, "cuda": {"trials": 2}},
}


def make_table(seed, row_count, label_noise):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(row_count, 2)).round(5), columns=["usage", "spend"])
    is_positive = table.usage + random.normal(0, label_noise, row_count) > 0.6
    return table.assign(churn=np.where(is_positive, "yes", "no"))


def compute_expected_metrics(model, table):
    predicted, scores = model.predict(table), model.predict_proba(table)[:, 1]
    return {
        "accuracy": sklearn_metrics.accuracy_score(table.churn, predicted),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(table.churn, predicted),
        "macro_f1": sklearn_metrics.f1_score(table.churn, predicted, average="macro"),
        "roc_auc": sklearn_metrics.roc_auc_score(table.churn == "yes", scores),
    }


@pytest.fixture(scope="module")
def churn_run(tmp_path_factory):
    """The target starts with copies of source rows, and its other rows have noisier labels."""
    directory = tmp_path_factory.mktemp("churn")
    source = make_table(0, 300, label_noise=0.1)
    target = pd.concat([source[:COPY_COUNT], make_table(1, 150, 1.5)], ignore_index=True)
    source.to_csv(directory / "old.csv", index=False)
    target.to_csv(directory / "new.csv", index=False)
    (directory / "sweep.yaml").write_text(json.dumps(SWEEP))
    run = directory / "run"
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as output:
        run_locally(directory / "sweep.yaml", "--out", run)
    text = output.buffer.getvalue().decode()
    return SimpleNamespace(run=run, source=source, target=target, model=Model.load(run), text=text)


def test_summary_metrics_match_scikit_learn(churn_run):
    delivered = read_summary(churn_run.run).loc["delivered"]
    expected = compute_expected_metrics(churn_run.model, churn_run.target)
    assert {name: delivered[f"target_{name}"] for name in expected} == pytest.approx(expected)
    assert (delivered.metric, delivered.majority_baseline) == ("balanced_accuracy", 0.5)


def test_oracle_and_regret_follow_the_sweep_metric(churn_run):
    summary, trials = read_summary(churn_run.run), read_leaderboard(churn_run.run)
    values = summary.target_balanced_accuracy
    assert values["oracle"] == trials.target_balanced_accuracy.max()
    assert summary.regret["delivered"] == pytest.approx(values["oracle"] - values["delivered"])


def test_leaderboard_recalls_average_to_balanced_accuracy(churn_run):
    trials = read_leaderboard(churn_run.run)
    recalls = pd.DataFrame(map(json.loads, trials.target_class_recalls))
    assert list(recalls) == ["no", "yes"]
    np.testing.assert_allclose(recalls.mean(axis=1), trials.target_balanced_accuracy, atol=1e-6)


def test_class_statistics_count_the_files_and_the_predictions(churn_run):
    statistics = json.loads(read_summary(churn_run.run).class_statistics["delivered"])
    actual = pd.DataFrame(statistics).set_index("class")
    assert dict(actual.source_rows) == dict(churn_run.source.churn.value_counts())
    assert dict(actual.graded_rows) == dict(churn_run.target.churn.value_counts())
    assert dict(actual.predicted_rows) == dict(
        read_predictions(churn_run.run).predicted.value_counts()
    )


def test_duplicate_rows_are_counted_and_the_deduplicated_metric_is_printed(churn_run):
    delivered = read_summary(churn_run.run).loc["delivered"]
    new_rows = churn_run.target[COPY_COUNT:]
    expected = compute_expected_metrics(churn_run.model, new_rows)["balanced_accuracy"]
    assert delivered.duplicate_rows == COPY_COUNT
    assert delivered.deduplicated_metric == pytest.approx(expected)
    text = " ".join(churn_run.text.split())
    assert "100 of the 250 evaluated rows have the same features as a training row" in text
    assert f"On the other 150, balanced accuracy is {100 * expected:.1f}%" in text


def test_rows_with_labels_from_the_user_count_in_no_metric(churn_run, tmp_path, capsys):
    target, run = churn_run.target, tmp_path / "run"
    labeled_rows = target.iloc[COPY_COUNT::5]
    labeled_rows[["churn"]].to_csv(tmp_path / "labels.csv", index_label="row")
    sweep_path = churn_run.run.with_name("sweep.yaml")
    run_locally(sweep_path, f"target_labels={tmp_path / 'labels.csv'}", "--out", run)
    summary, remaining = read_summary(run), target.drop(labeled_rows.index)
    for entry, model in [("delivered", Model.load(run)), ("label_free", churn_run.model)]:
        expected = compute_expected_metrics(model, remaining)
        actual = {name: summary[f"target_{name}"][entry] for name in expected}
        assert actual == pytest.approx(expected)
    correct_counts = read_leaderboard(run).target_accuracy * len(remaining)
    np.testing.assert_allclose(correct_counts, correct_counts.round())
    assert set(summary.graded_rows) == {220}
    assert "used 30 target labels" in capsys.readouterr().out
    assert "used 30 target labels" in (run / "report.html").read_text()
    assert main(["board", str(run), "--format", "markdown"]) == 0
    estimate = 100 * summary.estimated_accuracy["delivered"]
    assert f"| old → new | 30 | {estimate:.1f} |" in capsys.readouterr().out


def test_launch_output_fits_100_columns(churn_run):
    lines = [line for line in churn_run.text.splitlines() if str(churn_run.run) not in line]
    assert max(map(len, lines)) <= 100


def test_dense_and_sparse_copies_of_a_row_have_one_hash():
    rows = np.array([[0, 1, 2], [1, 0, 2], [0, 1, 2], [0, 0, 0]], np.float32)
    dense, from_sparse = hash_rows([rows], True), hash_rows([sparse.csr_array(rows)], True)
    assert dense.tolist() == from_sparse.tolist()
    assert pd.factorize(dense)[0].tolist() == [0, 1, 0, 2]


def test_sampled_roc_auc_keeps_a_rare_class_and_is_close_to_the_exact_value():
    random = np.random.default_rng(0)
    labels = (random.random(50_000) < 0.005).astype(int)
    scores = 1 / (1 + np.exp(-random.normal(labels)))
    truth = GroundTruth(["no", "yes"], labels, max_auc_values=10_000)
    accumulator = EvaluationAccumulator(truth)
    for chunk in np.array_split(np.stack([1 - scores, scores], 1), 7):
        accumulator.add_chunk(chunk, chunk.argmax(1))
    assert (truth.auc_weights > 0).sum() == 2500 + labels.sum()
    expected = sklearn_metrics.roc_auc_score(labels, scores)
    assert accumulator.compute_evaluation().roc_auc == pytest.approx(expected, abs=0.015)


def test_evaluate_command_prints_the_metrics_of_the_labeled_rows(churn_run, tmp_path, capsys):
    table = make_table(2, 60, 0.5)
    table.assign(churn=table.churn[:40].str.upper()).to_csv(tmp_path / "test.csv", index=False)
    assert main(["evaluate", str(churn_run.run), str(tmp_path / "test.csv")]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "on 40 labeled rows" in text and "20 row(s) without a label were skipped" in text
    for name, value in compute_expected_metrics(churn_run.model, table[:40]).items():
        assert f" {name} {100 * value:.2f} " in text


def test_evaluate_model_takes_a_column_name_or_the_labels(churn_run):
    table = make_table(2, 60, 0.5)
    expected = pytest.approx(compute_expected_metrics(churn_run.model, table))
    renamed = table.rename(columns={"churn": "truth"})
    assert evaluate_model(churn_run.model, table).values == expected
    assert evaluate_model(churn_run.model, renamed, "truth").values == expected
    assert evaluate_model(churn_run.model, renamed, list(table.churn)).values == expected


def test_evaluate_model_counts_an_unknown_class_as_wrong(churn_run):
    table = make_table(2, 60, 0.5)
    table.loc[:9, "churn"] = "paused"
    classes = evaluate_model(churn_run.model, table).class_metrics
    assert classes.loc["paused", ["rows", "predicted_rows", "recall"]].tolist() == [10, 0, 0]


@pytest.mark.parametrize(
    ("label", "message"),
    [(None, "label column is 'churn'"), (["a"] * 5, "not among"), (["no"] * 4, "has 5 rows")],
)
def test_evaluate_model_rejects_unusable_labels(churn_run, label, message):
    with pytest.raises(BadInput, match=message):
        evaluate_model(churn_run.model, make_table(2, 5, 0.5).drop(columns="churn"), label)
