"""Keeps the garbage collector from taking a quarter of a short command's time."""

import atexit
import gc
import importlib
import sys
from types import ModuleType


def exit_without_collecting() -> None:
    """The last collection would visit every object."""
    atexit.register(gc.freeze)


def load_module(name: str) -> ModuleType:
    """Imports make many objects and no garbage, so the collector is kept off them for good."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]
