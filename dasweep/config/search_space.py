"""Sections of trial settings, in which a search space can replace any value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, get_type_hints

from dasweep.config.document import ConfigKeyError, KeyPath
from dasweep.config.validation import validate_fields, validate_mapping
from dasweep.engine.config import ModelConfig, TrainConfig

SECTIONS: dict[str, Any] = {"model": ModelConfig, "train": TrainConfig}
RANGES = ("uniform", "log_uniform")
DISTRIBUTIONS = ("choice", *RANGES)


@dataclass(frozen=True)
class SearchSpace:
    """The values that Optuna samples one setting from."""

    distribution: str  # one of DISTRIBUTIONS
    values: tuple[Any, ...]  # the choices, or a range's bounds

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the search space as it is written in a sweep file."""
        return {self.distribution: list(self.values)}


def parse_section(value: Any, schema: Any, key: KeyPath) -> dict[str, Any]:
    """Return the mapping `value`, found at `key`, as values and search spaces of `schema`."""
    entries = validate_mapping(value, key, [field.name for field in fields(schema)])
    return {name: _parse_setting(schema, name, entry, key) for name, entry in entries.items()}


def reject_misplaced_settings(
    names: Collection[str], key: KeyPath, sections: Mapping[str, Any]
) -> None:
    """Raise if one of `names`, found at `key`, belongs in one of `sections`."""
    for section, schema in sections.items():
        for field in fields(schema):
            if field.name in names and field.name != "name":  # the sweep has a name too
                path = ".".join((*key, section, field.name))
                raise ConfigKeyError((*key, field.name), f"belongs in {section}, as {path}")


def _parse_setting(schema: Any, name: str, value: Any, section_key: KeyPath) -> Any:
    def validate_entry(entry: Any) -> Any:
        return validate_fields(schema, {name: entry}, section_key)[name]

    key = (*section_key, name)
    if isinstance(value, list):
        raise ConfigKeyError(key, "a list is not a value. To search over it, write {choice: [...]}")
    has_list = isinstance(value, dict) and any(isinstance(entry, list) for entry in value.values())
    if not has_list or (name == "arguments" and "choice" not in value):
        return validate_entry(value)
    (distribution, entries), *others = validate_mapping(value, key, DISTRIBUTIONS).items()
    if others or not entries:
        message = f"a search space is one of {', '.join(DISTRIBUTIONS)}, with a list of values"
        raise ConfigKeyError(key, message)
    if distribution in RANGES and get_type_hints(schema)[name] is not float:
        message = "only real numbers take a range. Write a value or {choice: [...]}"
        raise ConfigKeyError(key, message)
    values = tuple(map(validate_entry, entries))
    if distribution in RANGES and (len(values) != 2 or values[0] >= values[1]):
        raise ConfigKeyError(key, f"{distribution} takes [low, high], with low below high")
    if distribution == "log_uniform" and values[0] <= 0:
        message = "log_uniform must start above 0. Use uniform, or a small positive number"
        raise ConfigKeyError(key, message)
    return SearchSpace(distribution, values)
