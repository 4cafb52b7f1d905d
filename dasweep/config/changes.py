"""The changes to a sweep that prevent a run from resuming."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from dasweep.config.schema import DEFAULT_SCORER, GroupConfig, SweepConfig
from dasweep.config.search_space import SECTIONS

# Top-level keys that must not change, with their values in a run that does not store them.
FIXED_KEYS = {"hold_out": None, "scorer": DEFAULT_SCORER, "metric": "accuracy"}


def describe_changes(stored: Mapping[str, Any], sweep: SweepConfig) -> Iterator[str]:
    """Yield each difference between the `stored` sweep and `sweep` that is not an extension."""
    current = _normalize_as_json(sweep.to_dict())
    for key in ("tasks", "seed"):
        yield from (f"{key} no longer has {x}" for x in stored[key] if x not in current[key])
    for key, default in FIXED_KEYS.items():
        if stored.get(key, default) != current[key]:
            yield f"{key} was {stored.get(key, default)} and is now {current[key]}"
    for key, value in stored["input"].items():
        if current["input"][key] != value:
            yield f"input.{key} was {value} and is now {current['input'][key]}"
    for name, stored_group in stored["methods"].items():
        if name in sweep.groups:
            yield from _describe_group_changes(stored_group, sweep.groups[name])
        else:
            yield f"methods.{name} is missing"


def _describe_group_changes(stored: Mapping[str, Any], group: GroupConfig) -> Iterator[str]:
    # A setting that was added after the run began counts as stored with its default.
    defaults = asdict(group.method_class.Settings())
    defaults |= {name: asdict(schema()) for name, schema in SECTIONS.items() if name in stored}
    defaults = _flatten_sections(_normalize_as_json(defaults))
    old, new = (
        defaults | _flatten_sections(stored),
        _flatten_sections(_normalize_as_json(group.to_dict())),
    )
    for key in new | old:
        is_extension = key == "trials" and new[key] > old[key]
        if old.get(key) != new.get(key) and not is_extension:
            yield f"methods.{group.name}.{key} was {old.get(key)} and is now {new.get(key)}"


def _flatten_sections(group: Mapping[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in group.items() if key not in SECTIONS}
    for section in SECTIONS:
        flat |= {f"{section}.{key}": value for key, value in group.get(section, {}).items()}
    return flat


def _normalize_as_json(values: Mapping[str, Any]) -> Any:
    """Return `values` as they are after being stored as JSON."""
    return json.loads(json.dumps(values))
