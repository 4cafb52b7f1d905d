"""Importing a user's code by its path, `module:Class`."""

import pkgutil
from typing import Any

from dasweep.errors import BadInput


def import_object(path: str) -> Any:
    """Return what `path` names, or raise `BadInput` with the cause."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise BadInput(f"cannot import {path}: {error}") from None
