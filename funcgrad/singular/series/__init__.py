"""Running a program on power series in an infinitesimal ε > 0, to find its limit."""

from .arithmetic import PRECISIONS, PrecisionError, Series
from .interpreter import EndlessLoopError, Interpreter, epsilon_p
from .rules import Breaks, NoSeriesError

__all__ = [
    "PRECISIONS",
    "Breaks",
    "EndlessLoopError",
    "Interpreter",
    "NoSeriesError",
    "PrecisionError",
    "Series",
    "epsilon_p",
]
