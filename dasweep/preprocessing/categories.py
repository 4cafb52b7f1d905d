"""Categorical columns: their most frequent values, and how another file's spellings match them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dasweep.data.labels import BOOLEAN_PAIRS, BOOLEAN_VALUES
from dasweep.data.table import Table, format_name_list
from dasweep.errors import BadInput

MAX_CATEGORIES = 200  # of one column
MIN_RESPELLED_ROWS = 10  # fewer rows may hold only new categories by chance


def read_categories(table: Table, name: str) -> pa.Array:
    """Return the column `name` of `table` in lower case, with 1 for 1.0 and "" for missing."""
    return pc.replace_substring_regex(
        pc.utf8_lower(table.read_text(name)), r"^(-?\d+)[.,]0+$", r"\1"
    )


def count_categories(tables: Sequence[Table], name: str) -> Counter[str]:
    """Return the row count of each value of the column `name` in `tables`."""
    counts = Counter[str]()
    for table in tables:
        values, row_counts = read_categories(table, name).value_counts().flatten()
        counts.update(dict(zip(values.to_pylist(), row_counts.to_pylist(), strict=True)))
    return counts


def fit_categories(source: Sequence[Table], name: str) -> list[str]:
    """Return the most frequent values of the column `name` in `source`, sorted."""
    values = [value for value, _ in count_categories(source, name).most_common(MAX_CATEGORIES)]
    # Pooled files may spell one flag in two ways. Single letters may be codes of anything.
    pairs = [pair for pair in BOOLEAN_PAIRS if set(pair) <= set(values)]
    is_flag = 2 * len(pairs) == len(set(values) - {""})
    if is_flag and pairs and pairs[0] != ("n", "y"):
        values = [value for value in values if not value or value in pairs[0]]
    return sorted(values)


def match_categories(values: Sequence[str], categories: Sequence[str]) -> list[int]:
    """Return the index in `categories` of each of `values`, or -1 for a new category.

    Without an equal category, a value matches the only one that differs in accents, punctuation or
    leading zeros. If the categories are a pair such as false and true, 0 and 1 match them too.
    """
    indices = {category: index for index, category in enumerate(categories)}
    if all(value in indices for value in values):
        return [indices[value] for value in values]
    aliases: dict[str, int] = {}
    for index, key in enumerate(map(normalize_spelling, categories)):
        aliases[key] = -1 if key in aliases else index
    if pair := _get_boolean_pair(categories):
        aliases |= {text: indices[pair[value]] for text, value in BOOLEAN_VALUES.items()}
    return [
        indices[value] if value in indices else aliases.get(normalize_spelling(value), -1)
        for value in values
    ]


def encode_categories(
    table: Table, name: str, categories: Sequence[str], is_strict: bool
) -> np.ndarray:
    """Return the index in `categories` of each cell of the column `name` of `table`, or -1.

    If `is_strict`, raises `BadInput` where the column seems to hold the same categories in
    another spelling, which cannot be matched.
    """
    encoded = read_categories(table, name).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    value_indices = encoded.indices.to_numpy()
    matches = match_categories(values, categories)
    new_values = [
        value for value, index in zip(values, matches, strict=True) if value and index < 0
    ]
    if is_strict and new_values:
        is_new = np.isin(
            value_indices, [values.index(value) for value in new_values[:MAX_CATEGORIES]]
        )
        has_match = len(new_values) < len(set(values) - {""})
        if _is_respelled(new_values, categories, has_match, is_new.sum()):
            raise BadInput(
                f"{table.describe_cell(name, int(is_new.argmax()))} matches none of the source's "
                f"categories ({format_name_list([value for value in categories if value], 4)}). "
                "Spell them alike in both files, or, if they are new, train with "
                f"input.columns.{name}=category"
            )
    return np.array(matches, np.int64)[value_indices]


def _is_respelled(
    new_values: list[str], categories: Sequence[str], has_match: bool, row_count: int
) -> bool:
    is_flag = _get_boolean_pair(categories) not in (None, ("0", "1"))  # 0 and 1 may be ids
    if is_flag and any(map(_is_integer, new_values)):
        return True  # a flag coded as 1 and 2, or -1 and 1
    known_values = [value for value in categories if value]
    if has_match or row_count < MIN_RESPELLED_ROWS or len(known_values) < 2:
        return False
    are_codes = all(map(_is_integer, new_values)) != all(map(_is_integer, known_values))
    return are_codes or len(new_values) == len(known_values)


def _get_boolean_pair(categories: Sequence[str]) -> tuple[str, str] | None:
    return next((pair for pair in BOOLEAN_PAIRS if set(pair) == set(categories) - {""}), None)


def _is_integer(value: str) -> bool:
    return value.removeprefix("-").isdecimal()


def normalize_spelling(value: str) -> str:
    """Return the key by which the category `value` matches its other spellings."""
    if re.fullmatch(r"\d+([.,]\d+)?", value):
        return value.lstrip("0").replace(",", ".") or "0"
    letters = unicodedata.normalize("NFKD", value.casefold().replace("’", "'").removesuffix("."))
    unaccented = re.sub("[\u0300-\u036f\u200b\ufeff]", "", letters)
    return re.sub(r"(?<=[^\W_])[\s_\-\u2013]+(?=[^\W_])", " ", unaccented)
