"""Writing small tables, and passing them through the readers and preprocessors."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.in_memory import iterate_chunks
from dasweep.data.split import DomainSplits, LabeledSplit
from dasweep.preprocessing.config import InputConfig
from dasweep.preprocessing.fitting import TaskPreprocessor


def format_rows(rows, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


class Workspace:
    """Writes files into `directory`, and preprocesses them there."""

    def __init__(self, directory):
        self.directory = directory

    def write_split(self, content, name="a.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        content = content if isinstance(content, bytes) else content.encode()
        (self.directory / name).write_bytes(content)
        return self.open_split(name, **options)

    def write_column(self, cells, name="a.csv", delimiter=",", **options):
        """The column `x` with `cells`, and alternating labels."""
        rows = [["x", "label"], *([cell, "ab"[index % 2]] for index, cell in enumerate(cells))]
        return self.write_split(format_rows(rows, delimiter), name, **options)

    def open_split(self, name, **options):
        return LabeledSplit.from_file(self.directory / name, ReadOptions(**options))

    def preprocess(self, source, target=None, **config):
        temporary_directory = Path(tempfile.mkdtemp(dir=self.directory))
        preprocess_task = TaskPreprocessor(
            InputConfig(**config), temporary_directory, temporary_directory
        )
        return preprocess_task("task", source, DomainSplits(target or source))


def read_matrix(split):
    chunks = split.iterate_contents()
    return np.vstack([rows if isinstance(rows, np.ndarray) else rows.toarray() for rows in chunks])


def convert_to_table(data):
    return next(iterate_chunks(data, ReadOptions(), "text")).content


def make_survey(row_count=200):
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "n": generator.permutation(row_count) + 1000,
            "CustomerId": generator.integers(10**9, size=row_count),
            "code": [f"A-{number:x}" for number in generator.integers(10**9, size=row_count)],
            "day": pd.date_range("2026-01-01", periods=row_count).strftime("%d %b %Y"),
            "country": "CH",
            "income": generator.integers(10**6, size=row_count),
            "plan": generator.choice(["free", "paid"], row_count),
            "note": [f"it was {['bad', 'ok'][i % 2]} for us all, {i}" for i in range(row_count)],
            "label": generator.integers(2, size=row_count),
        }
    )
