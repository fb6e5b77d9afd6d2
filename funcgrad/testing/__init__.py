"""Check derivatives against finite differences, with no tolerance to tune.

`fuzz_grads` and `strategies` need Hypothesis, which is imported when they are first used.
"""

import importlib
from types import ModuleType

from .checks import check_derivative, check_grads
from .fuzz import fuzz_grads
from .report import GradientError, Report, UndecidedWarning

__all__ = [
    "GradientError",
    "Report",
    "UndecidedWarning",
    "check_derivative",
    "check_grads",
    "fuzz_grads",
]


def __getattr__(name: str) -> ModuleType:
    if name == "strategies":
        return importlib.import_module(f"{__name__}.strategies")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
