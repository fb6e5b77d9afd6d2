"""How a special function becomes a primitive, and what stands for a derivative that is missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir import Failure, Operand, Primitive, TracingError, bind, current_source
from ...ir.traits import ELEMENTARY_FUNCTION, Traits, per_element
from ..elementwise import Partial, Term, bind_terms, with_partials
from ..linear import elementwise_primitive

SPECIAL: dict[Callable[..., Any], Primitive] = {}
"""The primitive for each function. Its operands all have one shape and one dtype."""

Formula = Callable[..., Any]
"""A function of terms and numbers."""


def _traits(operations: int) -> Traits:
    # Not speculatable: a series or a recurrence may take very long on a value that is not meant.
    cost = per_element(operations)
    return Traits(cost=cost, linear=None, speculatable=False, elementwise=True, special=True)


def row(
    function: Callable[..., Any], *partials: Partial | None, operations: int = ELEMENTARY_FUNCTION
) -> Formula:
    """Define a primitive as the elementwise table does, and give the function that binds it."""
    name = function.__name__.removeprefix("_")
    primitive = elementwise_primitive(name, function, _traits(operations))
    SPECIAL[function] = with_partials(primitive, partials)
    return lambda *inputs: bind_terms(primitive, *inputs)


def iterative_row(function: Callable[..., Any], *partials: Partial | None) -> Formula:
    """A `row` for a function that sums a series, whose value is cheaper to save than to repeat."""
    return row(function, *partials, operations=200)


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """The constant coefficient comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


# It raises when it is run or compiled, so a derivative that nothing reads is pruned in silence.
missing_derivative_p = elementwise_primitive("missing_derivative", lambda x: x, _traits(1))
missing_derivative_p.infer = lambda x, *, failure: x
missing_derivative_p.jvp = lambda primals, _, *, failure: (
    (bind(missing_derivative_p, *primals, failure=failure),) * 2
)


@missing_derivative_p.rule
def _missing_derivative_evaluate(x: Operand, *, failure: Failure) -> Operand:
    raise failure.exception()


def missing(function: str, argument: str) -> Partial:
    """The partial derivative that is not implemented."""

    def partial(*terms: Term) -> Term:
        message = (
            f"{current_source()}: the derivative of scipy.special.{function} with respect to "
            f"{argument} is not implemented. Pass that argument through funcgrad.stop_gradient, "
            "or supply the derivative with funcgrad.custom_jvp."
        )
        failure = Failure(TracingError, message)
        return Term(bind(missing_derivative_p, terms[-1].operand, failure=failure))

    return partial
