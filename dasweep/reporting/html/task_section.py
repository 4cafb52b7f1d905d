"""The tables and charts that the report shows for one task."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from dasweep.identifiers import TaskId, TrialId
from dasweep.reporting import summary_tables
from dasweep.reporting.formatting import TextTable
from dasweep.reporting.html import charts, statistics
from dasweep.reporting.html.charts import Figure
from dasweep.reporting.shift_text import describe_new_values, describe_shift_extent
from dasweep.reporting.summary_pivot import METRIC_TITLES, SummaryRows
from dasweep.storage import event_files
from dasweep.storage.report_data import TaskReportData
from dasweep.storage.run_directory import RunDirectory
from dasweep.storage.shift_summary import ShiftSummary


@dataclass
class TaskSection:
    """The template's view of a task. A part is empty if the run has no data for it."""

    name: str
    outcome_title: str
    score_chart: Figure | None
    embedding_method: str
    estimate: str | None = None
    warnings: list[str] = field(default_factory=list)
    entry_table: TextTable | None = None
    class_table: TextTable | None = None
    class_chart: Figure | None = None
    confusion_chart: Figure | None = None
    shift: ShiftSummary | None = None
    shift_notes: list[str] = field(default_factory=list)
    embedding_charts: dict[str, Figure] = field(default_factory=dict)  # by title
    loss_charts: dict[str, Figure] = field(default_factory=dict)  # by trial
    fake_images: dict[str, str] = field(default_factory=dict)  # Base64 PNG, by title


def build_task_section(
    run: RunDirectory, trials: pd.DataFrame, summary: SummaryRows, metric: str, use_tsne: bool
) -> TaskSection:
    """Build the section of one task of `run`.

    Args:
        run: The run directory.
        trials: The task's leaderboard.
        summary: The task's rows of the summary, which are none until it has finished.
        metric: The sweep's metric.
        use_tsne: Whether to embed the features with t-SNE instead of PCA.
    """
    task = TaskId.parse(trials.task.iloc[0])
    outcome, outcome_title = f"target_{metric}", f"target {METRIC_TITLES[metric]}"
    if trials[outcome].isna().all():
        outcome, outcome_title = "source_accuracy", "source accuracy"
    score_chart = charts.build_score_chart(trials, outcome, outcome_title)
    section = TaskSection(str(task), outcome_title, score_chart, "t-SNE" if use_tsne else "PCA")
    for row in summary_tables.list_exported_rows(summary):
        section.estimate = summary_tables.describe_estimate(row)
        section.warnings += summary_tables.list_warnings(row)
        section.entry_table = summary_tables.build_entry_table(summary)
        section.class_table = summary_tables.build_class_table(row, charts.MAX_CLASSES)
    _add_training_curves(section, run, task, trials)
    if data := TaskReportData.load(run, task):
        if unknown_classes := data.classes[data.counts.shape[1] :]:
            names = ", ".join(unknown_classes[: charts.MAX_CLASSES])
            section.warnings.append(
                f"Rows of classes that the source lacks count as wrong: {names}"
            )
        section.class_chart = charts.build_class_chart(data)
        section.confusion_chart = charts.build_confusion_chart(data)
        section.embedding_charts = dict(_build_embedding_charts(data, trials, use_tsne))
        if data.shift:
            section.shift = data.shift
            section.shift_notes = [describe_shift_extent(data.shift)]
            section.shift_notes += describe_new_values(data.shift)
    return section


def _add_training_curves(
    section: TaskSection, run: RunDirectory, task: TaskId, trials: pd.DataFrame
) -> None:
    """Add the losses and the fakes of each group's selected trial, for the first seed."""
    for row in trials[trials.picked & (trials.seed == trials.seed.iloc[0])].itertuples():
        trial = TrialId.parse(task, row.trial)
        scalars, images = event_files.read_training_curves(run.get_curves_directory(trial))
        if chart := charts.build_loss_chart(scalars):
            section.loss_charts[row.trial] = chart
        for tag, png in images.items():
            title = f"{row.trial}: {tag.replace('_', ' ')}"
            section.fake_images[title] = base64.b64encode(png).decode()


def _build_embedding_charts(
    data: TaskReportData, trials: pd.DataFrame, use_tsne: bool
) -> Iterator[tuple[str, Figure]]:
    baseline_trials = {*data.baseline_trials, *trials.trial[trials.method == "source_only"]}
    for index, name in enumerate(data.trials):
        is_adapted = name not in baseline_trials
        components = data.features[index]
        points = statistics.compute_tsne(components) if use_tsne else components[:, :2]
        title = f"{'After' if is_adapted else 'Before'} adaptation ({name})"
        yield title, charts.build_embedding_chart(data, index, points)
