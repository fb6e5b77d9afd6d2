"""A derivative that is not implemented stops compilation, if the program still reads it."""

from __future__ import annotations

from ...ir import Failure
from .arrays import Formula
from .lowering import Lowering, lowers


@lowers("missing_derivative")
def _missing_derivative(lowering: Lowering, x: Formula, *, failure: Failure) -> Formula:
    raise failure.exception()
