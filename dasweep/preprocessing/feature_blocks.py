"""The layout of a preprocessed row: which index range holds which type of feature."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

type FeatureType = Literal[
    "number", "missing_indicator", "category", "words", "embedding", "vector", "pixels"
]


class FeatureBlock(NamedTuple):
    """The features `start:stop` of a row. They have one `type`, and come from one `column`.

    `column` is None where the input is not a table.
    """

    type: FeatureType
    column: str | None
    start: int
    stop: int


def build_feature_blocks(sizes: Iterable[tuple[FeatureType, str, int]]) -> list[FeatureBlock]:
    """Return consecutive blocks for `sizes`, each a feature type, a column and a feature count."""
    blocks, start = [], 0
    for feature_type, column, feature_count in sizes:
        blocks.append(FeatureBlock(feature_type, column, start, start + feature_count))
        start += feature_count
    return blocks
