"""The intermediate representation: typed, immutable programs, and how they are recorded."""

from .checker import check_program
from .dce import prune
from .dims import ArrayType
from .dtypes import has_derivative, is_real_float
from .errors import Failure, TracingError
from .interpreter import evaluate, interpret, rebind
from .program import Equation, Operand, Primitive, Program, Var, memoized, type_of
from .source import Source, attributed_to, current_source, warn
from .trace import Trace, bind, current_trace, record, require_live
from .values import UnknownValueError, value_of

__all__ = [
    "ArrayType",
    "Equation",
    "Failure",
    "Operand",
    "Primitive",
    "Program",
    "Source",
    "Trace",
    "TracingError",
    "UnknownValueError",
    "Var",
    "attributed_to",
    "bind",
    "check_program",
    "current_source",
    "current_trace",
    "evaluate",
    "has_derivative",
    "interpret",
    "is_real_float",
    "memoized",
    "prune",
    "rebind",
    "record",
    "require_live",
    "type_of",
    "value_of",
    "warn",
]
