"""A sweep file's YAML with its overrides applied, and the location of each key."""

import difflib
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML, MappingNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from dasweep.engine.config import is_import_path
from dasweep.errors import BadInput
from dasweep.storage.io import get_resource_directory
from dasweep.storage.remote_path import parse_path

KeyPath = tuple[Any, ...]

DEFAULT_GROUPS = "source_only", "cuda", "dann", "vada", "dirt_t"  # without a `methods` key
MAX_FILE_BYTES = 1_000_000
BUILTIN_SWEEPS = {
    path.stem: path for path in sorted(get_resource_directory("sweeps").glob("*.yaml"))
}


class ConfigKeyError(Exception):
    """An error `message` about one `key`. `ConfigDocument.locate_error` adds the key's location."""

    def __init__(self, key: KeyPath, message: str) -> None:
        self.key, self.message = key, message


def format_suggestion(name: object, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names` to `name`, or lists them."""
    known_names = list(known_names)
    matches = difflib.get_close_matches(str(name).lower(), known_names, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(known_names)}."


def resolve_config_path(spec: str) -> Path:
    """Return the file that `spec` names: a path, or a shipped sweep."""
    if (path := parse_path(spec)).is_file():
        return path
    if spec in BUILTIN_SWEEPS:
        return BUILTIN_SWEEPS[spec]
    suggestion = format_suggestion(path.stem, BUILTIN_SWEEPS)
    raise BadInput(f"{path} is neither a file nor a shipped sweep. {suggestion}")


class ConfigDocument:
    """The YAML `content` of the file at `path`, with the `key=value` `overrides` applied."""

    def __init__(self, content: bytes, path: Path, overrides: Sequence[str] = ()) -> None:
        self.content, self.path = content, path
        self.values = _parse_yaml(content, str(path))
        if not isinstance(self.values, dict):
            raise BadInput(f"{path}: a sweep file is a mapping, and needs the key 'domains'")
        self.overrides: dict[KeyPath, str] = {}
        self.changed_keys: list[KeyPath] = []  # whose overrides differ from the file
        for override in overrides:
            key, value = parse_override(override)
            if key[0] == "methods" and "methods" not in self.values:
                self.values["methods"] = dict.fromkeys(DEFAULT_GROUPS)
            old_values, self.values = self.values, _replace_value(self.values, key, value)
            if self.values != old_values:
                self.changed_keys.append(key)
            self.overrides[key] = override

    @classmethod
    def from_file(cls, path: Path, overrides: Sequence[str] = ()) -> Self:
        """Return the document in the file at `path`, with `overrides` applied."""
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: a sweep file may have at most {MAX_FILE_BYTES:,} bytes")
        return cls(path.read_bytes(), path, overrides)

    def locate_error(self, error: ConfigKeyError) -> BadInput:
        """Return `error` with the line, or the override, that its key came from."""
        name = ".".join(map(str, error.key))
        return BadInput(f"{self._locate_key(error.key)}: {name}: {error.message}")

    def _locate_key(self, key: KeyPath) -> str:
        node, line, depth = YAML(typ="safe", pure=True).compose(self.content), 1, 0
        while depth < len(key) and isinstance(node, MappingNode):
            matches = [pair for pair in node.value if pair[0].value == str(key[depth])]
            if not matches:
                break
            name, node = matches[0]
            line, depth = name.start_mark.line + 1, depth + 1
        for overridden_key, override in reversed(self.overrides.items()):
            creates_key = overridden_key[: len(key)] == key and depth < len(key)
            if creates_key or key[: len(overridden_key)] == overridden_key:
                return f"override '{override}'"
        return f"{self.path}:{line}"


def parse_override(override: str) -> tuple[KeyPath, Any]:
    """Return the key and the value of `override`, which has the form `section.key=value`."""
    name, separator, text = override.partition("=")
    if not separator:
        raise BadInput(f"'{override}' is not an override: write key=value, as in train.steps=50")
    return tuple(name.strip().split(".")), _parse_yaml(text, f"override '{override}'")


def format_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Return `settings`, such as `{"train.steps": 100}`, as `key=value` overrides."""

    def convert_value(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy values, paths

    return [
        f"{key}={json.dumps(value, default=convert_value, ensure_ascii=False)}"
        for key, value in settings.items()
    ]


def list_import_paths(values: Mapping[str, Any]) -> list[str]:
    """Return the `module:Class` names in `values`, a sweep file's content before validation."""
    return list(
        _find_import_paths({key: values.get(key) for key in ("methods", "model", "scorer")})
    )


def _find_import_paths(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, entry in value.items():
            if key == "methods":  # a group can be named after its method
                yield from _find_import_paths(name, "method")
            yield from _find_import_paths(entry, key if name == "choice" else name)
    elif isinstance(value, list):
        for entry in value:
            yield from _find_import_paths(entry, key)
    elif key in ("method", "name", "scorer") and is_import_path(str(value)):
        yield value


def dump_yaml(values: Mapping[str, Any]) -> bytes:
    """Return `values` as YAML, in their order."""
    yaml, buffer = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 100
    yaml.dump(json.loads(json.dumps(values)), buffer)  # the round trip leaves no aliases
    return buffer.getvalue()


def _parse_yaml(text: bytes | str, location: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if isinstance(text, bytes) else ""
        hint = " (indent with spaces, not tabs)" if "'\\t'" in error.problem else ""
        raise BadInput(f"{location}{line}: {error.problem}{hint}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{location}: not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _replace_value(values: Any, key: KeyPath, value: Any) -> Any:
    """Return a copy, since YAML aliases may share one mapping between keys."""
    if not key:
        return value
    values = values if isinstance(values, dict) else {}
    return {**values, key[0]: _replace_value(values.get(key[0]), key[1:], value)}
