"""Running a program on power series in an infinitesimal ε > 0, to find its limit."""

from .arithmetic import PRECISIONS, PrecisionError, Series
from .interpreter import EndlessLoopError, Heading, Interpreter, Solve
from .rules import Breaks, NoSeriesError

__all__ = [
    "PRECISIONS",
    "Breaks",
    "EndlessLoopError",
    "Heading",
    "Interpreter",
    "NoSeriesError",
    "PrecisionError",
    "Series",
    "Solve",
]
