"""The derivative of a single equation, by the rules that `grad` uses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..autodiff import linearize_program, transpose_program
from ..autodiff.jvp import jvp_program
from ..ir import Equation, Program, Var, type_of
from ..ir.flags import Flags, presence, present, spread
from ..primitives.linear import scale_p, select_p

Array = np.ndarray[Any, Any]


class Rule:
    """An equation, differentiated in its `live` operands."""

    def __init__(self, equation: Equation, live: Flags) -> None:
        # A variable for each operand, so that `x * x` has two derivatives and not their sum.
        inputs = tuple(Var(type_of(x)) for x in equation.operands)
        program = Program(inputs, (equation._replace(operands=inputs),), equation.outputs)
        self.live_operands, self.live_results = live, jvp_program(program, live).live
        self._split = linearize_program(program, live)
        self._linear = (False,) * len(self._split.residual_positions) + (True,) * sum(live)

    def forward(self, operands: Sequence[Array]) -> tuple[list[Array], list[Any]]:
        """The results, and the residuals that `pull` and `push` need."""
        outputs, _ = _execute(self._split.known, operands)
        return outputs[: len(self.live_results)], self._split.residuals(operands, outputs)

    def pull(
        self, residuals: list[Array], cotangents: Sequence[Array | None]
    ) -> tuple[list[Array | None], bool]:
        """Each operand's share of the cotangents, and whether a zero hid an infinity or a NaN."""
        given = list(compress(cotangents, self.live_results))
        program, reached = transpose_program(self._split.linear, self._linear, presence(given))
        shares, hid = _execute(program, [*residuals, *present(given)])
        remaining = iter(spread(shares, reached))
        return [next(remaining) if flag else None for flag in self.live_operands], hid

    def push(self, residuals: list[Array], tangents: Sequence[Array]) -> list[Array | None]:
        """The results' tangents, given those of the live operands."""
        return spread(_execute(self._split.linear, [*residuals, *tangents])[0], self.live_results)


class Rules:
    """Makes each rule once, however often a loop repeats its equation."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Rule] = {}

    def of(self, equation: Equation, live: Flags) -> Rule:
        types = [(x.shape, x.dtype) for x in equation.operands]
        key = (equation.primitive, live, *types, *equation.params.items())
        if (rule := self._made.get(key)) is None:
            rule = self._made[key] = Rule(equation, live)
        return rule


def results_of(equation: Equation, operands: Sequence[Array], **changes: Any) -> list[Array]:
    result = equation.primitive.evaluate(*operands, **equation.params | changes)  # type: ignore[operator]
    return [*map(np.asarray, result if equation.primitive.multiple_results else [result])]


def _execute(program: Program, arguments: Sequence[Array]) -> tuple[list[Array], bool]:
    """Evaluate a program, watching for the places where zero times anything is zero."""
    values: dict[Var, Array] = dict(zip(program.inputs, arguments, strict=True))
    hid = False
    for equation in program.equations:
        operands = [values[x] if isinstance(x, Var) else x for x in equation.operands]
        results = results_of(equation, operands)
        values.update(zip(equation.outputs, results, strict=True))
        hid = hid or _hides(equation, operands, results)
    return [values[x] if isinstance(x, Var) else x for x in program.outputs], hid


def _hides(equation: Equation, operands: list[Array], results: list[Array]) -> bool:
    """Whether ordinary arithmetic would have given a NaN that this equation did not."""
    if equation.primitive is scale_p:
        ordinary = operands[0] * operands[1]
    elif equation.primitive is select_p:
        ordinary = 0 * np.where(operands[0], operands[2], operands[1])
    elif equation.params.get("absorbing") and not all(np.isfinite(x).all() for x in operands):
        ordinary = results_of(equation, operands, absorbing=False)[0]
    else:
        return False
    spoiled = ordinary != ordinary
    return bool(np.count_nonzero(spoiled) and (spoiled & ~np.isnan(results[0])).any())
