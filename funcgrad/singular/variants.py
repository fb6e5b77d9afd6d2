"""The versions of a program that are compiled, each only when a call finds the last one wanting.

1. Products are plain. It gives up at a doubtful tie, or if a slope is not finite.
2. Zero absorbs infinity and NaN. It gives up at a doubtful tie or a pole.
3. It takes limits, by calling Python.

Telling the ties of padding from doubtful ones reads arrays that could otherwise be fused away. So
where a program does that, one more version comes first, which gives up at both. So it does where
code is marked as rarely needed, and the first version lacks that code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..control import cond_p, scan_p, while_p
from ..control.loops import LoopParams, highest
from ..ir import (
    Equation,
    Failure,
    Operand,
    Program,
    Var,
    bind,
    evaluate,
    has_derivative,
    memoized,
    record,
    type_of,
)
from ..ir.flags import Flags
from ..ir.traits import cost_of
from ..options import current_options
from ..primitives import Term, full
from ..primitives.check import check_p
from ..primitives.linear import scale_p
from ..primitives.ties import rarity_p, refinement_p, settle_p
from .approach import replacing
from .findings import any_of, anywhere, when
from .probes import Run
from .screening import screened
from .work import total

GIVES_UP = Failure(ArithmeticError, "this call needs a more careful version of the program")

# Plain products must save more than it costs to check the results, and to be ready to give up.
_PRODUCTS_PER_CHECK, _FEWEST_PRODUCTS = 4, 256


class Variant(NamedTuple):
    program: Program
    has_plain_products: bool = False
    fallback: Callable[[], Variant] | None = None  # for the calls that fail with `GIVES_UP`


def first_variant(program: Program, run: Run) -> Variant:
    """`run` compiles and runs the further programs that a singular call may need."""
    shortcuts = {refinement_p: _true, rarity_p: _only_zero}
    if (coarse := replacing(program, shortcuts)) is program:
        return _plain(program, run)
    return _plain(coarse, run)._replace(fallback=partial(_plain, program, run))


def _true(_: Equation, operands: list[Operand]) -> list[Operand]:
    return [full(type_of(operands[0]), True)]


def _only_zero(_: Equation, operands: list[Operand]) -> list[Operand]:
    _require((Term(operands[0]) == 0).operand)
    return [full(type_of(operands[0]), 0)]


def _plain(program: Program, run: Run) -> Variant:
    if (spoilable := _to_check(program)) is None:
        return _absorbing(program, run)
    settled = replacing(program, {settle_p: partial(_unless_singular, plain=True)})

    def checked(*inputs: Operand) -> list[Operand]:
        outputs = evaluate(settled, inputs)
        _require_finite([*compress(outputs, spoilable)])
        return outputs

    return Variant(record(checked, program.input_types), True, partial(_absorbing, program, run))


def _to_check(program: Program) -> Flags | None:
    """The outputs that plain products could spoil, or `None` if those are unsafe or do not pay."""
    least = max(_FEWEST_PRODUCTS, _PRODUCTS_PER_CHECK * sum(y.size for y in program.outputs))
    if total(program, _tested_products) < least:
        return None
    try:
        return _spoilable(program, (False,) * len(program.inputs))
    except _SwallowedError:
        return None


def _absorbing(program: Program, run: Run) -> Variant:
    if settle_p not in program.primitives:
        return Variant(program)
    settled = replacing(program, {settle_p: partial(_unless_singular, plain=False)})
    return Variant(
        settled, False, lambda: Variant(replacing(program, {settle_p: partial(_if_singular, run)}))
    )


def _require(holds: Operand) -> None:
    bind(check_p, holds, failure=GIVES_UP)


def _require_finite(arrays: Sequence[Operand]) -> None:
    for x in arrays:
        _require(np.isfinite(Term(x)).operand)


def _unless_singular(equation: Equation, operands: list[Operand], *, plain: bool) -> list[Operand]:
    clash, doubt, pole, slopes = *operands[:3], operands[-equation.params["count"] :]
    _require((~(Term(clash) | Term(doubt))).operand)
    if plain:  # a pole shows in the slopes
        _require_finite(slopes)
    else:
        _require((~Term(pole)).operand)
    return slopes


def _if_singular(run: Run, equation: Equation, operands: list[Operand]) -> list[Operand]:
    derivative, count = equation.params["derivative"], equation.params["count"]
    arguments = operands[3:-count]
    findings, slopes = screened(derivative, operands[:3], arguments, operands[-count:])

    def settled() -> list[Operand]:
        return bind(settle_p, *findings, *arguments, *slopes, **equation.params, run=run)

    return when(any_of(map(anywhere, findings)), settled, slopes)


class _SwallowedError(Exception):
    """The NaN of a plain product could decide something, and so never reach a check."""


def _absorbs(equation: Equation) -> bool:
    is_product = equation.primitive is scale_p or equation.params.get("absorbing", False)
    return is_product and has_derivative(equation.outputs[0].dtype)


def _tested_products(equation: Equation) -> float:
    """Roughly how many of its products would have to test their factors for zero."""
    if not _absorbs(equation):
        return 0
    sizes = [x.size for x in (*equation.operands, *equation.outputs)]
    if equation.primitive is scale_p:
        return sizes[0] * all(isinstance(x, Var) for x in equation.operands)
    is_thin = cost_of(equation) < current_options().shortest_matmul_side * max(sizes)
    return cost_of(equation) if is_thin else 0  # a thicker product tests only its result


@memoized
def _spoilable(program: Program, inputs: Flags) -> Flags:
    """Which outputs plain products could turn into NaN, given which inputs they could."""
    spoilt = {x for x, flag in zip(program.inputs, inputs, strict=True) if flag}
    for equation in program.equations:
        given = tuple(isinstance(x, Var) and x in spoilt for x in equation.operands)
        results = _spoilable_results(equation, given)
        spoilt.update(y for y, flag in zip(equation.outputs, results, strict=True) if flag)
    return tuple(isinstance(y, Var) and y in spoilt for y in program.outputs)


def _spoilable_results(equation: Equation, given: Flags) -> Flags:
    primitive, count = equation.primitive, len(equation.outputs)
    if primitive is settle_p:  # which checks them
        return (False,) * count
    if primitive is scan_p or primitive is while_p:
        loop = LoopParams.of(equation.params)
        inputs = loop.settle(loop.operands(given)[1], partial(_spoilable, loop.body))
        if loop.condition:
            _spoilable(loop.condition, inputs)
        return inputs[loop.carry] + _spoilable(loop.body, inputs)[loop.num_carry :]
    if primitive is cond_p or primitive.traits.call:
        inputs = given[primitive is cond_p :]
        return highest(*(_spoilable(each, inputs) for each in equation.subprograms()))
    if any(given) and (
        primitive.traits.opaque or not all(has_derivative(y.dtype) for y in equation.outputs)
    ):
        raise _SwallowedError
    return (any(given) or _absorbs(equation),) * count
