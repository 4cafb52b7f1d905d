"""Fitting a `TabularPreprocessor`. Only the vocabulary is learned from the target too."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dasweep.data.table import Table, format_name_list, normalize_column_name
from dasweep.errors import BadInput
from dasweep.preprocessing.categories import (
    count_categories,
    encode_categories,
    fit_categories,
    match_categories,
    read_categories,
)
from dasweep.preprocessing.column_types import infer_column_types
from dasweep.preprocessing.config import InputConfig
from dasweep.preprocessing.number_format import add_missing_values, fit_number_format
from dasweep.preprocessing.pretrained import PretrainedEncoder
from dasweep.preprocessing.sampling import sample_tables
from dasweep.preprocessing.tabular import NumericColumn, TabularPreprocessor
from dasweep.preprocessing.words import fit_vocabulary

LEARNED_TYPES = ("number", "category", "text")
MAX_OFFSET_RATIO = 1e4  # of a column's median to its standard deviation, for float32


def fit_tabular_preprocessor(
    read_source: Callable[[], Iterable[Table]],
    read_target: Callable[[], Iterable[Table]],
    config: InputConfig,
    load_encoder: Callable[[], PretrainedEncoder] | None,
    label_copies: Sequence[str] = (),
) -> TabularPreprocessor:
    """Decide and fit each column, from the chunks that `read_source` and `read_target` yield.

    `config` holds the user's choices. `load_encoder`, if given, returns the encoder for the text
    columns. The columns `label_copies` are ignored unless `config` gives their type.
    """
    source, is_complete = sample_tables(read_source())
    target, _ = sample_tables(read_target())
    declared_keys = set(map(normalize_column_name, config.columns))
    preset_types: dict[str, str] = dict.fromkeys(label_copies, "a copy of the label")
    preset_types.update(config.columns)
    column_types = infer_column_types(source, preset_types)
    names = {key: [n for n, value in column_types.items() if value == key] for key in LEARNED_TYPES}
    ignored = {
        name: "input.columns" if reason == "ignore" else reason
        for name, reason in column_types.items()
        if reason not in LEARNED_TYPES
    }
    if len(ignored) == len(column_types):
        reasons = format_name_list([f"{name}: {reason}" for name, reason in ignored.items()])
        raise BadInput(
            f"{source[0].origin}: no column to learn from ({reasons or 'it has only labels'}). "
            "See input.columns"
        )
    if load_encoder and not names["text"]:
        raise BadInput(f"input.encoder needs text or images, and {source[0].origin} has neither")

    is_sparse = bool(names["text"] and not load_encoder)
    for table in target:
        table.parse_numbers(names["number"])  # all at once, which is far faster
    numbers = {
        name: _fit_number(
            source, target, name, normalize_column_name(name) in declared_keys, is_sparse
        )
        for name in names["number"]
    }
    if numbers and not is_complete and _has_text_cells(source, numbers):
        _add_unsampled_missing_values(numbers, read_source(), declared_keys)
    categories = {name: fit_categories(source, name) for name in names["category"]}
    inferred_names = [
        name for name in categories if normalize_column_name(name) not in declared_keys
    ]
    for name in inferred_names:
        for table in target:
            encode_categories(table, name, categories[name], is_strict=True)
    disjoint_names = [name for name in categories if _is_disjoint(target, name, categories[name])]
    texts = {
        name: _fit_text([*source, *target], name, config.words) if is_sparse else []
        for name in names["text"]
    }
    return TabularPreprocessor(
        numbers,
        categories,
        texts,
        ignored,
        load_encoder() if load_encoder else None,
        strict_categories=[name for name in inferred_names if name not in disjoint_names],
        unmatched_columns=[*_find_empty_columns(target, list(numbers)), *disjoint_names],
    )


def _fit_number(
    source: list[Table], target: list[Table], name: str, is_declared: bool, is_sparse: bool
) -> NumericColumn:
    number_format, values = fit_number_format(source, target, name, is_declared)
    numbers = values[~np.isnan(values)]
    if not len(numbers):
        raise BadInput(f"{source[0].origin}: the column '{name}' holds no number")
    median, deviation = float(np.median(numbers)), float(numbers.std())
    shift, scale = 0.0, 1.0
    # Sparse rows are never centered later, and float32 loses precision at large offsets.
    if is_sparse or abs(median) > MAX_OFFSET_RATIO * deviation:
        shift, scale = float(numbers.mean()), 1 / (deviation or 1)
    return NumericColumn(median, len(numbers) < len(values), shift, scale, number_format)


def _has_text_cells(tables: list[Table], names: Iterable[str]) -> bool:
    data_types = {table.get_column(name).type for name in names for table in tables}
    return not all(map(pa.types.is_primitive, data_types))


def _add_unsampled_missing_values(
    numbers: dict[str, NumericColumn], source: Iterable[Table], declared_keys: set[str]
) -> None:
    """A word counts as a missing value wherever in the source it is."""
    for table in source:
        names = list(numbers)
        for name, cells in zip(names, table.parse_numbers(names), strict=True):
            if cells.invalid_count:
                is_declared = normalize_column_name(name) in declared_keys
                number_format = add_missing_values(numbers[name].format, [table], name, is_declared)
                numbers[name] = replace(numbers[name], format=number_format)


def _find_empty_columns(target: list[Table], names: list[str]) -> list[str]:
    for table in target:
        columns = zip(names, table.parse_numbers(names), strict=True)
        names = [name for name, cells in columns if np.isnan(cells.get_values(".")).all()]
    return names


def _is_disjoint(target: list[Table], name: str, categories: list[str]) -> bool:
    values = [value for value in count_categories(target, name) if value]
    return all(index < 0 for index in match_categories(values, categories))


def _fit_text(tables: list[Table], name: str, max_term_count: int) -> list[str]:
    texts = pa.concat_arrays([read_categories(table, name) for table in tables])
    vocabulary = fit_vocabulary(texts, max_term_count)
    if not vocabulary:
        raise BadInput(f"{tables[0].origin}: the column '{name}' holds no words")
    return vocabulary
