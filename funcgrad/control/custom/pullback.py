"""The tangents of a `custom_vjp` rule, which exist only to be transposed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...batching.batch import batch_fully
from ...ir import (
    ArrayType,
    Operand,
    Primitive,
    Program,
    TracingError,
    bind,
    current_source,
    evaluate,
    type_of,
)
from ...ir.flags import Flags, present
from ...ir.traits import Traits, cost_of_programs, linear_in_all
from ...primitives import Accumulator, with_batch_axis, zeros
from ...primitives.shape import or_zeros

Tangents = list[Operand | None]


class ForwardModeError(TracingError):
    """Forward mode met a function that has a rule for reverse mode alone."""


_TRAITS = Traits(
    cost=cost_of_programs, linear=linear_in_all, speculatable=False, takes_complex=True
)

pullback_p = Primitive("pullback", _TRAITS, multiple_results=True)
"""The linear map `(residuals, tangents) -> tangents` of which only the transpose is known.

That is `backward`: `(residuals, a cotangent for each output) -> a cotangent for each tangent`.
"""


def pullback(
    name: str, backward: Program, residuals: Sequence[Operand], tangents: Sequence[Operand]
) -> list[Operand]:
    return bind(pullback_p, *residuals, *tangents, backward=backward, name=name)


def _forward_mode_error(source: object, name: str) -> ForwardModeError:
    return ForwardModeError(
        f"{source}: {name} has a custom_vjp rule, which forward mode (jvp, jacfwd, linearize) "
        "cannot use. Use grad, vjp or jacrev, or a custom_jvp rule, which serves both modes."
    )


def require_forward_mode(program: Program) -> None:
    """Refuse a program that computes the tangent of a `custom_vjp`."""
    if equation := program.primitives.get(pullback_p):
        raise _forward_mode_error(equation.source, equation.params["name"])


@pullback_p.rule
def _pullback_infer(*types: ArrayType, backward: Program, name: str) -> list[ArrayType]:
    return backward.input_types[len(types) - len(backward.outputs) :]


@pullback_p.rule
def _pullback_evaluate(*arrays: Any, backward: Program, name: str) -> list[Any]:
    raise _forward_mode_error(current_source(), name)


@pullback_p.rule
def _pullback_jvp(
    primals: list[Operand], tangents: Tangents, *, backward: Program, name: str
) -> tuple[list[Operand], list[Operand]]:
    count = len(primals) - len(backward.outputs)
    if present(tangents[:count]):
        raise _forward_mode_error(current_source(), name)
    slopes = list(map(or_zeros, tangents[count:], backward.output_types))
    # Only the custom primitives' jvp rule asks, at tangents that are zero.
    results = pullback(name, backward, primals[:count], slopes)
    return [zeros(type_of(result)) for result in results], results


@pullback_p.rule
def _pullback_transpose(cotangents: Tangents, *operands: Any, backward: Program, name: str) -> None:
    count = len(operands) - len(backward.outputs)
    given = map(or_zeros, cotangents, backward.input_types[count:])
    pulled = evaluate(backward, [*operands[:count], *given])
    for operand, cotangent in zip(operands[count:], pulled, strict=True):
        if isinstance(operand, Accumulator):
            operand.add(cotangent)


@pullback_p.rule
def _pullback_batch(
    size: int, operands: list[Operand], batched: list[bool], *, backward: Program, name: str
) -> tuple[list[Operand], Flags]:
    count = len(operands) - len(backward.outputs)
    outputs = (True,) * (len(backward.inputs) - count)
    derived = batch_fully(backward, size, (*batched[:count], *outputs))
    tangents = with_batch_axis(size, operands[count:], batched[count:])
    return pullback(name, derived, operands[:count], tangents), outputs
