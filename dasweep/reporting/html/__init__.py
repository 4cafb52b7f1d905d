"""`report.html`: one self-contained file that opens with the result."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from dasweep.evaluation.metrics import METRIC_NAMES
from dasweep.identifiers import CEILING, DELIVERED, ORACLE, TaskId
from dasweep.reporting import summary_tables
from dasweep.reporting.formatting import format_count
from dasweep.reporting.html import charts, statistics
from dasweep.reporting.html.published_results import PUBLISHED_ACCURACIES
from dasweep.reporting.html.task_section import build_task_section
from dasweep.reporting.query import read_tables
from dasweep.reporting.summary_pivot import METRIC_TITLES, SummaryPivot, SummaryRows, build_pivots
from dasweep.storage.io import write_atomically
from dasweep.storage.manifest import read_manifest
from dasweep.storage.run_directory import RunDirectory

MAX_IMPORTANCE_BARS = 15
ADAPT_SWEEP_NAME = "adapt"


def write_report(path: Path, tsne_task_count: int | None = 0) -> Path:
    """Write the report of the run directory `path`, and return the report's path.

    The features of the first `tsne_task_count` tasks, or of all if it is None, are embedded with
    t-SNE, which takes about a second per chart. The other tasks get PCA.
    """
    run, tables = RunDirectory(path), read_tables([path])
    sweep = read_manifest(run)["sweep"]
    leaderboard = tables["leaderboard"].to_pandas()
    summary = tables["summary"].to_pylist() if "summary" in tables else []
    metric = sweep.get("metric", "accuracy")
    if f"target_{metric}" not in leaderboard or leaderboard[f"target_{metric}"].isna().all():
        metric = "accuracy"  # format 1 has no other metric, and ROC AUC needs two classes
    is_evaluated = bool(leaderboard[f"target_{metric}"].notna().any())
    trials_by_task = dict(list(leaderboard.groupby("task")))
    task_names = [name for name in sweep["tasks"] if name in trials_by_task]
    sections = [
        build_task_section(
            run,
            trials_by_task[name],
            [row for row in summary if row["task"] == name],
            metric,
            use_tsne=name in task_names[:tsne_task_count],
        )
        for name in task_names
    ]
    outcome = f"target_{metric}" if is_evaluated else "score"
    importances = statistics.compute_importances(leaderboard, outcome)
    trial_count = sum(group["trials"] for group in sweep["methods"].values())
    exported = summary_tables.list_exported_rows(summary)
    page = _load_template().render(
        title=_build_title(sweep),
        trial_count=len(leaderboard),
        planned_trial_count=trial_count * len(sweep["tasks"]) * len(sweep["seed"]),
        time_limit=sweep.get("time_limit"),
        seed_count=len(sweep["seed"]),
        target_label_count=sum(row.get("target_label_count") or 0 for row in exported),
        metric_title=METRIC_TITLES[metric],
        is_evaluated=is_evaluated,
        results=list(_list_task_results(summary, sweep["domains"], metric)),
        comparisons=[
            pivot.build_table(with_p_values=True, with_bold=True) for pivot in build_pivots(summary)
        ],
        importance_chart=charts.build_importance_chart(importances.tail(MAX_IMPORTANCE_BARS)),
        sections=sections,
        leaderboard=_serialize_leaderboard(leaderboard, metric),
        plotly_script=get_plotlyjs(),
    )
    write_atomically(run.report, page.encode())
    return run.report


def _load_template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["count_of"] = format_count
    return environment.get_template("page.html")


def _build_title(sweep: Mapping[str, Any]) -> str:
    """The sweep's name, or for `dasweep adapt` the names of its files."""
    domains = sweep["domains"].values()
    if sweep["name"] != ADAPT_SWEEP_NAME or not all(isinstance(d, dict) for d in domains):
        return sweep["name"]
    paths = [[Path(path) for path in domain["train"]] for domain in domains]
    names = [path.name for domain_paths in paths for path in domain_paths]
    part_count = 1 if len(set(names)) == len(names) else 2  # 2024/data.csv → 2025/data.csv
    return " → ".join(
        " + ".join("/".join(path.parts[-part_count:]) for path in domain_paths)
        for domain_paths in paths
    )


def _list_task_results(
    summary: SummaryRows, domains: Mapping[str, Any], metric: str
) -> Iterator[dict[str, Any]]:
    """For each finished task, then for their mean: `metric` in percent, averaged over seeds."""
    pivot = SummaryPivot(summary, f"target_{metric}")
    entries = {
        "delivered": DELIVERED,
        "baseline": pivot.baseline,
        "oracle": ORACLE,
        "ceiling": CEILING,
    }
    exported = {row["task"]: row for row in summary_tables.list_exported_rows(summary)}
    for task in [*exported, None] if len(pivot.tasks) > 1 else exported:
        values = {key: pivot.get_values(task, entry) for key, entry in entries.items()}
        published: list[Any] = [
            PUBLISHED_ACCURACIES.get(tuple(str(domains[name]) for name in TaskId.parse(each)))
            for each in ([task] if task else pivot.tasks)
        ]
        yield {
            **{
                key: float(series.mean()) if len(series) else None for key, series in values.items()
            },
            "task": task,
            "published": fmean(published) if metric == "accuracy" and all(published) else None,
            "row": exported.get(task),
        }


def _serialize_leaderboard(leaderboard: pd.DataFrame, metric: str) -> dict[str, Any]:
    """The main columns, the searched hyperparameters, and the last line of any error."""
    metrics = dict.fromkeys(f"target_{name}" for name in (metric, *METRIC_NAMES))
    columns = ["task", "trial", "picked", "delivered", "score", "source_accuracy", *metrics]
    columns += ["seconds", *statistics.list_searched_columns(leaderboard), "error"]
    table = leaderboard.reindex(columns=columns).dropna(axis=1, how="all")
    if "error" in table:
        table["error"] = table.error.str.strip().str.split("\n").str[-1]
    table = table.rename(columns=lambda name: name.removeprefix("param_"))
    return json.loads(table.to_json(orient="split", index=False, double_precision=7))
