"""Predictors: trained trials, frozen for inference and stored as JSON and arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from dasweep.engine import networks
from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.engine.rng import StatelessRng
from dasweep.engine.scaling import Scaler

SCALER_ARRAYS = ("shift", "scale", "basis")
CPU = torch.device("cpu")

type Exported = tuple[dict[str, Any], dict[str, np.ndarray]]  # JSON values, and arrays


class Predictor(ABC):
    """Maps preprocessed rows to class probabilities, through its `scaler`."""

    stored_name: ClassVar[str]  # its key in `registry.PREDICTORS`
    scaler: Scaler

    @abstractmethod
    def predict_scaled(self, scaled_rows: FeatureMatrix, device: torch.device = CPU) -> np.ndarray:
        """Return float32 probabilities `[row, class]` of `scaled_rows`, computed on `device`."""

    @abstractmethod
    def export_parameters(self) -> Exported:
        """Return all state but the scaler."""

    @classmethod
    @abstractmethod
    def from_parameters(
        cls, scaler: Scaler, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        """Return the predictor with `scaler` whose `export_parameters` gave `values`, `arrays`."""

    def predict_proba(self, rows: FeatureMatrix, device: torch.device = CPU) -> np.ndarray:
        """Return probabilities `[row, class]` of the preprocessed `rows`, computed on `device`."""
        return self.predict_scaled(self.scaler(rows), device)

    def extract_features(self, rows: FeatureMatrix) -> np.ndarray:
        """Return the dense representation `[row, unit]` from which `rows` are classified."""
        scaled_rows = self.scaler(rows)
        return scaled_rows if isinstance(scaled_rows, np.ndarray) else scaled_rows.toarray()

    def export(self) -> Exported:
        """Return the predictor as JSON values and arrays."""
        values, arrays = self.export_parameters()
        values = values | {"predictor": self.stored_name, "scaler": self.scaler.kind}
        return values, arrays | {name: getattr(self.scaler, name) for name in SCALER_ARRAYS}

    @classmethod
    def restore(cls, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the predictor whose `export` gave `values` and `arrays`."""
        scaler = Scaler(values["scaler"], *(arrays[name] for name in SCALER_ARRAYS))
        return cls.from_parameters(scaler, values, arrays)


@dataclass(frozen=True)
class TorchPredictor(Predictor):
    """A network with the `settings`, for rows of `shape`. `weights` is a pack of one's state."""

    settings: ModelConfig
    shape: Shape
    scaler: Scaler
    weights: Mapping[str, Tensor]
    _networks: dict[torch.device, networks.BatchedNetwork] = field(default_factory=dict, repr=False)

    stored_name = "network"

    def get_network(self, device: torch.device = CPU) -> networks.BatchedNetwork:
        """Return the network on `device`, which is built on first use."""
        if device not in self._networks:
            class_count, rng = self.weights["centre"].shape[-1], StatelessRng([0], device)
            network = networks.build_network(
                [self.settings], self.shape, class_count, rng, is_restored=True
            )
            weights = {name: weight.to(device) for name, weight in self.weights.items()}
            network.load_state_dict(weights, assign=True)
            self._networks[device] = network
        return self._networks[device]

    def predict_scaled(self, scaled_rows: FeatureMatrix, device: torch.device = CPU) -> np.ndarray:
        return self.get_network(device).predict_logits(scaled_rows)[0].softmax(-1).cpu().numpy()

    @torch.no_grad()
    def extract_features(self, rows: FeatureMatrix) -> np.ndarray:
        features, _ = self.get_network().forward_inference(self.scaler(rows))
        return features[0].nan_to_num().numpy()

    def export_parameters(self) -> Exported:
        arrays = {f"network.{name}": weight.numpy() for name, weight in self.weights.items()}
        return asdict(self.settings) | {"shape": self.shape}, arrays

    @classmethod
    def from_parameters(
        cls, scaler: Scaler, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        weights = {
            name.removeprefix("network."): torch.tensor(array)
            for name, array in arrays.items()
            if name.startswith("network.")
        }
        return cls(ModelConfig.from_settings(values), tuple(values["shape"]), scaler, weights)


def predict_members(
    predictors: Iterable[Predictor], rows: FeatureMatrix, device: torch.device = CPU
) -> Iterator[np.ndarray]:
    """Yield the probabilities of each of `predictors` for `rows`, computed on `device`.

    Predictors with equal scalers share the scaled rows.
    """
    scaled_rows: dict[object, FeatureMatrix] = {}
    for predictor in predictors:
        scaler = predictor.scaler
        key = scaler.kind, *(getattr(scaler, name).tobytes() for name in SCALER_ARRAYS)
        if key not in scaled_rows:
            scaled_rows[key] = scaler(rows)
        yield predictor.predict_scaled(scaled_rows[key], device)
