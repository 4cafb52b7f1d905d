"""A table's columns as features. `tabular_fitting.py` decides what each column is."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from dasweep.data.table import Table, format_name_list
from dasweep.data.types import ChunkData, get_modality
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.errors import BadInput
from dasweep.preprocessing.categories import encode_categories, match_categories, read_categories
from dasweep.preprocessing.feature_blocks import FeatureBlock, FeatureType, build_feature_blocks
from dasweep.preprocessing.number_format import NumberFormat
from dasweep.preprocessing.pretrained import PretrainedEncoder
from dasweep.preprocessing.words import count_terms

MAX_LISTED_COLUMNS = 40  # in one line of the description


@dataclass(frozen=True)
class NumericColumn:
    """A column whose feature is `(value - shift) * scale`, with its cells read in `format`."""

    fill: float  # replaces a missing value
    has_missing_indicator: bool  # a second feature, which is 1 for a missing value
    shift: float = 0.0
    scale: float = 1.0
    format: NumberFormat = field(default_factory=NumberFormat)


@dataclass(frozen=True)
class TabularPreprocessor:
    """Maps a table to rows of features. Each dict is keyed by column name."""

    numbers: dict[str, NumericColumn]
    categories: dict[str, list[str]]  # one-hot; any other value has no feature
    texts: dict[str, list[str]]  # the vocabulary, which is empty if there is an encoder
    ignored: dict[str, str]  # the reason
    encoder: PretrainedEncoder | None = None
    strict_categories: list[str] = field(default_factory=list)  # refuse another spelling
    unmatched_columns: list[str] = field(default_factory=list)  # no usable value in the target

    @property
    def shape(self) -> Shape:
        """The shape of one row."""
        return (self.feature_blocks[-1].stop,)

    @cached_property
    def feature_blocks(self) -> list[FeatureBlock]:
        """The index ranges of a row, in order: numbers, then categories, then texts."""
        sizes: list[tuple[FeatureType, str, int]] = []
        for name, column in self.numbers.items():
            sizes.append(("number", name, 1))
            if column.has_missing_indicator:
                sizes.append(("missing_indicator", name, 1))
        for name, categories in self.categories.items():
            sizes.append(("category", name, len(categories)))
        for name, vocabulary in self.texts.items():
            if self.encoder:
                sizes.append(("embedding", name, self.encoder.width))
            else:
                sizes.append(("words", name, len(vocabulary)))
        return build_feature_blocks(sizes)

    def __call__(self, content: ChunkData) -> FeatureMatrix:
        """Return the features of the table `content`. They are sparse if they count words."""
        if not isinstance(content, Table):
            raise BadInput(f"the model was trained on a table, not on {get_modality(content)}")
        blocks = [self._transform_numbers(content)]
        for name, categories in self.categories.items():
            codes = encode_categories(content, name, categories, name in self.strict_categories)
            blocks.append(codes[:, None] == np.arange(len(categories)))
        if self.encoder:
            for name in self.texts:
                blocks.append(self.encoder.embed_texts(content.read_text(name).to_pylist()))
        dense_rows = np.ascontiguousarray(np.hstack(blocks, dtype=np.float32))
        if self.encoder or not self.texts:
            return dense_rows
        counts = [count_terms(content.read_text(name), terms) for name, terms in self.texts.items()]
        return sparse.csr_array(sparse.hstack([sparse.csr_array(dense_rows), *counts], "csr"))

    def read_numbers(self, table: Table, name: str) -> np.ndarray:
        """Return the numeric column `name` of `table`, unscaled, with NaN for a missing value."""
        return self.numbers[name].format.read(table, name, table.parse_number_column(name))

    def read_categories(self, table: Table, name: str) -> pa.Array:
        """Return the categorical column `name` of `table` in the source's spelling.

        A missing value is "", and a new category keeps its own spelling, in lower case.
        """
        encoded = read_categories(table, name).dictionary_encode()
        values, categories = encoded.dictionary.to_pylist(), self.categories[name]
        matches = zip(values, match_categories(values, categories), strict=True)
        spellings = [categories[index] if index >= 0 else value for value, index in matches]
        return pa.array(spellings, pa.large_string()).take(encoded.indices)

    def describe(self) -> list[str]:
        """Return lines that give each column's type, and what was decided about its values."""
        groups: dict[str, list[str]] = {}
        for name, column in self.numbers.items():
            groups.setdefault(f"numbers{_describe_format(column.format)}", []).append(name)
        groups["categories"] = list(self.categories)
        lines = [_format_line(title, names) for title, names in groups.items() if names]
        for name, vocabulary in self.texts.items():
            method = f"as {len(vocabulary):,} words and pairs"
            if self.encoder:
                method = f"through {self.encoder.name}"
            lines.append(f"{_format_line('text', [name])}, {method}")
        groups = {}
        for name, reason in self.ignored.items():
            groups.setdefault(f"ignored ({reason})", []).append(name)
        groups["no value in the target that the source has"] = self.unmatched_columns
        return lines + [_format_line(title, names) for title, names in groups.items() if names]

    def _transform_numbers(self, table: Table) -> np.ndarray:
        table.parse_numbers(list(self.numbers))  # all at once, which is far faster
        features = []
        for name, column in self.numbers.items():
            values = self.read_numbers(table, name)
            is_missing = np.isnan(values)
            values = np.where(is_missing, column.fill, values)
            features.append((values - column.shift) * column.scale)
            if column.has_missing_indicator:
                features.append(is_missing)
        return np.array(features, np.float32).reshape(len(features), len(table.cells)).T


def _describe_format(number_format: NumberFormat) -> str:
    details = []
    if "," in number_format.decimals.values():
        details.append("decimal comma")
    if number_format.unit:
        details.append(f"in {number_format.unit}")
    if number_format.missing_values:
        details.append(f"missing: {format_name_list(number_format.missing_values, 3)}")
    return f" ({'; '.join(details)})" if details else ""


def _format_line(title: str, names: list[str]) -> str:
    return f"{title}: {format_name_list(names, MAX_LISTED_COLUMNS)}"
