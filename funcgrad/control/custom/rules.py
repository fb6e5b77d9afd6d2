"""Programs whose derivative the user gives.

Both primitives hold a `program` and a `rule`. The rule is a function that gives the program
`(operands, a tangent for each) -> (outputs, a tangent for each)`, on demand, since a rule may call
the function that it belongs to. That of a `custom_vjp` makes its tangents with `pullback`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import compress

from ...autodiff.jvp import jvp_program
from ...batching.batch import batch_fully
from ...ir import (
    Operand,
    Primitive,
    Program,
    TracingError,
    bind,
    current_source,
    evaluate,
    has_derivative,
    memoized,
    prune,
)
from ...ir.flags import Flags, presence, present, spread
from ...ir.traits import Linearity, Traits, cost_of_programs, linear_in_all
from ...primitives import zeros
from ...primitives.shape import or_zeros
from .forward_only import forward_only_p
from .linearity import Degree, find_linearity


class Rule:
    """The derivative of the function `name`, in all but its first `captured` operands.

    Those it closed over, or took as arguments that are not differentiable.
    """

    def __init__(self, name: str, captured: int, make: Callable[[], Program]) -> None:
        self.__name__, self.captured, self.program = name, captured, functools.cache(make)


def _custom_primitive(name: str, linear: Linearity | None) -> Primitive:
    traits = Traits(
        cost=cost_of_programs, linear=linear, speculatable=False, call=True, custom_rule=True
    )
    primitive = Primitive(name, traits, multiple_results=True)

    def batch(
        size: int, operands: list[Operand], batched: list[bool], *, program: Program, rule: Rule
    ) -> tuple[list[Operand], Flags]:
        flags = tuple(batched)
        wrapped = Rule(
            rule.__name__, rule.captured, lambda: batch_fully(rule.program(), size, flags * 2)
        )
        body = batch_fully(program, size, flags)
        return bind(primitive, *operands, program=body, rule=wrapped), (True,) * len(body.outputs)

    primitive.infer = lambda *types, program, rule: program.output_types
    primitive.evaluate = lambda *arrays, program, rule: evaluate(program, arrays)
    primitive.jvp, primitive.batch = _apply_rule, batch
    return primitive


def _apply_rule(
    primals: list[Operand], tangents: list[Operand | None], *, program: Program, rule: Rule
) -> tuple[list[Operand], list[Operand | None]]:
    read = prune(program).last_uses
    if any(x in read for x in compress(program.inputs[: rule.captured], presence(tangents))):
        raise TracingError(
            f"{current_source()}: {rule.__name__} closes over a value that is being "
            "differentiated, or takes it in nondiff_argnums, so its rule gives no derivative for "
            "it. Pass that value as an ordinary argument, or wrap it in stop_gradient."
        )
    count, types = len(program.outputs), program.input_types
    has_tangent = tuple(has_derivative(type.dtype) for type in program.output_types)
    slopes = tuple(Degree.LINEAR if has_derivative(x.dtype) else Degree.CONSTANT for x in types)
    derivative, degrees = find_linearity(rule.program(), (Degree.CONSTANT,) * len(types) + slopes)
    at_zero = [*primals, *map(zeros, types)]
    if Degree.OTHER in degrees[count:]:
        values, changes = _halves(rule.program())
        given = map(or_zeros, tangents, types)
        results = bind(forward_only_p, *primals, *given, program=changes, name=rule.__name__)
        return evaluate(values, at_zero), spread(compress(results, has_tangent), has_tangent)
    # A linear map is its own derivative, and that is written in derivative arithmetic: it can be
    # transposed, leaves absent tangents out, and takes zero times anything as zero.
    live = (False,) * len(primals) + presence(tangents)
    jvp = jvp_program(derivative, live, (False,) * count + has_tangent)
    linear = prune(jvp.program, jvp.program.outputs[:count] + jvp.program.outputs[2 * count :])
    results = evaluate(linear, at_zero + present(tangents))
    return results[:count], spread(results[count:], jvp.live[count:])


@memoized
def _halves(derivative: Program) -> tuple[Program, Program]:
    """A rule's results, and their tangents."""
    outputs, count = derivative.outputs, len(derivative.outputs) // 2
    return prune(derivative, outputs[:count]), prune(derivative, outputs[count:])


custom_jvp_p = _custom_primitive("custom_jvp", linear=None)
# Applied to a tangent it is taken to be linear, and its own rule is the transpose.
custom_vjp_p = _custom_primitive("custom_vjp", linear=linear_in_all)
