"""Comparing a task's source and target inputs column by column, in one pass and without labels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dasweep.preprocessing.fitting import TaskData
from dasweep.preprocessing.tabular import TabularPreprocessor
from dasweep.preprocessing.vectors import VectorPreprocessor
from dasweep.preprocessing.words import TOKEN_PATTERN
from dasweep.reporting import shift_statistics
from dasweep.storage.shift_summary import OutOfRange, ShiftSummary

SIGNIFICANCE = 0.05  # for all columns together
MAX_SAMPLED_ROWS = 20_000  # of each domain, for histograms: a standard error of 0.4 points
MAX_SAMPLED_NUMBERS = 5_000_000
MAX_SAMPLED_TEXTS = 1_500
MAX_TEXT_LENGTH = 1_000  # characters read of each sampled text
MAX_VECTOR_WIDTH = 64  # wider vectors are embeddings or pixels, whose indices explain nothing
MAX_LISTED_COLUMNS = 9
MIN_OUT_OF_RANGE_FRACTION = 0.01
# Without any shift, a row lies outside the range of n others with probability 2 / (n + 1).
OUT_OF_RANGE_CHANCE_FACTOR = 10


class DomainProfile:
    """One domain's exact bounds and category counts, and a sample of its numbers and texts.

    `preprocessor` gives the columns' types. Values outside the bounds of `reference` are counted.
    """

    def __init__(
        self,
        preprocessor: TabularPreprocessor | VectorPreprocessor,
        row_count: int,
        reference: DomainProfile | None = None,
    ) -> None:
        self.preprocessor, self.row_count, self.reference = preprocessor, row_count, reference
        self.category_counts: dict[str, Counter[str]] = {}
        self.sampled_words: dict[str, list[set[str]]] = {}
        if isinstance(preprocessor, TabularPreprocessor):
            self.number_columns = list(preprocessor.numbers)
            self.category_counts = {name: Counter() for name in preprocessor.categories}
            self.sampled_words = {name: [] for name in preprocessor.texts}
        else:
            self.number_columns = [f"feature {index}" for index in range(preprocessor.shape[0])]
        column_count = len(self.number_columns)
        self.minimums, self.maximums = np.full((2, column_count), np.nan)
        self.below_counts, self.above_counts = np.zeros((2, column_count), np.int64)
        self.sampled_numbers: list[np.ndarray] = []  # chunks of [row, column]
        self._sample_size = min(MAX_SAMPLED_ROWS, MAX_SAMPLED_NUMBERS / max(1, column_count))

    def add_chunks(self, chunks: Iterable[Any]) -> None:
        """Add `chunks` of the domain's rows as they were read, before preprocessing."""
        random = np.random.default_rng(0)
        for chunk in chunks:
            numbers = self._read_numbers(chunk)
            sort_keys = random.random(len(numbers)) * self.row_count
            self._add_numbers(numbers, sort_keys < self._sample_size)
            if isinstance(self.preprocessor, VectorPreprocessor):
                continue
            for name, counts in self.category_counts.items():
                categories = self.preprocessor.read_categories(chunk, name)
                values, value_counts = pc.value_counts(categories).flatten()
                counts.update(dict(zip(values.to_pylist(), value_counts.to_pylist(), strict=True)))
            for name, rows in self.sampled_words.items():
                texts = chunk.read_text(name).filter(sort_keys < MAX_SAMPLED_TEXTS).to_pylist()
                rows += (
                    set(TOKEN_PATTERN.findall(text[:MAX_TEXT_LENGTH].lower())) for text in texts
                )

    def _read_numbers(self, chunk: Any) -> np.ndarray:
        if isinstance(self.preprocessor, VectorPreprocessor):
            return np.asarray(self.preprocessor(chunk), float)
        chunk.parse_numbers(self.number_columns)  # in one call, which is faster
        columns = [self.preprocessor.read_numbers(chunk, name) for name in self.number_columns]
        return np.reshape(columns, (len(columns), len(chunk.cells))).T

    def _add_numbers(self, numbers: np.ndarray, is_sampled: np.ndarray) -> None:
        self.minimums = np.fmin(self.minimums, np.fmin.reduce(numbers, initial=np.nan))
        self.maximums = np.fmax(self.maximums, np.fmax.reduce(numbers, initial=np.nan))
        self.sampled_numbers.append(numbers[is_sampled])
        if self.reference:
            # At the model's precision, so that a float32 file matches its float64 original.
            values = numbers.astype(np.float32)
            self.below_counts += (values < self.reference.minimums.astype(np.float32)).sum(0)
            self.above_counts += (values > self.reference.maximums.astype(np.float32)).sum(0)


def analyze_shift(task: TaskData) -> ShiftSummary | None:
    """Compare the domains of `task`, or return None unless they are tables or narrow vectors."""
    preprocessor, splits = task.preprocessor, (task.source, task.target.train)
    is_narrow = preprocessor.shape[0] <= MAX_VECTOR_WIDTH
    is_dense = not any(split.metadata.is_sparse for split in splits)
    is_vector = isinstance(preprocessor, VectorPreprocessor) and is_narrow and is_dense
    if not (is_vector or isinstance(preprocessor, TabularPreprocessor)):
        return None
    assert isinstance(preprocessor, TabularPreprocessor | VectorPreprocessor)
    source = DomainProfile(preprocessor, task.source.metadata.row_count)
    source.add_chunks(task.original_source.iterate_contents())
    target = DomainProfile(preprocessor, task.target.train.metadata.row_count, reference=source)
    target.add_chunks(task.original_target.iterate_contents())
    return compare_profiles(source, target)


def compare_profiles(source: DomainProfile, target: DomainProfile) -> ShiftSummary:
    """Return the largest differences between the profiles `source` and `target`."""
    column_count = sum(
        map(len, (source.number_columns, source.category_counts, source.sampled_words))
    )
    level = SIGNIFICANCE / column_count  # Bonferroni's correction
    numbers = (np.concatenate(profile.sampled_numbers).T for profile in (source, target))
    columns = [
        shift_statistics.compare_numbers(name, source_values, target_values, level)
        for name, source_values, target_values in zip(source.number_columns, *numbers, strict=True)
    ]
    new_categories = []
    for name, source_counts in source.category_counts.items():
        counts = source_counts, target.category_counts[name]
        columns.append(shift_statistics.compare_categories(name, *counts, level))
        new_categories.append(shift_statistics.find_new_categories(name, *counts))
    texts = [
        shift_statistics.compare_words(name, rows, target.sampled_words[name], level)
        for name, rows in source.sampled_words.items()
    ]
    shifted_columns = sorted(filter(None, columns), key=lambda shift: -shift.distance)
    shifted_texts = list(filter(None, texts))
    out_of_range = sorted(_list_out_of_range(source, target), key=lambda r: -r.below - r.above)
    new = sorted(filter(None, new_categories), key=lambda categories: -categories.row_fraction)
    return ShiftSummary(
        column_count=column_count,
        shifted_column_count=len(shifted_columns) + len(shifted_texts),
        columns=shifted_columns[:MAX_LISTED_COLUMNS],
        texts=shifted_texts[:MAX_LISTED_COLUMNS],
        out_of_range=out_of_range[:MAX_LISTED_COLUMNS],
        new_categories=new[:MAX_LISTED_COLUMNS],
    )


def _list_out_of_range(source: DomainProfile, target: DomainProfile) -> Iterator[OutOfRange]:
    threshold = max(MIN_OUT_OF_RANGE_FRACTION, OUT_OF_RANGE_CHANCE_FACTOR / source.row_count)
    below, above = target.below_counts / target.row_count, target.above_counts / target.row_count
    for index in np.flatnonzero(below + above >= min(threshold, 1)):
        yield OutOfRange(source.number_columns[index], float(below[index]), float(above[index]))
