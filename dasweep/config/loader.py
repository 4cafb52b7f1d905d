"""From a sweep file to a `SweepConfig`."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dasweep.config.document import (
    DEFAULT_GROUPS,
    ConfigDocument,
    ConfigKeyError,
    format_suggestion,
    list_import_paths,
    resolve_config_path,
)
from dasweep.config.domains import parse_domain, parse_input, parse_paths
from dasweep.config.schema import DEFAULT_HOLD_OUT, DEFAULT_SCORER, SweepConfig
from dasweep.config.search_space import SECTIONS, parse_section, reject_misplaced_settings
from dasweep.config.validation import (
    parse_dataclass,
    validate_mapping,
    validate_name,
    validate_names,
)
from dasweep.engine.config import bounded_field
from dasweep.errors import BadInput
from dasweep.identifiers import CEILING, MetricName, TaskId

MAX_DOMAINS = 100


@dataclass(frozen=True)
class _ScalarKeys:
    name: str = ""
    seed: tuple[Annotated[int, Field(ge=0, lt=2**63)], ...] = (0,)
    hold_out: float = bounded_field(DEFAULT_HOLD_OUT, ge=0, le=0.5)
    ceiling: bool = False
    scorer: str = DEFAULT_SCORER
    metric: MetricName = "accuracy"
    time_limit: float | None = bounded_field(None, gt=0)


SCALAR_KEYS = tuple(key.name for key in fields(_ScalarKeys))
SECTION_KEYS = ("domains", "input", "tasks", *SECTIONS, "methods", "target_labels", "resources")


def read_sweep(spec: str, overrides: Sequence[str] = ()) -> SweepConfig:
    """Return the sweep file or shipped sweep `spec`, with the `key=value` `overrides` applied."""
    path = resolve_config_path(spec)
    return parse_sweep(ConfigDocument.from_file(path, overrides), path.resolve().parent)


def parse_sweep(document: ConfigDocument, directory: Path) -> SweepConfig:
    """Return the sweep in `document`. Its paths and import paths are relative to `directory`."""
    try:
        reject_misplaced_settings(document.values, (), SECTIONS)
        values = validate_mapping(document.values, (), SCALAR_KEYS + SECTION_KEYS)
        sweep = _parse_values({"name": document.path.stem} | values, directory)
        _reject_hidden_overrides(document, sweep)
        return sweep
    except ConfigKeyError as error:
        raise document.locate_error(error) from None


def filter_sweep(sweep: SweepConfig, names: Collection[str]) -> SweepConfig:
    """Return `sweep` with only the tasks and groups in `names`, and those groups' parents."""
    known_names = [*map(str, sweep.tasks), *sweep.groups, *([CEILING] if sweep.ceiling else [])]
    for name in names:
        if name not in known_names:
            suggestion = format_suggestion(name, known_names)
            raise BadInput(f"--only: '{name}' is not a task or a group. {suggestion}")
    tasks = tuple(task for task in sweep.tasks if str(task) in names) or sweep.tasks
    parents = {group.parent for group in sweep.groups.values() if group.name in names}
    groups = {name: group for name, group in sweep.groups.items() if name in {*names, *parents}}
    if not groups and CEILING not in names:
        return replace(sweep, tasks=tasks)
    ceiling = sweep.ceiling if CEILING in names else None
    return replace(sweep, tasks=tasks, groups=groups, ceiling=ceiling)


def _parse_values(values: dict[str, Any], directory: Path) -> SweepConfig:
    domains = {
        name: parse_domain(value, ("domains", name), directory)
        for name, value in validate_names(values.get("domains"), "domains").items()
    }
    if not 2 <= len(domains) <= MAX_DOMAINS:
        raise ConfigKeyError(("domains",), f"name from 2 to {MAX_DOMAINS} domains")
    scalar_values = {key: values[key] for key in SCALAR_KEYS if key in values}
    scalar_values["seed"] = _parse_list(values.get("seed", 0), "seed")
    scalars = parse_dataclass(_ScalarKeys, scalar_values, ())
    shared = {
        name: parse_section(values.get(name), schema, (name,)) for name, schema in SECTIONS.items()
    }
    tasks = _parse_tasks(values.get("tasks", "all"), domains)
    input_config = parse_input(values.get("input"), domains, directory)
    label_paths = parse_paths(values.get("target_labels"), ("target_labels",), directory)
    if label_paths[1:] or (label_paths and len({task.target for task in tasks}) > 1):
        raise ConfigKeyError(("target_labels",), "takes one file, in a sweep with one target")

    # These import PyTorch, so the errors above are reported seconds sooner.
    from dasweep.config import groups as group_parser
    from dasweep.registry import add_import_directory

    if list_import_paths(values):  # otherwise no module beside the file may shadow a library
        add_import_directory(directory)
    methods = values.get("methods", dict.fromkeys(DEFAULT_GROUPS))
    groups = group_parser.parse_groups(methods, shared)
    group_parser.validate_scorer(scalars.scorer)
    sweep = SweepConfig(
        name=validate_name(scalars.name, ("name",)),
        domains=domains,
        input=input_config,
        tasks=tasks,
        seeds=tuple(dict.fromkeys(scalars.seed)),
        hold_out=scalars.hold_out,
        groups=groups,
        ceiling=group_parser.build_ceiling_group(groups, shared) if scalars.ceiling else None,
        scorer=scalars.scorer,
        metric=scalars.metric,
        target_labels=label_paths[0] if label_paths else None,
        time_limit=scalars.time_limit,
        resources=group_parser.parse_resources(values.get("resources"), groups.values()),
        directory=directory,
    )
    return _apply_backbone_input_size(sweep)


def _apply_backbone_input_size(sweep: SweepConfig) -> SweepConfig:
    """Return `sweep`, with `input.size` defaulting to the largest size of its backbones."""
    from dasweep.engine.networks import backbone  # imports PyTorch

    names = list(filter(backbone.is_backbone_name, sweep.network_names))
    if sweep.input.size or not names:
        return sweep
    size = max(map(backbone.get_default_input_size, names))
    return replace(sweep, input=replace(sweep.input, size=size))


def _reject_hidden_overrides(document: ConfigDocument, sweep: SweepConfig) -> None:
    """Raise if no group inherits a setting of `model` or `train` that an override changes."""
    entries = validate_mapping(document.values.get("methods"), ("methods",))
    for section, *names in document.changed_keys:
        if section not in SECTIONS or not names:
            continue
        groups = [name for name, group in sweep.groups.items() if section in group.sections]
        if all(names[0] in ((entries.get(name) or {}).get(section) or {}) for name in groups):
            advice = f"Override methods.<group>.{section}.{names[0]}"
            message = f"has no effect, since no group inherits it. {advice}"
            raise ConfigKeyError((section, *names), message)


def _parse_list(value: Any, key: str) -> list[Any]:
    if value in ([], None):
        raise ConfigKeyError((key,), "is empty")
    return value if isinstance(value, list) else [value]


def _parse_tasks(value: Any, domains: Collection[str]) -> tuple[TaskId, ...]:
    if value == "all":
        return tuple(itertools.starmap(TaskId, itertools.permutations(domains, 2)))
    tasks = []
    for entry in _parse_list(value, "tasks"):
        names = [name.strip() for name in str(entry).split("->")]
        if len(names) != 2:
            message = f"'{entry}' is not a task. Write all, or [source->target, ...]"
            raise ConfigKeyError(("tasks",), message)
        for name in names:
            if name not in domains:
                suggestion = format_suggestion(name, domains)
                raise ConfigKeyError(("tasks",), f"'{name}' is not a domain. {suggestion}")
        if names[0] == names[1]:
            message = f"'{entry}' needs two domains. To train on the target, set ceiling: true"
            raise ConfigKeyError(("tasks",), message)
        tasks.append(TaskId(*names))
    return tuple(dict.fromkeys(tasks))
