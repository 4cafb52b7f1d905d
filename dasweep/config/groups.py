"""The `methods`, `scorer` and `resources` keys. They need PyTorch, whose import takes seconds."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from typing import Annotated, Any

import torch
from pydantic import Field

from dasweep.config.document import ConfigKeyError, KeyPath, format_suggestion
from dasweep.config.schema import GroupConfig, ResourceConfig
from dasweep.config.search_space import (
    SECTIONS,
    SearchSpace,
    parse_section,
    reject_misplaced_settings,
)
from dasweep.config.validation import parse_dataclass, validate_mapping, validate_names
from dasweep.engine.config import bounded_field, is_import_path
from dasweep.engine.networks import NETWORK_NAMES, backbone, custom
from dasweep.errors import BadInput
from dasweep.identifiers import CEILING, DELIVERED, LABEL_FREE, ORACLE, PackPosition
from dasweep.methods import CLASSICAL_METHODS, METHODS, ClassicalMethod, Method
from dasweep.registry import resolve_class
from dasweep.selection.scorers import SCORERS, Scorer

MAX_TRIALS = 10_000  # in a group

type SharedSections = Mapping[str, dict[str, Any]]  # the sweep's top-level `model` and `train`


@dataclass(frozen=True)
class _GroupKeys:
    method: str = ""
    trials: int = bounded_field(8, ge=1, le=MAX_TRIALS)
    round: int = bounded_field(8, ge=1)
    pruning: tuple[Annotated[float, Field(gt=0, lt=1)], ...] | None = None
    trial_seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    pack_position: tuple[Annotated[int, Field(ge=0, le=MAX_TRIALS)], ...] = ()


GROUP_KEYS = tuple(key.name for key in fields(_GroupKeys))


def parse_groups(value: Any, shared: SharedSections) -> dict[str, GroupConfig]:
    """Return the groups in `value`, the `methods` section, which inherit the `shared` sections."""
    _validate_networks(shared["model"], ("model",))
    entries = validate_names(value, "methods")
    groups = {name: _parse_group(name, entry, shared) for name, entry in entries.items()}
    parent_names = [name for name, group in groups.items() if "model" in group.sections]
    for group in groups.values():
        if group.parent and group.parent not in parent_names:
            hint = format_suggestion(group.parent, parent_names) if parent_names else ""
            message = f"'{group.parent}' is not a group that trains a network from scratch."
            key = "methods", group.name, "from"
            raise ConfigKeyError(key, f"{message} {hint or 'Add a vada group.'}")
    return groups


def build_ceiling_group(groups: Mapping[str, GroupConfig], shared: SharedSections) -> GroupConfig:
    """Return the first `source_only` group of `groups`, or else a default one with `shared`."""
    baselines = (group for group in groups.values() if group.method == "source_only")
    return replace(next(baselines, None) or _parse_group("source_only", {}, shared), name=CEILING)


def validate_scorer(name: str) -> None:
    """Raise unless `name` is a built-in scorer or the import path of one."""
    _resolve_class(name, SCORERS, ("scorer",), Scorer)


def parse_resources(value: Any, groups: Iterable[GroupConfig]) -> ResourceConfig:
    """Return `value`, the `resources` section. Its workers must divide the batches of `groups`."""
    batch_sizes = {
        size: group.name for group in groups for size in group.get_values("train", "batch_size")
    }
    values = validate_mapping(value, ("resources",))
    if values.get("workers") == "auto":
        gpu_counts = range(1, torch.cuda.device_count() + 1)
        divisors = (count for count in gpu_counts if math.gcd(*batch_sizes) % count == 0)
        values["workers"] = max(divisors, default=1)
    resources = parse_dataclass(ResourceConfig, values, ("resources",))
    for batch_size, group_name in batch_sizes.items():
        if batch_size % resources.workers:
            message = f"{group_name}'s batch_size, {batch_size}, must be a multiple of this number"
            raise ConfigKeyError(("resources", "workers"), message)
    return resources


def _parse_group(name: str, value: Any, shared: SharedSections) -> GroupConfig:
    key = ("methods", name)
    if name in (DELIVERED, LABEL_FREE, ORACLE, CEILING):
        raise ConfigKeyError(key, "this name is reserved for a row of the summary. Choose another")
    values = validate_mapping(value, key)
    group_values = {name: values[name] for name in GROUP_KEYS if name in values}
    group_keys = parse_dataclass(_GroupKeys, group_values, key)
    method_name = group_keys.method or name
    method = _resolve_method(method_name, (*key, "method") if group_keys.method else key)

    is_classical = issubclass(method, ClassicalMethod)
    if is_classical and group_keys.pruning:
        raise ConfigKeyError((*key, "pruning"), f"{method_name} has no steps to shorten")
    position = group_keys.pack_position
    if position and (is_classical or len(position) != 2 or position[0] >= position[1]):
        message = "expected [index, size] with index < size, for a gradient method"
        raise ConfigKeyError((*key, "pack_position"), message)
    needs_parent = not is_classical and method.needs_parent
    schemas = {} if is_classical else dict(SECTIONS)
    if needs_parent:
        del schemas["model"]
        if "model" in values:
            message = f"{method_name} inherits its parent's model. Remove this key"
            raise ConfigKeyError((*key, "model"), message)
    method_settings = _get_defaults(method.Settings)
    reject_misplaced_settings(values.keys() - method_settings.keys(), key, schemas)
    known_keys = [*method_settings, *GROUP_KEYS, *schemas]
    validate_mapping(values, key, [*known_keys, "from"] if needs_parent else known_keys)

    sections = {}
    for section, schema in schemas.items():
        defaults = {k: method.defaults.get(k, v) for k, v in _get_defaults(schema).items()}
        explicit_settings = parse_section(values.get(section), schema, (*key, section))
        _validate_networks(explicit_settings, (*key, section))
        sections[section] = defaults | shared[section] | explicit_settings
    explicit_settings = {
        setting: values[setting] for setting in method_settings if setting in values
    }
    sections["method"] = method_settings | parse_section(explicit_settings, method.Settings, key)
    parent = str(values.get("from", "vada")) if needs_parent else None
    return GroupConfig(
        name=name,
        method=method_name,
        method_class=method,
        trials=group_keys.trials,
        round=group_keys.round,
        pruning=group_keys.pruning and tuple(sorted(group_keys.pruning)),
        trial_seed=group_keys.trial_seed,
        pack_position=PackPosition(*position) if position else None,
        parent=parent,
        sections=sections,
    )


def _resolve_method(name: str, key: KeyPath) -> Any:
    builtins: dict[str, Any] = {**METHODS, **CLASSICAL_METHODS}
    hint = "" if key[-1] == "method" else "A group with another name needs the key 'method'."
    method = _resolve_class(name, builtins, key, Method, ClassicalMethod, hint=hint)
    if not is_dataclass(getattr(method, "Settings", None)):
        raise ConfigKeyError(key, f"{name} needs a dataclass named Settings")
    for setting, default in _get_defaults(method.Settings).items():
        if default is MISSING:
            raise ConfigKeyError(key, f"the setting '{setting}' of {name} needs a default")
        if setting in (*GROUP_KEYS, *SECTIONS):
            raise ConfigKeyError(key, f"{name} has a setting '{setting}', which is a group's key")
    return method


def _resolve_class(
    name: str, builtins: Mapping[str, Any], key: KeyPath, *bases: type, hint: str = ""
) -> Any:
    if name not in builtins and not is_import_path(name):
        message = f"'{name}' is not a {bases[0].__name__.lower()}. "
        message += format_suggestion(name, builtins)
        raise ConfigKeyError(key, f"{message} {hint or 'For custom code, use module:Class.'}")
    try:
        resolved = resolve_class(name, builtins, *bases)
    except BadInput as error:
        raise ConfigKeyError(key, str(error)) from None
    if inspect.isabstract(resolved):
        missing = ", ".join(sorted(resolved.__abstractmethods__))
        raise ConfigKeyError(key, f"{name} does not implement {missing}")
    return resolved


def _get_defaults(schema: Any) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(schema)
    }


def _validate_networks(settings: Mapping[str, Any], key: KeyPath) -> None:
    value = settings.get("name", "auto")
    for name in value.values if isinstance(value, SearchSpace) else [value]:
        if is_import_path(name):
            custom.register_network(name)
        elif backbone.is_backbone_name(name):
            if backbone.find_pretrained_config(name) is None:
                hint = format_suggestion(name, backbone.list_similar_names(name))
                raise ConfigKeyError((*key, "name"), f"'{name}' is not a timm model. {hint}")
        elif name not in NETWORK_NAMES:
            hint = f"{format_suggestion(name, NETWORK_NAMES)} For a pretrained model, use a name "
            hint += "like timm/resnet18.a1_in1k, and for custom code, module:Class."
            raise ConfigKeyError((*key, "name"), f"'{name}' is not a network. {hint}")
