"""The sections of a sweep file that describe its data: `domains` and `input`."""

import itertools
from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dasweep.config.document import ConfigKeyError, KeyPath, format_suggestion
from dasweep.config.schema import DomainConfig, FileDomainConfig
from dasweep.config.validation import parse_dataclass, validate_mapping
from dasweep.data.datasets import BUILTIN_DOMAINS
from dasweep.data.read_options import ReadOptions
from dasweep.preprocessing.config import InputConfig
from dasweep.storage.remote_path import RemotePath, parse_path


def parse_domain(value: Any, key: KeyPath, directory: Path) -> DomainConfig:
    """Return the domain `value`, found at `key`. Its paths are relative to `directory`."""
    if isinstance(value, list) and value and not any(isinstance(part, list) for part in value):
        return tuple(parse_domain(part, key, directory) for part in value)
    if isinstance(value, str):
        if value in BUILTIN_DOMAINS:
            return value
        hint = f"{format_suggestion(value, BUILTIN_DOMAINS)} For a file, write {{train: PATH}}"
        raise ConfigKeyError(key, f"'{value}' is not built in. {hint}")
    option_names = [field.name for field in fields(ReadOptions)]
    values = validate_mapping(value, key, ["train", "test", *option_names])
    train = parse_paths(values.pop("train", None), (*key, "train"), directory)
    test = parse_paths(values.pop("test", None), (*key, "test"), directory)
    if not train:
        raise ConfigKeyError(key, "needs a file: {train: PATH}")
    return FileDomainConfig(train, test, parse_dataclass(ReadOptions, values, key))


def parse_input(value: Any, domains: Collection[str], directory: Path) -> InputConfig:
    """Return `value`, the `input` section for `domains`. Paths are relative to `directory`."""
    config = parse_dataclass(InputConfig, value, ("input",))
    tasks = list(map("->".join, itertools.permutations(domains, 2)))
    for task in () if isinstance(config.grey, bool) else config.grey:
        if task not in tasks:
            message = f"'{task}' is not a task. {format_suggestion(task, tasks)}"
            raise ConfigKeyError(("input", "grey"), message)
    path = config.encoder and directory / Path(config.encoder).expanduser()
    if path and not isinstance(path, RemotePath) and path.is_dir():
        return replace(config, encoder=str(path.resolve()))
    return config


def parse_paths(value: Any, key: KeyPath, directory: Path) -> tuple[Path, ...]:
    """Return `value`, found at `key`, as zero or more existing paths relative to `directory`."""
    if value is None:
        return ()
    names = value if isinstance(value, list) else [value]
    paths = tuple(_resolve_path(parse_path(str(name)), directory) for name in names)
    for path in paths:
        if not path.exists():
            raise ConfigKeyError(key, f"there is no file or directory {path}")
    return paths


def _resolve_path(path: Path, directory: Path) -> Path:
    return path if isinstance(path, RemotePath) else directory / path.expanduser()
