"""Writes a derivative's `sum(c * exp(y))` as `c * sum(exp(y))`, where that sum is computed anyway.

This spares a pass over the data in the gradient of a softmax. Positive terms cannot cancel, so a
factor that is not finite has the same effect. The sum overflows only where the function's own does.
"""

from __future__ import annotations

from collections.abc import Hashable

from ...ir import Equation, Operand, Program, Var
from ...ir.dims import Axes
from ...primitives.linear import negative_p, scale_p
from ...primitives.reductions import reduce_p
from ...primitives.shape import broadcast_p, reshape_p


def with_known_sums(program: Program) -> Program:
    """Equal arrays must be one variable already."""
    rewriter = _Rewriter()
    for equation in program.equations:
        rewriter.add(equation)
    return Program(program.inputs, tuple(rewriter.equations), program.outputs)


class _Rewriter:
    def __init__(self) -> None:
        self.equations: list[Equation] = []
        self._producers: dict[int, Equation] = {}
        self._sums: dict[Hashable, Var] = {}  # of exponentials

    def add(self, equation: Equation) -> None:
        steps = None
        if equation.primitive is reduce_p and equation.params["op"] == "add":
            (x,), (total,), axes = equation.operands, equation.outputs, equation.params["axes"]
            steps = self._factored(x, axes, total)
            if (made := self._producers.get(id(x))) and made.primitive.name == "exp":
                self._sums[id(x), axes] = total
        self.equations += steps or [equation]
        self._producers.update((id(y), equation) for y in equation.outputs)

    def _factored(self, x: Operand, axes: Axes, total: Var) -> list[Equation] | None:
        """Equations that give the sum of `x` as `total`, without reading it."""
        made, inner = self._producers.get(id(x)), Var(total.type)
        if made and made.primitive is negative_p:
            steps = self._factored(made.operands[0], axes, inner)
            return steps and [*steps, made._replace(operands=(inner,), outputs=(total,))]
        if not made or made.primitive is not scale_p:
            return None
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        for factor, y in (made.operands, made.operands[::-1]):
            known, spread = self._sums.get((id(y), axes)), self._producers.get(id(factor))
            if not known or not spread or spread.primitive is not broadcast_p:
                continue
            if spread.operands[0].shape == kept:
                params = {"shape": total.shape}
                flat = spread._replace(primitive=reshape_p, outputs=(inner,), params=params)
                return [flat, made._replace(operands=(inner, known), outputs=(total,))]
        return None
