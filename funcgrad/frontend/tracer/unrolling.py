"""Notices a Python loop that unrolls so far that it should be a `scan`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...ir import Equation, Source, TracingError, warn
from ...ir.recording import recording
from ...options import current_options

# An operation that the user wrote weighs this much. What tracing and transforms add weighs 1.
_WEIGHT = 16
_FIX = (
    "Each step of a Python loop is recorded anew. Write the loop with funcgrad.scan, fori_loop or "
    "while_loop, which record one step, or as an operation on whole arrays."
)


class UnrollWatch:
    """Counts the operations that one call of a user's function records."""

    def __init__(self) -> None:
        options = current_options()
        self._many, self._most = options.many_operations, options.most_operations
        self._size, self._limit = 0, self._many * _WEIGHT

    def count(self, equations: Sequence[Equation]) -> None:
        is_derived = recording.source is not None  # a transform bound it
        self._size += 1 if is_derived or equations[-1].primitive.traits.implicit else _WEIGHT
        if self._size <= self._limit or is_derived:
            return
        source = _busiest_line(equations)
        if self._size > self._most * _WEIGHT:
            raise TracingError(
                f"{source}: the function passed the limit of {self._most:,} traced "
                f"operations. {_FIX}"
            )
        self._limit = self._most * _WEIGHT
        warn(f"the function has traced over {self._many:,} operations. {_FIX}", source)


def _busiest_line(equations: Sequence[Equation]) -> Source:
    return Counter(equation.source for equation in equations).most_common(1)[0][0]
