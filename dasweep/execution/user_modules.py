"""Finds the user's custom modules, which a cluster's workers need a copy of."""

import importlib
import sys
from pathlib import Path

from dasweep.config.schema import SweepConfig
from dasweep.engine.config import is_import_path

# Workers already have what is installed, and what `ray job submit` has uploaded.
AVAILABLE_DIRECTORY_NAMES = {"site-packages", "dist-packages", "runtime_resources"}


def find_user_modules(sweep: SweepConfig) -> list[Path]:
    """Return the files and package directories behind the methods and networks of `sweep`.

    They are the modules that `sweep` names, and those beside them that have been imported.
    """
    names = [*(group.method for group in sweep.groups.values()), *sweep.network_names]
    directories = set()
    for import_path in filter(is_import_path, names):
        module_name = import_path.partition(":")[0]
        importlib.import_module(module_name)
        directories |= {path.parent for path in _locate_module(module_name.partition(".")[0])}
    top_level_names = [name for name in list(sys.modules) if "." not in name]
    return sorted(
        path
        for name in top_level_names
        for path in _locate_module(name)
        if path.parent in directories and AVAILABLE_DIRECTORY_NAMES.isdisjoint(path.parts)
    )


def _locate_module(name: str) -> list[Path]:
    spec = getattr(sys.modules[name], "__spec__", None)
    if not spec or name in ("dasweep", "__main__"):
        return []
    if spec.submodule_search_locations is not None:
        return list(map(Path, spec.submodule_search_locations))
    return [Path(spec.origin)] if str(spec.origin).endswith(".py") else []
