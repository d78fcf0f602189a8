"""Imports that a worker process waits for."""

import gc
import importlib
from types import ModuleType


def import_for_good(name: str) -> ModuleType:
    """The model libraries make a million objects that stay, which the collector would search again and again."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
