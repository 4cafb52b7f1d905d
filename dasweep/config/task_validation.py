"""The checks of a sweep's settings that need its data."""

from collections.abc import Sequence
from typing import Any

import torch

from dasweep.config.schema import GroupConfig, SweepConfig
from dasweep.engine import networks
from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.rng import StatelessRng
from dasweep.errors import BadInput
from dasweep.identifiers import TaskId


def validate_task_settings(
    sweep: SweepConfig, task: TaskId, shape: Shape, classes: Sequence[Any]
) -> None:
    """Raise unless the groups of `sweep` fit `task`, whose rows have `shape` and `classes`."""
    for group in sweep.groups.values():
        _validate_priors(group, task, set(map(str, classes)))
        _validate_networks(group, task, shape, len(classes))


def _validate_priors(group: GroupConfig, task: TaskId, classes: set[str]) -> None:
    for prior in group.get_values("method", "prior"):
        if isinstance(prior, dict) and (set(prior) != classes or min(prior.values()) <= 0):
            raise BadInput(
                f"methods.{group.name}.prior needs a value above 0 for each class of "
                f"{task.source}: {', '.join(sorted(classes))}"
            )


def _validate_networks(group: GroupConfig, task: TaskId, shape: Shape, class_count: int) -> None:
    names = {networks.resolve_network_name(x, shape) for x in group.get_values("model", "name")}
    for name in names - {"mlp"}:
        for arguments in group.get_values("model", "arguments"):
            model, rng = (
                ModelConfig(name, arguments=arguments),
                StatelessRng([0], torch.device("cpu")),
            )
            try:
                networks.build_network([model], shape, class_count, rng)
            except (ValueError, RuntimeError, TypeError) as error:
                raise BadInput(f"{task}: the network {name} does not fit: {error}") from None
