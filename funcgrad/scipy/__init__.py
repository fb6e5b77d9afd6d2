"""SciPy's functions that NumPy's protocols do not reach, for traced and plain arrays alike."""

import importlib
from types import ModuleType

__all__ = ["linalg", "special", "stats"]


def __getattr__(name: str) -> ModuleType:
    # As in SciPy, a submodule is imported at first use: `stats` is slow to load.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
