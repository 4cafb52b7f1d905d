"""Validation of a sweep file's values, through pydantic."""

import dataclasses
import functools
import reprlib
from collections.abc import Collection
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from dasweep.config.document import ConfigKeyError, KeyPath, format_suggestion

MAX_NAME_BYTES = 64
BOUND_NAMES = ("ge", "gt", "le", "lt")


def validate_mapping(
    value: Any, key: KeyPath, known_keys: Collection[str] | None = None
) -> dict[str, Any]:
    """Return `value`, found at `key`, as a mapping with text keys, all among `known_keys`."""
    if not isinstance(value, dict | None):
        message = f"should be a mapping of keys to values, not {reprlib.repr(value)}"
        raise ConfigKeyError(key, message)
    entries = {str(name): entry for name, entry in (value or {}).items()}
    for name in entries:
        if known_keys is not None and name not in known_keys:
            suggestion = format_suggestion(name, known_keys)
            raise ConfigKeyError((*key, name), f"unknown key. {suggestion}")
    return entries


def validate_fields(schema: type, value: Any, key: KeyPath) -> dict[str, Any]:
    """Return the mapping `value`, found at `key`, validated against the dataclass `schema`."""
    model = _build_model(schema)
    types = {info.alias: info.annotation for info in model.model_fields.values()}
    entries = validate_mapping(value, key, list(map(str, types)))
    for name, entry in entries.items():
        if isinstance(entry, bool) and types[name] in (int, float):
            raise ConfigKeyError((*key, name), f"should be a number, not {entry}")
        if isinstance(entry, dict):  # class names are text, however YAML reads them
            entries[name] = validate_mapping(entry, (*key, name))
    try:
        return model.model_validate(entries).model_dump(exclude_unset=True, by_alias=True)
    except ValidationError as error:
        first_error = error.errors()[0]
        name = str(first_error["loc"][0])
        expected = first_error["msg"].removeprefix("Input ").split(", unable")[0]
        message = f"{expected}, not {reprlib.repr(entries[name])}."
        if choices := [choice for choice in get_args(types[name]) if isinstance(choice, str)]:
            message += f" {format_suggestion(entries[name], choices)}"
        raise ConfigKeyError((*key, name), message) from None


def parse_dataclass[T](schema: type[T], value: Any, key: KeyPath) -> T:
    """Return the dataclass `schema`, filled in from the mapping `value` found at `key`."""
    return schema(**validate_fields(schema, value, key))


def validate_name(name: str, key: KeyPath) -> str:
    """Return `name`, found at `key`, if a sweep, a domain or a group can have it."""
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES or "->" in name or name != name.strip():
        message = f"a name has 1 to {MAX_NAME_BYTES} bytes, without '->' or outer spaces"
        raise ConfigKeyError(key, message)
    return name


def validate_names(value: Any, section: str) -> dict[str, Any]:
    """Return `value`, the top-level `section`, if it is a mapping whose keys are valid names."""
    entries = validate_mapping(value, (section,))
    if not entries:
        raise ConfigKeyError((section,), "is missing or empty")
    folded_names: set[str] = set()
    for name in entries:
        if validate_name(name, (section, name)).casefold() in folded_names:
            message = "differs from another name only in case. Rename one"
            raise ConfigKeyError((section, name), message)
        folded_names.add(name.casefold())
    return entries


@functools.cache
def _build_model(schema: Any) -> type[BaseModel]:
    """Return a pydantic model with the types and bounds of the dataclass `schema`."""
    types = get_type_hints(schema, include_extras=True)
    definitions: dict[str, Any] = {}
    for index, field in enumerate(dataclasses.fields(schema)):
        bounds = {name: field.metadata[name] for name in BOUND_NAMES if name in field.metadata}
        # Under an alias, a user's setting can have a name that pydantic reserves.
        constraint = Field(alias=field.name, **bounds)
        definitions[f"field_{index}"] = Annotated[types[field.name], constraint], None
    config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
    return create_model(schema.__name__, __config__=config, **definitions)
