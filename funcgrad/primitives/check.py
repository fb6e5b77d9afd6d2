"""The IR's one effect: raising an exception when a condition fails at run time."""

from __future__ import annotations

from typing import Any

from ..ir import Failure, Operand, Primitive, bind, current_source
from ..ir.traits import Traits, per_element

_TRAITS = Traits(cost=per_element(1), linear=None, speculatable=False, effect=True)

check_p = Primitive("check", _TRAITS, multiple_results=True)
check_p.infer = lambda holds, *, failure: []
check_p.batch = lambda size, operands, _, *, failure: (
    bind(check_p, *operands, failure=failure),
    [],
)


def check(holds: Operand, kind: type[Exception], message: str) -> None:
    """Raise `kind`, naming the user's line, unless every element of `holds` is true."""
    bind(check_p, holds, failure=Failure(kind, f"{current_source()}: {message}"))


@check_p.rule
def _check_evaluate(holds: Any, *, failure: Failure) -> list[Any]:
    if not holds.all():
        raise failure.exception()
    return []
