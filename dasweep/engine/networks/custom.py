"""Custom networks: classes named by import path. Only the caller can register one, never a file."""

from collections.abc import Callable, Iterable, Sequence

from torch import Tensor, nn

from dasweep.engine.config import ModelConfig, is_import_path
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.import_paths import import_object
from dasweep.errors import BadInput

_REGISTERED_NETWORKS: dict[str, Callable[..., nn.Module]] = {}


def register_network(path: str) -> None:
    """Import the class at `path`, which is `module:Class`, and allow trials to use it."""
    _REGISTERED_NETWORKS[path] = import_object(path)


def register_trusted_networks(stored_names: Iterable[str], trusted: Sequence[str | type]) -> None:
    """Register the custom networks among a stored model's `stored_names`.

    Each must match, by class name, one of the import paths or classes in `trusted`.
    """
    by_class_name = {
        network.rpartition(":")[2] if isinstance(network, str) else network.__name__: network
        for network in trusted
    }
    for path in filter(is_import_path, stored_names):
        network = by_class_name.get(path.rpartition(":")[2])
        if network is None:
            raise BadInput(
                f"this model uses the network {path}. If you trust that code, name it: with "
                "--network on the command line, or networks=[...] in Python"
            )
        _REGISTERED_NETWORKS[path] = import_object(network) if isinstance(network, str) else network


class CustomNetwork(nn.Module):
    """Wraps the registered class `config.name`, for rows of `shape` and `class_count` classes.

    The class receives the shape with the channels first, the class count, and `config.arguments`.
    """

    def __init__(self, config: ModelConfig, shape: Shape, class_count: int) -> None:
        super().__init__()
        if config.name not in _REGISTERED_NETWORKS:
            raise BadInput(
                f"a stored trial uses the network {config.name}, which is not registered"
            )
        network_class = _REGISTERED_NETWORKS[config.name]
        channels_first_shape = shape[-1], *shape[:-1]
        self.module = network_class(channels_first_shape, class_count, **(config.arguments or {}))
        self.class_count = class_count

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and logits of `inputs`. A single output tensor serves as both."""
        outputs = self.module(inputs.contiguous())  # so that its `view` calls work
        features, logits = outputs if isinstance(outputs, tuple) else (outputs, outputs)
        if logits.shape != (len(inputs), self.class_count):
            shape = tuple(logits.shape)
            raise ValueError(f"its logits are {shape}, not (rows, {self.class_count})")
        return features, logits
