"""The summary as tables and notes, from fixture rows."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, ttest_rel

from dasweep.reporting import formatting
from dasweep.reporting.formatting import TextTable
from dasweep.reporting.html.statistics import compute_importances
from dasweep.reporting.summary_pivot import SummaryPivot, build_pivots
from dasweep.reporting.summary_tables import format_summary


def make_row(entry, accuracy, **columns):
    method = entry if entry == "source_only" else None
    row = {"task": "a->b", "entry": entry, "method": method, "seed": 0, "graded_rows": 40}
    return row | {"target_accuracy": accuracy, "verdict": None} | columns


def make_delivered_row(accuracy=0.8, predicted_rows=(26, 14), **columns):
    statistics = [
        {"class": "no", "source_rows": 70, "graded_rows": 30, "recall": 0.8},
        {"class": "yes", "source_rows": 30, "graded_rows": 10, "recall": 0.8},
    ]
    for entry, row_count in zip(statistics, predicted_rows, strict=True):
        entry["predicted_rows"] = row_count
    defaults = {"verdict": "helped", "reason": "A reason. " * 20, "majority_baseline": 0.75}
    defaults["class_statistics"] = json.dumps(statistics)
    return make_row("delivered", accuracy, **defaults | columns)


def format_as_one_line(rows):
    return " ".join(" ".join(format_summary(rows)).split())


def test_standard_deviation_and_paired_test_match_numpy_and_scipy():
    values = np.random.default_rng(0).uniform(0.7, 0.9, (5, 2, 3))  # task, entry, seed
    rows = [
        make_row(("source_only", "cuda")[entry], value, task=f"t{task}", seed=seed)
        for (task, entry, seed), value in np.ndenumerate(values)
    ]
    table = SummaryPivot(rows, "target_accuracy").build_table(with_p_values=True)
    seed_means = 100 * values[:, 1].mean(0)
    assert table.rows[-2][2] == f"{seed_means.mean():.2f} ± {seed_means.std(ddof=1):.2f}"
    assert table.rows[-1] == ["p", "-", f"{ttest_rel(*values.mean(2).T).pvalue:.2g}"]
    assert "over 3 seeds" in table.caption and "across 5 tasks" in table.caption


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("markdown", "| a → b | 90.00 | **80.00** | 70.00 | **80.00** | 95.00 |"),
        ("latex", r"a$\to$b & 90.00 & \textbf{80.00} & 70.00 & \textbf{80.00} & 95.00 \\"),
    ],
)
def test_paper_tables_mark_the_best_label_free_entries(output_format, expected):
    rows = [make_row("delivered", 0.9, target_label_count=30), make_row("label_free", 0.8)]
    rows += [make_row("source_only", 0.7), make_row("cuda", 0.8), make_row("oracle", 0.95)]
    table = build_pivots(rows)[0].build_table(with_bold=True)
    text = formatting.FORMATTERS[output_format](table)
    assert expected in text.splitlines()
    assert "Only delivered and oracle used target labels" in text


def test_csv_table_says_which_entries_used_target_labels():
    rows = [make_row("delivered", 0.9, target_label_count=30), make_row("label_free", 0.8)]
    table = build_pivots(rows)[0].build_long_table()
    assert [row[-1] for row in [table.header, *table.rows]] == [
        "used_target_labels",
        "true",
        "false",
    ]


def test_latex_table_with_special_characters_compiles(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    table = TextTable(["task", "<u>|'", "<u>|'"], [["[=a_1 %#-><b>{&}$\\~^", "1 ± 2", "*"]], "5%_")
    body = formatting.format_latex(table)
    assert r"=a\_1 \%\#" in body and r"$\pm$" in body
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "t.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("task_count", [1, 3])
def test_terminal_summary_of_twelve_groups_fits_100_columns(task_count):
    rows, cells = [], []
    for task_index, seed in np.ndindex(task_count, 2):
        common = {"task": f"australia_bushfire->west_texas_explosion_{task_index}", "seed": seed}
        rows.append(make_delivered_row(**common))
        for group in range(12):
            accuracy = 0.5 + group / 100 + task_index / 1000
            rows.append(make_row(f"gradient_boosting_{group}", accuracy, **common))
            cells.append(f"{100 * accuracy:.2f} ± 0.00")
    text = "\n".join(format_summary(rows, with_p_values=True))
    assert max(map(len, text.splitlines())) <= 100
    assert all(cell in text for cell in cells)


def test_split_terminal_table_repeats_the_column_that_identifies_rows():
    rows = [["run", trial, *["0" * 30] * 4] for trial in ("t0", "t1")]
    text = formatting.format_terminal(TextTable(["run", "trial", *"abcd"], rows))
    headers = [block.splitlines()[0].split() for block in text.split("\n\n")]
    assert headers == [["run", "trial", "a", "b"], ["trial", "c", "d"]]


def test_terminal_table_keeps_the_lines_of_a_traceback():
    table = TextTable(["trial", "error"], [["t0", "Traceback:\n  File x\nValueError: y\n"]])
    expected = "trial: t0\nerror:\n  Traceback:\n    File x\n  ValueError: y"
    assert formatting.format_terminal(table) == expected


def test_summary_shows_row_count_interval_baseline_and_class_counts():
    low, high = binomtest(32, 40).proportion_ci(0.9, "wilson")
    text = format_as_one_line([make_delivered_row()])
    assert "on 40 rows" in text
    assert f"delivered 80.00 90% interval {100 * low:.1f} to {100 * high:.1f}" in text
    assert "majority baseline 75.00" in text
    assert "yes 30 (30.0%) 14 (35.0%) 10 (25.0%) 80.00" in text


def test_the_sweep_metric_comes_first():
    rows = [make_delivered_row(metric="roc_auc", target_roc_auc=0.6)]
    assert "entry roc_auc accuracy" in format_as_one_line(rows)
    assert build_pivots(rows)[0].build_table().rows == [["a->b", "60.00"]]


def test_summary_warns_of_a_model_that_predicts_one_class():
    text = format_as_one_line([make_delivered_row(0.75, predicted_rows=(40, 0))])
    assert "predicts 'no' for all 40 target rows" in text
    assert "no better than the majority baseline, 75.0%" in text
    assert "no better" not in format_as_one_line([make_delivered_row()])


@pytest.mark.parametrize("task_count", [1, 2])
def test_summary_says_that_target_labels_were_used(task_count):
    estimates = {"target_label_count": 30}
    for name, values in [("accuracy", (0.82, 0.7, 0.9)), ("gain", (0.05, -0.01, 0.11))]:
        columns = (f"estimated_{name}{suffix}" for suffix in ("", "_low", "_high"))
        estimates |= zip(columns, values, strict=True)
    rows = [make_delivered_row(task=f"a->{index}", **estimates) for index in range(task_count)]
    text = format_as_one_line(rows)
    assert text.count("used 30 target labels") == task_count
    assert "82.0% (90% interval: 70.0 to 90.0)" in text
    assert "+5.0 points (90% interval: -1.0 to +11.0)" in text
    assert "without target labels" not in text


def make_leaderboard(score):
    random = np.random.default_rng(0)
    trials = pd.DataFrame(random.random((120, 2)), columns=["param_lr", "param_ramp"])
    trials["param_prior"] = random.choice(["none", "source"], 120)
    return trials.assign(task="t", seed=0, group="g", score=score)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (lambda trials: trials.param_lr, "g: lr"),
        (lambda trials: (trials.param_prior == "none") + 0.0, "g: prior"),
    ],
)
def test_importance_finds_the_hyperparameter_that_moves_the_outcome(score, expected):
    importances = compute_importances(make_leaderboard(score), "score")
    assert importances.idxmax() == expected and importances.max() > 0.7


@pytest.mark.parametrize("score", [0.9, np.random.default_rng(1).random(120)])
def test_importance_is_empty_if_no_hyperparameter_moves_the_outcome(score):
    assert compute_importances(make_leaderboard(score), "score").empty
