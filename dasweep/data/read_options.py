"""The user's settings for reading a domain's files."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Each field is a command-line option, and a key of a sweep's domain."""

    label: str = "label"  # the name of the label column
    encoding: str = "utf-8"
    header: tuple[str, ...] | None = None  # the column names, for a file without a header row
    decimal: Literal[".", ","] | None = None  # disambiguates numbers such as 1,234
    missing: tuple[str, ...] | None = None  # further spellings of a missing value or label
