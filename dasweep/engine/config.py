"""The settings of one trial.

They are frozen dataclasses, so that the engine runs without pydantic. `config/` validates them
against their types and against the bounds in their fields' metadata.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, get_type_hints

Scaling = Literal["auto", "none", "log", "tfidf", "standard", "hellinger"]


def bounded_field(default: float | None, **bounds: float) -> Any:
    """Return a dataclass field with a `default` and the `bounds` `ge`, `gt`, `le` or `lt`."""
    return field(default=default, metadata=bounds)


def is_import_path(name: str) -> bool:
    """Return whether `name` has the form `module:Class`."""
    return ":" in name


@dataclass(frozen=True)
class ModelConfig:
    """The `model` section of a sweep file."""

    name: str = "auto"
    hidden: int = bounded_field(50, ge=1, le=4096)
    activation: Literal["relu", "sigmoid"] = "relu"
    dropout: float = bounded_field(0.5, ge=0, lt=1)
    scaling: Scaling = "auto"
    favour_shared: bool = False
    favour_predictive: bool = False
    per_domain: bool = False
    components: int = bounded_field(0, ge=0, le=4096)
    instance_norm: bool = False
    centre_logits: bool = False
    arguments: dict[str, Any] | None = None  # keyword arguments of a custom network's constructor

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Return the model's part of stored `settings`. A missing key has its default."""
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})


@dataclass(frozen=True)
class TrainConfig:
    """The `train` section of a sweep file."""

    steps: int = bounded_field(600, ge=1)
    batch_size: int = bounded_field(128, ge=2)
    lr: float = bounded_field(1e-3, gt=0)
    backbone_lr_factor: float = bounded_field(0.1, ge=0)
    schedule: Literal["constant", "cosine", "staircase"] = "cosine"
    weight_decay: float = bounded_field(0.0, ge=0)
    ramp: float = bounded_field(0.3, ge=0, le=1)
    average: float = bounded_field(0.0, ge=0, le=1)
    jitter: bool = False
    crop_and_flip: bool = False
    invert: bool = False
    match_shares: bool = False


SHARED_SETTING_NAMES = {f.name for section in (ModelConfig, TrainConfig) for f in fields(section)}


def qualify_method_setting(name: str) -> str:
    """Return the key of a gradient method's setting `name` among all of a trial's settings."""
    return f"method_{name}" if name in SHARED_SETTING_NAMES else name


@dataclass(frozen=True)
class TrialConfig:
    """One trial of a gradient method."""

    seed: int  # of its initialization and dropout
    method: Any  # a subclass of `dasweep.methods.Method`
    model: ModelConfig
    train: TrainConfig
    options: Any  # an instance of the method's `Settings`

    @property
    def settings(self) -> dict[str, Any]:
        """All settings in one mapping, as records and leaderboards hold them."""
        options = {qualify_method_setting(k): v for k, v in asdict(self.options).items()}
        return asdict(self.model) | asdict(self.train) | options

    @property
    def structure(self) -> tuple[object, ...]:
        """What the trials of a pack have in common: all settings but real numbers and priors."""
        values = [
            repr(getattr(section, name))
            for section in (self.model, self.train, self.options)
            for name in _get_structural_field_names(type(section))
        ]
        return self.method, self.train.average > 0, *values


def _get_structural_field_names(section: type) -> list[str]:
    types = get_type_hints(section)  # `Field.type` is a string under postponed annotations
    return [
        setting.name
        for setting in fields(section)
        if types[setting.name] is not float and not setting.metadata.get("varies_in_pack")
    ]
