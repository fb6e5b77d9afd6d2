"""Tracing for the usual case, behind a check that the run is in it.

Some of Python's behaviour is costly to trace and seldom met, as `0 / 0` of ints in a variable that
otherwise holds NumPy's floats. When such a check fails, `jit` runs a *wary* trace, which makes no
assumptions.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import TracingError
from .state import state
from .values import value_if_visible


class AssumptionError(TracingError):
    """The run met a case that its program was not traced for."""


def assume(holds: Any, problem: str) -> bool:
    """Whether tracing may go on as if this traced or plain bool were true."""
    if not hasattr(holds, "operand"):
        return bool(holds)
    if (value := value_if_visible(holds.operand)) is not None:
        return bool(value)
    if not state.is_wary:
        refuse_unless(holds, problem)
    return not state.is_wary


def refuse_unless(holds: Any, problem: str) -> None:
    p.check(
        holds.operand if hasattr(holds, "operand") else np.array(holds), AssumptionError, problem
    )
