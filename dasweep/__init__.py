"""Domain-adaptation sweeps that select a model without target labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dasweep.errors import BadInput, Failure

if TYPE_CHECKING:
    from dasweep.api import Run, adapt, evaluate, run_sweep
    from dasweep.estimator import DomainAdaptationClassifier
    from dasweep.model import Model

__all__ = [
    "BadInput",
    "DomainAdaptationClassifier",
    "Failure",
    "Model",
    "Run",
    "adapt",
    "evaluate",
    "run_sweep",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'dasweep' has no attribute '{name}'")
    module = {"Model": "model", "DomainAdaptationClassifier": "estimator"}.get(name, "api")
    return getattr(import_module(f"dasweep.{module}"), name)
