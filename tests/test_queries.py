"""Each shipped query against a hand calculation on a small table."""

import pandas as pd
import pyarrow as pa
import pytest

from dasweep.identifiers import QUERIES
from dasweep.reporting.query import run_query

TRIAL_DEFAULTS = {
    "run": "r",
    "task": "a->b",
    "seed": 0,
    "group": "cuda",
    "method": "cuda",
    "status": "complete",
    "error": None,
    "picked": False,
    "steps": 100,
    "seconds": 1.0,
    "score": 0.5,
    "score_search": 0.5,
    "source_accuracy": 0.5,
    "target_accuracy": 0.5,
    "param_lr": 0.01,
    "param_prior": "source",
    "param_fakes": "gaussian",
    "param_generator_lr": 1e-4,
    "param_target_weight": 0.0,
    "param_source_weight": 0.0,
    "param_source_fakes_weight": 0.0,
    "param_target_fakes_weight": 0.0,
}
FAILED = {"status": "failed", "score": None, "source_accuracy": None, "target_accuracy": None}


def assert_query_rows(name, expected, trials=(), summary=()):
    rows = [TRIAL_DEFAULTS | {"trial": f"t{i}"} | trial for i, trial in enumerate(trials)]
    tables = {"leaderboard": rows, "summary": list(summary)}
    tables = {key: pa.Table.from_pandas(pd.DataFrame(rows)) for key, rows in tables.items() if rows}
    actual = run_query(tables, name, full_precision=True).rows
    assert len(actual) == len(expected)
    for cells, values in zip(actual, expected, strict=True):
        pairs = zip(cells, values, strict=True)
        parsed = [cell if isinstance(value, str) else float(cell) for cell, value in pairs]
        assert parsed == pytest.approx(values)


def test_every_shipped_query_has_a_test():
    test_prefixes = {name.split("_")[1] for name in globals() if name.startswith("test_")}
    assert set(QUERIES) <= test_prefixes


def test_picks_lists_the_selected_trials_by_score():
    trials = [
        {"picked": True, "score": 0.6, "target_accuracy": 0.7},
        {"score": 0.9},
        {"picked": True, "score": 0.8, "source_accuracy": 0.95},
    ]
    expected = [["r", "a->b", 0, "t2", 0.8, 0.95, 0.5], ["r", "a->b", 0, "t0", 0.6, 0.5, 0.7]]
    assert_query_rows("picks", expected, trials)


def test_ablation_weights_tasks_equally():
    target_term = {"param_target_weight": 0.1}
    trials = [
        {"method": "source_only", "target_accuracy": 0.4},
        target_term | {"target_accuracy": 0.6},
        target_term | {"target_accuracy": 0.8},
        target_term | {"task": "b->a", "target_accuracy": 0.9, "score": 0.7},
        target_term | {"param_source_weight": 1.0, "param_target_fakes_weight": 1.0},
        target_term | {"method": "vada", "target_accuracy": 0.0},
        target_term | FAILED,
    ]
    expected = [["ss", 1, 1, 0.5, 0.4], ["ss+tu", 2, 3, 0.6, 0.8], ["ss+tu+su+ta", 1, 1, 0.5, 0.5]]
    assert_query_rows("ablation", expected, trials)


def test_prior_centers_each_task_on_its_mean():
    trials = [
        {"param_prior": "none", "target_accuracy": 0.5, "score": 0.9},
        {"target_accuracy": 0.7, "score": 0.5},
        {"task": "b->a", "param_prior": "none", "target_accuracy": 0.1},
        {"task": "b->a", "target_accuracy": 0.5},
    ]
    expected = [["cuda", "none", 2, 0.1, -0.15], ["cuda", "source", 2, -0.1, 0.15]]
    assert_query_rows("prior", expected, trials)


def test_generator_groups_by_fakes_and_power_of_ten():
    generator = {"param_target_fakes_weight": 1.0, "param_fakes": "generator"}
    trials = [
        {"param_fakes": "generator", "target_accuracy": 0.1},  # both weights are 0
        {"param_source_fakes_weight": 1.0, "target_accuracy": 0.2},
        generator | {"param_generator_lr": 2e-4, "target_accuracy": 0.6},
        generator | {"param_generator_lr": 9e-4, "target_accuracy": 0.8},
        generator | {"param_generator_lr": 2e-3, "target_accuracy": 0.3},
    ]
    expected = [
        ["gaussian", "", 1, 1, 0.5, 0.2],
        ["generator", "1e-3", 1, 1, 0.5, 0.3],
        ["generator", "1e-4", 1, 2, 0.5, 0.7],
        ["none", "", 1, 1, 0.5, 0.1],
    ]
    assert_query_rows("generator", expected, trials)


def test_regret_compares_each_score_with_the_oracle():
    trials = [
        {"target_accuracy": 0.9, "score": 0.8, "source_accuracy": 0.1, "score_custom": 2.0},
        {"target_accuracy": 0.5, "score": 0.2, "source_accuracy": 0.9, "score_custom": 1.0},
        {"seed": 1, "target_accuracy": 0.8, "score": 0.1, "score_custom": 2.0},
        {"seed": 1, "target_accuracy": 0.7, "source_accuracy": 0.9, "score_custom": 1.0},
        FAILED,
    ]
    expected = [
        ["score_custom", 0, 0, 2],
        ["score", 0.05, 0.1, 2],
        ["chance", 0.125, 0.2, 2],
        ["source_accuracy", 0.25, 0.4, 2],
    ]
    assert_query_rows("regret", expected, trials)


def test_verdicts_counts_gains_of_the_label_free_result():
    entries = [
        ("a", "delivered", "helped", 0.75, 0.75),
        ("b", "label_free", "helped", 0.68, 0.68),
        ("b", "delivered", "helped", 0.99, 0.99),
        ("c", "delivered", "cannot tell", 0.7, 0.705),
    ]
    columns = "task", "entry", "verdict", "target_accuracy", "adapted_accuracy"
    rows = [dict(zip(columns, entry, strict=True)) for entry in entries]
    baseline = {"entry": "source_only", "method": "source_only", "target_accuracy": 0.7}
    rows += [baseline | {"task": task} for task in "abc"]
    expected = [
        ["cannot tell", 1, 0, 1, 0, 0],
        ["helped", 2, 1, 1, 1.5, 1],
        ["all", 3, 1, 2, 1, 1],
    ]
    summary = [row | {"run": "r", "seed": 0} for row in rows]
    assert_query_rows("verdicts", expected, summary=summary)


def test_cost_sums_time_by_group():
    trials = [{"seconds": 2.0}, {"seconds": 4.0, "steps": 300}, {"group": "forest", "steps": 0}]
    assert_query_rows("cost", [["r", "cuda", 2, 6, 15], ["r", "forest", 1, 1, ""]], trials)


def test_failures_lists_only_failed_trials():
    trials = [{}, FAILED | {"error": "Traceback:\n  line 1\nValueError"}]
    expected = [["r", "a->b", "t1", 0.01, "Traceback:\n  line 1\nValueError"]]
    assert_query_rows("failures", expected, trials)
