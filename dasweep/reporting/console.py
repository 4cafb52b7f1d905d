"""The terminal output of a launch: its plan, its progress and its summary."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

from rich import progress
from rich.console import Console

from dasweep.config.schema import SweepConfig
from dasweep.identifiers import CEILING, TaskId
from dasweep.reporting.formatting import TextTable, format_count, format_terminal, wrap_text
from dasweep.reporting.summary_pivot import SummaryRows
from dasweep.reporting.summary_tables import format_summary

# Seconds between lines, if the output is not a terminal. The interval doubles up to the maximum.
MIN_LINE_INTERVAL, MAX_LINE_INTERVAL = 2, 15
MIN_RATE_INTERVAL = 3  # seconds; rounds that end together give no usable rate

# In a notebook, Rich would bypass `sys.stdout`, and make a separate output of each line.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)


def show_text(text: str) -> None:
    """Print `text`, wrapped at the terminal width."""
    console.print(wrap_text(text, "    "))


def show_plan(sweep: SweepConfig) -> None:
    """Print the tasks, the groups and the trial count of `sweep`."""
    rows = [
        [
            group.name,
            f"{group.method} from {group.parent}" if group.parent else group.method,
            str(group.trials),
            " or ".join(map(str, group.get_values("train", "steps"))),
            ", ".join(group.search_spaces) or "none",
        ]
        for group in sweep.groups.values()
    ]
    trial_count = sum(group.trials for group in sweep.groups.values())
    task_count, seed_count = len(sweep.tasks), len(sweep.seeds)
    show_text(f"Tasks: {', '.join(map(str, sweep.tasks))}")
    header = ["group", "method", "trials", "steps", "searches"]
    console.print(format_terminal(TextTable(header, rows)))
    total = format_count(task_count * seed_count * trial_count, "trial")
    show_text(f"{task_count} task(s) × {seed_count} seed(s) × {trial_count} = {total}")
    if sweep.ceiling:
        show_text(f"{CEILING}: {sweep.ceiling.trials} more for each labeled target and seed")


def show_features(descriptions: Mapping[TaskId, Sequence[str]]) -> None:
    """Print each task's lines in `descriptions`, once for tasks whose lines are equal."""
    tasks_by_lines: dict[tuple[str, ...], list[str]] = {}
    for task, lines in descriptions.items():
        if lines:
            tasks_by_lines.setdefault(tuple(lines), []).append(str(task))
    for lines, tasks in tasks_by_lines.items():
        show_text("\n  ".join([f"Input of {', '.join(tasks)}", *lines]))


def show_summary(rows: SummaryRows) -> None:
    """Print the summary's `rows`."""
    for paragraph in format_summary(rows):
        console.print(f"\n{paragraph}")


class Progress:
    """The progress of `total` trials: a live `bar` on a terminal, and plain lines elsewhere.

    With a `time_limit` in seconds, `total` is only an upper bound, and the bar follows the time.
    """

    def __init__(self, total: int, time_limit: float | None = None) -> None:
        self.total, self.time_limit = total, time_limit
        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.file.isatty(),  # a notebook's FORCE_COLOR sets `is_terminal`
        )
        self._bar_task = self.bar.add_task("0 trials", total=time_limit or total)
        self._start_time = self._print_time = time.monotonic()
        self._first_update: tuple[float, int] | None = None  # the rate excludes start-up

    def update(self, finished_count: int, remaining_count: int) -> None:
        """Show that this launch has run `finished_count` trials, and `remaining_count` remain."""
        now = time.monotonic()
        if self.time_limit:
            completed = now - self._start_time
            status = format_count(finished_count, "trial")
            remaining_seconds = max(0, self.time_limit - completed)
        else:
            completed = finished_count
            status = f"{finished_count}/{self.total} trials"
            remaining_seconds = self._estimate_remaining_seconds(now, finished_count)
        if remaining_count and remaining_seconds:
            status += f", about {timedelta(seconds=round(remaining_seconds))} left"
        self.bar.update(self._bar_task, completed=completed, description=status)
        interval = min(MIN_LINE_INTERVAL + self._print_time - self._start_time, MAX_LINE_INTERVAL)
        is_line_due = now - self._print_time >= interval or not remaining_count
        if is_line_due and self.bar.disable:
            console.print(status)
            self._print_time = now

    def _estimate_remaining_seconds(self, now: float, finished_count: int) -> float:
        """Return 0 until there is a usable rate."""
        self._first_update = self._first_update or (now, finished_count)
        first_time, first_count = self._first_update
        if finished_count == first_count or now - first_time < MIN_RATE_INTERVAL:
            return 0
        return (now - first_time) * (self.total - finished_count) / (finished_count - first_count)
