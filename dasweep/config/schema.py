"""A validated sweep, with every default filled in."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dasweep.config.search_space import SearchSpace
from dasweep.data.read_options import ReadOptions
from dasweep.engine.config import bounded_field, qualify_method_setting
from dasweep.identifiers import MetricName, PackPosition, TaskId
from dasweep.preprocessing.config import InputConfig

DEFAULT_HOLD_OUT = 0.1
DEFAULT_SCORER = "consensus"


@dataclass(frozen=True)
class FileDomainConfig:
    """A domain in the user's files."""

    train: tuple[Path, ...]
    test: tuple[Path, ...]
    read_options: ReadOptions


# A built-in name, files, or several domains that are pooled.
type DomainConfig = str | FileDomainConfig | tuple[DomainConfig, ...]


@dataclass(frozen=True)
class ResourceConfig:
    """The `resources` section of a sweep file."""

    workers: int = bounded_field(1, ge=1)
    cpus_per_worker: int | None = bounded_field(None, ge=1)
    gpus_per_worker: float | None = bounded_field(None, ge=0, le=1)
    pack_size: int | None = bounded_field(None, ge=1)
    cache_mb: int = bounded_field(64, ge=0)
    cuda_graphs: bool = False
    checkpoint_seconds: float = bounded_field(120.0, ge=0)


@dataclass(frozen=True)
class GroupConfig:
    """An entry of the `methods` section: one method, and the settings that are searched for it."""

    name: str
    method: str  # a built-in name or an import path
    method_class: Any
    trials: int
    round: int  # the number of trials that Optuna suggests together
    pruning: tuple[float, ...] | None  # each rung's fraction of the steps; None for the default
    trial_seed: int | None  # replaces the seed that a trial derives from its name
    pack_position: PackPosition | None  # if set, each trial trains in a pack of its own copies
    parent: str | None  # the group whose best trial these trials start from
    # A value or a SearchSpace for each setting, by section: "model", "train" and "method". A
    # classical method has only the last, and a group with a parent has no "model".
    sections: Mapping[str, Mapping[str, Any]]

    @property
    def search_spaces(self) -> dict[str, SearchSpace]:
        """The searched settings, by their keys in the journal and in records."""
        return {
            self._qualify_setting(section, name): value
            for section, settings in self.sections.items()
            for name, value in settings.items()
            if isinstance(value, SearchSpace)
        }

    def get_values(self, section: str, name: str) -> tuple[Any, ...]:
        """Return the value, the choices or the range's bounds of the setting `section`.`name`."""
        if name not in self.sections.get(section, {}):
            return ()
        value = self.sections[section][name]
        return value.values if isinstance(value, SearchSpace) else (value,)

    def resolve_section(self, section: str, sampled_params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings of `section`, with each search space replaced by `sampled_params`."""
        return {
            name: sampled_params.get(self._qualify_setting(section, name), value)
            for name, value in self.sections[section].items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the group as it is written in a sweep file."""
        values: dict[str, Any] = {"method": self.method, "trials": self.trials, "round": self.round}
        if self.pruning is not None:
            values["pruning"] = self.pruning
        if self.trial_seed is not None:
            values["trial_seed"] = self.trial_seed
        if self.pack_position:
            values["pack_position"] = tuple(self.pack_position)
        if self.parent:
            values["from"] = self.parent
        for section, settings in self.sections.items():
            exported = {
                name: value.to_dict() if isinstance(value, SearchSpace) else value
                for name, value in settings.items()
                if value is not None or section == "method"
            }
            values |= exported if section == "method" else {section: exported}
        return values

    def _qualify_setting(self, section: str, name: str) -> str:
        can_collide = section == "method" and "train" in self.sections
        return qualify_method_setting(name) if can_collide else name


@dataclass(frozen=True)
class SweepConfig:
    """A sweep file's content."""

    name: str
    domains: Mapping[str, DomainConfig]
    input: InputConfig
    tasks: tuple[TaskId, ...]
    seeds: tuple[int, ...]
    hold_out: float  # the fraction of the source that no trial trains on
    groups: Mapping[str, GroupConfig]
    ceiling: GroupConfig | None  # the settings of the target-supervised baseline
    scorer: str  # a built-in name or an import path
    metric: MetricName
    target_labels: Path | None  # labels that the user provides for selection
    time_limit: float | None  # seconds, after which no round starts
    resources: ResourceConfig
    directory: Path = field(compare=False)  # against which the file's paths were resolved

    @property
    def network_names(self) -> list[str]:
        """The distinct values of `model.name` in all groups, sorted."""
        groups = self.groups.values()
        return sorted({name for group in groups for name in group.get_values("model", "name")})

    def get_read_options(self, domain_name: str) -> ReadOptions:
        """Return how the domain `domain_name` is read. A pooled one has its first part's."""
        domain = self.domains[domain_name]
        while isinstance(domain, tuple):
            domain = domain[0]
        return domain.read_options if isinstance(domain, FileDomainConfig) else ReadOptions()

    def iterate_studies(self) -> Iterator[tuple[TaskId, int, GroupConfig]]:
        """Yield the task, the seed and the group of each Optuna study."""
        for task in self.tasks:
            for seed in self.seeds:
                for group in self.groups.values():
                    yield task, seed, group

    def to_dict(self) -> dict[str, Any]:
        """Return the sweep as it is written in a sweep file."""
        return {
            "name": self.name,
            "domains": {name: _export_domain(domain) for name, domain in self.domains.items()},
            "input": asdict(self.input),
            "tasks": [str(task) for task in self.tasks],
            "seed": list(self.seeds),
            "hold_out": self.hold_out,
            "methods": {name: group.to_dict() for name, group in self.groups.items()},
            "ceiling": self.ceiling is not None,
            "scorer": self.scorer,
            "metric": self.metric,
            "target_labels": self.target_labels and str(self.target_labels),
            "time_limit": self.time_limit,
            "resources": asdict(self.resources),
        }


def _export_domain(domain: DomainConfig) -> Any:
    if isinstance(domain, str):
        return domain
    if isinstance(domain, tuple):
        return list(map(_export_domain, domain))
    files = {"train": list(map(str, domain.train)), "test": list(map(str, domain.test))}
    return {key: value for key, value in (files | asdict(domain.read_options)).items() if value}
