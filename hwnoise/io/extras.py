"""Libraries that only some formats need."""

import importlib
from typing import Any

from hwnoise.core.errors import InputError


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = {"nptdms": "npTDMS"}.get(module, module.partition(".")[0].replace("_", "-"))
        raise InputError(f"reading {purpose} needs: pip install {package}") from error
