"""The `input` section of a sweep file."""

from dataclasses import dataclass, field
from typing import Literal

from dasweep.engine.config import bounded_field

ColumnType = Literal["number", "category", "text", "ignore"]


@dataclass(frozen=True)
class InputConfig:
    """How data becomes features. `docs/sweeps.md` describes each key."""

    columns: dict[str, ColumnType] = field(default_factory=dict)
    words: int = bounded_field(10_000, ge=1, le=500_000)
    encoder: str | None = None
    size: int | None = bounded_field(None, ge=8, le=256)
    grey: bool | tuple[str, ...] = False  # or the tasks for which it holds
