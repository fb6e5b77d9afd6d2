"""Programs whose derivative the user gives.

Both primitives hold a `program` and a `rule`. The rule is a function that gives the program
`(operands, a tangent for each) -> (outputs, a tangent for each)`, on demand, since a rule may call
the function that it belongs to. That of a `custom_vjp` makes its tangents with `pullback`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Primitive,
    Program,
    TracingError,
    Var,
    bind,
    current_source,
    evaluate,
    memoized,
    prune,
    record,
    type_of,
)
from ..primitives import ELEMENTWISE, Accumulator, with_batch_axis, zeros
from ..primitives.shape import or_zeros
from .batch import batch_program
from .flags import Flags, presence, present, spread
from .jvp import jvp_program

Tangents = list[Operand | None]


class ForwardModeError(TracingError):
    """Forward mode met a function that has a rule for reverse mode alone."""


class Rule:
    """The derivative of the function `name`, whose first `captured` operands it closed over."""

    def __init__(self, name: str, captured: int, make: Callable[[], Program]) -> None:
        self.__name__, self.captured, self.program = name, captured, functools.cache(make)


def _custom_primitive(name: str) -> Primitive:
    primitive = Primitive(name, multiple_results=True)

    def batch(
        size: int, operands: list[Operand], batched: list[bool], *, program: Program, rule: Rule
    ) -> tuple[list[Operand], Flags]:
        flags = tuple(batched)
        wrapped = Rule(
            rule.__name__, rule.captured, lambda: _batch_fully(rule.program(), size, flags * 2)
        )
        body = _batch_fully(program, size, flags)
        return bind(primitive, *operands, program=body, rule=wrapped), (True,) * len(body.outputs)

    primitive.infer = lambda *types, program, rule: program.output_types
    primitive.evaluate = lambda *arrays, program, rule: evaluate(program, arrays)
    primitive.jvp, primitive.batch = _apply_rule, batch
    return primitive


def _apply_rule(
    primals: list[Operand], tangents: Tangents, *, program: Program, rule: Rule
) -> tuple[list[Operand], Tangents]:
    read = prune(program).last_uses
    if any(x in read for x in compress(program.inputs[: rule.captured], presence(tangents))):
        raise TracingError(
            f"{current_source()}: {rule.__name__} closes over a value that is being "
            "differentiated, for which its rule gives no derivative. Pass that value as an "
            "argument, or wrap it in stop_gradient."
        )
    derivative, count = rule.program(), len(program.outputs)
    is_float = [type.dtype.kind == "f" for type in program.output_types]
    types = program.input_types
    if _is_linear(derivative):
        # A linear map is its own derivative, and that is written in derivative arithmetic: it
        # can be transposed, leaves absent tangents out, and takes zero times anything as zero.
        live = (False,) * len(primals) + presence(tangents)
        jvp = jvp_program(derivative, live, (False,) * count + tuple(is_float))
        linear = prune(jvp.program, jvp.program.outputs[:count] + jvp.program.outputs[2 * count :])
        results = evaluate(linear, [*primals, *map(zeros, types), *present(tangents)])
        return results[:count], spread(results[count:], jvp.live[count:])
    results = evaluate(derivative, [*primals, *map(or_zeros, tangents, types)])
    return results[:count], spread(compress(results[count:], is_float), tuple(is_float))


custom_jvp_p = _custom_primitive("custom_jvp")
custom_vjp_p = _custom_primitive("custom_vjp")


@memoized
def _is_linear(derivative: Program) -> bool:
    """Whether a rule does only linear things to its tangents."""
    tangents = set(derivative.inputs[len(derivative.inputs) // 2 :])
    for equation in prune(derivative).equations:
        reads = [isinstance(x, Var) and x in tangents for x in equation.operands]
        if any(reads):
            if not _is_linear_in(equation, reads):
                return False
            tangents.update(equation.outputs)
    return True


def _is_linear_in(equation: Equation, reads: list[bool]) -> bool:
    primitive = equation.primitive
    if primitive is ELEMENTWISE[np.multiply] or primitive.name == "contract":
        return not all(reads)
    if primitive is ELEMENTWISE[np.divide]:
        return not reads[1]
    return hasattr(primitive, "transpose") or any(equation.subprograms())


@memoized
def _batch_fully(program: Program, size: int, batched: Flags) -> Program:
    """Batch every output, so that a function and its rule agree on their types."""
    derived, flags = batch_program(program, size, batched)
    return record(
        lambda *inputs: with_batch_axis(size, evaluate(derived, inputs), flags), derived.input_types
    )


pullback_p = Primitive("pullback", multiple_results=True)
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


@memoized
def require_forward_mode(program: Program) -> None:
    """Refuse a program that computes the tangent of a `custom_vjp`."""
    for equation in program.equations:
        if equation.primitive is pullback_p:
            raise _forward_mode_error(equation.source, equation.params["name"])
        for inner in equation.subprograms():
            require_forward_mode(inner)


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
    # Only `_apply_rule` asks, at tangents that are zero.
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
    derived = _batch_fully(backward, size, (*batched[:count], *outputs))
    tangents = with_batch_axis(size, operands[count:], batched[count:])
    return pullback(name, derived, operands[:count], tangents), outputs
