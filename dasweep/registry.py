"""Resolves a built-in name, or an import path `module:Class`, to a class.

Import paths come only from a sweep file or from the caller, never from a stored run or model.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from dasweep.engine.import_paths import import_object
from dasweep.engine.kernel_predictor import KernelPredictor
from dasweep.engine.predictor import Predictor, TorchPredictor
from dasweep.errors import BadInput
from dasweep.methods.boosted_trees import TreePredictor
from dasweep.methods.classical import LinearPredictor
from dasweep.storage.records import load_safetensors

# By the value of `predictor` in stored files.
PREDICTORS: dict[str, type[Predictor]] = {
    predictor.stored_name: predictor
    for predictor in (TorchPredictor, LinearPredictor, TreePredictor, KernelPredictor)
}


def add_import_directory(directory: Path) -> None:
    """Make the modules in `directory` importable, here and in workers that start later."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
        paths = [os.environ.get("PYTHONPATH"), str(directory)]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def resolve_class[T](name: str, builtins: Mapping[str, type[T]], *bases: type) -> type[T]:
    """Return `builtins[name]`, or import `name`, which must be a subclass of one of `bases`."""
    if name in builtins:
        return builtins[name]
    imported = import_object(name)
    if not (isinstance(imported, type) and issubclass(imported, bases)):
        expected = " or ".join(base.__name__ for base in bases)
        raise BadInput(f"{name} is not a subclass of {expected}")
    return cast(type[T], imported)


def restore_predictor(values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Predictor:
    """Return the predictor whose `export` gave `values` and `arrays`."""
    stored_name = values.get("predictor", TorchPredictor.stored_name)
    return PREDICTORS[stored_name].restore(values, arrays)


def load_predictor(path: Path) -> Predictor:
    """Return the predictor in the trial's weights file at `path`."""
    return restore_predictor(*load_safetensors(path))
