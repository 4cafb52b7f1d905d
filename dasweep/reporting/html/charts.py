"""The report's charts, as Plotly figures. Plotly interprets tags in text, so names are escaped."""

import itertools
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from plotly.colors import qualitative

from dasweep.storage.report_data import TaskReportData

Figure = dict[str, Any]

COLORS = qualitative.D3
MAX_CLASSES = 50  # the largest ones are drawn
MAX_ANNOTATED_CLASSES = 12


def build_score_chart(leaderboard: pd.DataFrame, outcome: str, title: str) -> Figure | None:
    """Plot each trial of `leaderboard` by its score and by the column `outcome`, named `title`."""
    trials = leaderboard.dropna(subset=["score", outcome])
    if trials.empty:
        return None
    traces = [
        {
            "name": _escape_names([group])[0],
            "mode": "markers",
            "x": members.score.round(5).tolist(),
            "y": (100 * members[outcome]).round(3).tolist(),
            "text": _escape_names(members.trial),
            "marker": {
                "symbol": np.where(members.picked, "star", "circle").tolist(),
                "size": np.where(members.picked, 15, 7).tolist(),
            },
        }
        for group, members in trials.groupby("group", sort=False)
    ]
    # Plotly's own tick format adds digits until the labels differ; a fixed one would repeat them.
    x_axis = _build_axis("score", range=_compute_range(trials.score, min_span=0.01))
    y_range = _compute_range(100 * trials[outcome], min_span=1)
    y_axis = _build_axis(title, ticksuffix="%", range=y_range)
    return _build_figure(traces, x_axis, y_axis, showlegend=True, height=330 + 10 * len(traces))


def build_importance_chart(importances: pd.Series) -> Figure | None:
    """Plot `importances`, fractions by hyperparameter, or return None if there are none."""
    if importances.empty:
        return None
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": _escape_names(importances.index),
        "x": (100 * importances).round(1).tolist(),
    }
    x_axis = _build_axis("importance within the group", ticksuffix="%", range=[0, 100])
    y_axis = {"type": "category", "dtick": 1}
    return _build_figure([bars], x_axis, y_axis, height=90 + 22 * len(importances))


def build_loss_chart(curves: Mapping[str, Mapping[int, float]]) -> Figure | None:
    """Plot the loss terms among `curves`, by tag and step, or return None if there are none."""
    traces = [
        {
            "name": _escape_names([tag.removeprefix("loss/")])[0],
            "x": list(points),
            # JSON has no NaN or infinity, which a term that is only logged can be.
            "y": [float(f"{y:.4g}") if np.isfinite(y) else None for y in points.values()],
        }
        for tag, points in curves.items()
        if tag.startswith("loss/") and tag != "loss/total"
    ]
    if not traces:
        return None
    return _build_figure(
        traces, _build_axis("step"), _build_axis("unweighted loss"), showlegend=True
    )


def build_class_chart(data: TaskReportData) -> Figure:
    """Plot the class distributions in `data`: the source's, the predicted and the true one."""
    indices = _find_largest_classes(data)
    unknown_count = len(data.classes) - data.counts.shape[1]
    source, predicted = np.pad(data.counts, [(0, 0), (0, unknown_count)])
    series = {"source": source, "target, predicted": predicted}
    series["target, true"] = data.confusion.sum(1)
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": _escape_names(np.take(data.classes, indices)),
            "y": (100 * counts / counts.sum())[indices].round(2).tolist(),
        }
        for name, counts in series.items()
        if counts.any()
    ]
    return _build_figure(
        traces, {"type": "category"}, {"ticksuffix": "%"}, height=_get_class_chart_height(data)
    )


def build_confusion_chart(data: TaskReportData) -> Figure | None:
    """Plot the confusion matrix in `data`, or return None if no row was evaluated."""
    if not data.confusion.any():
        return None
    indices = _find_largest_classes(data)
    names = _escape_names(np.take(data.classes, indices))
    heatmap = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": data.confusion[np.ix_(indices, indices)].tolist(),
        "zmin": 0,
        "showscale": False,
        "colorscale": [[0, "#f4f8fc"], [1, COLORS[0]]],
        "texttemplate": "%{z:,}" if len(indices) <= MAX_ANNOTATED_CLASSES else "",
    }
    x_axis = _build_axis("predicted", type="category")
    y_axis = _build_axis("true", type="category", autorange="reversed")
    return _build_figure([heatmap], x_axis, y_axis, height=_get_class_chart_height(data))


def build_embedding_chart(data: TaskReportData, trial_index: int, points: np.ndarray) -> Figure:
    """Plot `points[row, 2]`, the embedded features of the trial at `trial_index` in `data`."""
    domains = {"source": slice(data.source_rows), "target": slice(data.source_rows, None)}
    symbols = {"source": "circle-open", "target": "x"}
    colors = list(itertools.islice(itertools.cycle(COLORS), len(data.classes)))
    points = (points / (abs(points).max() or 1)).astype(float).round(3)
    traces: list[dict[str, Any]] = [
        {
            "name": name,
            "legendgroup": name,
            "showlegend": False,  # the entry would have the color of the first point's class
            "mode": "markers",
            "x": points[rows, 0].tolist(),
            "y": points[rows, 1].tolist(),
            "text": _escape_names(np.take(data.classes, data.codes[trial_index, rows])),
            "hoverinfo": "text+name",
            "marker": {
                "color": np.take(colors, data.codes[trial_index, rows]).tolist(),
                "symbol": symbols[name],
                "size": 6,
            },
        }
        for name, rows in domains.items()
    ]
    for name, symbol in symbols.items():
        traces.append(_build_legend_entry(name, "gray", symbol) | {"legendgroup": name})
    if len(data.classes) <= len(COLORS):  # or colors repeat
        for name, color in zip(_escape_names(data.classes), colors, strict=True):
            traces.append(_build_legend_entry(name, color, "square"))
    return _build_figure(traces, {"visible": False}, {"visible": False})


def _build_legend_entry(name: str, color: str, symbol: str) -> dict[str, Any]:
    marker = {"color": color, "symbol": symbol, "size": 8}
    return {"name": name, "mode": "markers", "x": [None], "y": [None], "marker": marker}


def _build_figure(
    traces: list[dict[str, Any]],
    x_axis: Mapping[str, Any],
    y_axis: Mapping[str, Any],
    **layout: Any,
) -> Figure:
    axis_defaults = {"automargin": True, "zeroline": False, "fixedrange": True}
    layout_defaults = {
        "xaxis": {**axis_defaults, **x_axis},
        "yaxis": {**axis_defaults, **y_axis},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "colorway": COLORS,
        "margin": {"t": 10, "r": 10, "b": 10, "l": 10},
        "height": 330,
    }
    return {"data": traces, "layout": layout_defaults | layout}


def _build_axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def _compute_range(values: pd.Series, min_span: float) -> list[float]:
    """A range of at least `min_span`. It grows downward, so that no tick reads above 100%."""
    high = float(values.max())
    low = min(float(values.min()), high - min_span)
    margin = 0.06 * (high - low)
    return [low - margin, high + margin]


def _get_class_chart_height(data: TaskReportData) -> int:
    """Long class names are drawn at an angle below the plot."""
    return 300 + 5 * min(max(map(len, data.classes)), 40)


def _escape_names(names: Iterable[Any]) -> list[str]:
    return [escape(str(name), quote=False) for name in names]


def _find_largest_classes(data: TaskReportData) -> np.ndarray:
    sizes = data.confusion.sum(1).astype(float)
    sizes[: data.counts.shape[1]] += data.counts.sum(0)
    return np.sort(np.argsort(-sizes, kind="stable")[:MAX_CLASSES])
