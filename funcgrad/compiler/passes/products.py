"""Prepares large matrix products, which run as calls and so fuse with nothing by themselves.

An operand is stored once, however many products read it and through whatever views. A sum of
products becomes one longer product, and one that is added into a window is computed there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np

from ...ir import Equation, Operand, Primitive, Program, Var, is_real_float, memoized, type_of
from ...ir.dims import Axes, Shape
from ...ir.hashing import compact
from ...ir.traits import single_pass
from ...options import Options
from ...primitives.contraction import Spec, contract_p, label_extents, label_groups
from ...primitives.linear import add_p
from ...primitives.slicing import update_p

_MOST_INTERLEAVED = 2**18  # elements

stored_p = Primitive("stored", single_pass(None))
"""Its operand, in memory with its axes in `order`."""

products_p = Primitive("products", contract_p.traits)
"""The sum of the contractions of its operands, in pairs. With a `window`, the first operand is an
array to add that into."""


def sides(spec: Spec, x: Any, y: Any) -> tuple[int, ...]:
    """The number of matrices, and their rows, terms and columns."""
    extents = label_extents(spec, x, y)
    return tuple(math.prod(extents[label] for label in group) for group in label_groups(spec))


def layout(spec: Spec, position: int, shape: Shape) -> Axes:
    """The order in memory for the axes of an operand or the result.

    It is C's, which keeps a reshape free. But the matrices of a large stack are not interleaved, as
    each would then touch every page.
    """
    batch, labels = label_groups(spec)[0], spec[position]
    is_large = math.prod(shape) > _MOST_INTERLEAVED
    return tuple(sorted(range(len(shape)), key=lambda axis: is_large and labels[axis] not in batch))


def _is_large(equation: Equation, options: Options) -> bool:
    if equation.primitive is not contract_p or not is_real_float(equation.outputs[0].dtype):
        return False
    count, *each = sides(equation.params["spec"], *equation.operands)
    is_thick = count > 0 and min(each) >= options.shortest_matmul_side
    return is_thick and math.prod(each) >= options.fewest_matmul_products


@memoized
def prepare_products(program: Program, options: Options) -> Program:
    if not any(_is_large(equation, options) for equation in program.equations):
        return program
    rewriter = _Rewriter(program)
    for equation in program.equations:
        rewriter.add(rewriter.as_products(equation) if _is_large(equation, options) else equation)
    return Program(program.inputs, tuple(rewriter.equations), program.outputs)


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.equations: list[Equation] = []
        self._producers = {y: equation for equation in program.equations for y in equation.outputs}
        self._readers: defaultdict[Var, list[Primitive | None]] = defaultdict(list)
        reads = [(x, each.primitive) for each in program.equations for x in each.operands]
        for x, reader in (*reads, *((x, None) for x in program.outputs)):
            if isinstance(x, Var):
                self._readers[x].append(reader)
        self._stored: dict[Var, Var] = {}
        self._waiting: dict[Var, Equation] = {}  # products that their only reader may absorb

    def as_products(self, equation: Equation) -> Equation:
        spec, pairs = equation.params["spec"], enumerate(equation.operands)
        operands = tuple(self._in_memory(x, equation, layout(spec, k, x.shape)) for k, x in pairs)
        params = {**equation.params, "window": None}
        return equation._replace(primitive=products_p, operands=operands, params=params)

    def _in_memory(self, x: Operand, reader: Equation, order: Axes) -> Operand:
        """A copy of the views that lead to `x`, taken of a stored array."""
        if not isinstance(x, Var):
            return x
        if x not in self._stored:
            made, self._stored[x] = self._producers.get(x), Var(x.type)
            viewed = made.operands if made and made.primitive.traits.view else ()
            if made and viewed and viewed[0].size <= 2 * x.size:
                base = self._in_memory(viewed[0], reader, tuple(range(viewed[0].ndim)))
                made = made._replace(operands=(base,))
            else:
                made = reader._replace(primitive=stored_p, operands=(x,), params={"order": order})
            self.equations.append(made._replace(outputs=(self._stored[x],)))
        return self._stored[x]

    def add(self, equation: Equation) -> None:
        held = [
            self._waiting.pop(x, None) if isinstance(x, Var) else None for x in equation.operands
        ]
        if any(held) and (absorbed := _absorbed(equation, held)):
            equation = absorbed
        else:
            self.equations += filter(None, held)
        is_product = equation.primitive is products_p and equation.params["window"] is None
        if is_product and self._readers[equation.outputs[0]] in ([add_p], [update_p]):
            self._waiting[equation.outputs[0]] = equation
        else:
            self.equations.append(equation)


def _absorbed(reader: Equation, held: list[Equation | None]) -> Equation | None:
    """One equation for an `add` or an `update` and the products that it reads, if there is one."""
    first, second = held
    if reader.primitive is update_p:
        if first or not second or reader.params["mode"] != "add":
            return None
        params = {**second.params, "window": reader.params["window"]}
        operands = reader.operands[0], *second.operands
        return second._replace(operands=operands, outputs=reader.outputs, params=params)
    if first and second:
        types = [[*map(type_of, each.operands[:2])] for each in (first, second)]
        if first.params != second.params or types[0] != types[1]:
            return None
        return first._replace(operands=first.operands + second.operands, outputs=reader.outputs)
    product, other = (first, reader.operands[1]) if first else (second, reader.operands[0])
    if product and isinstance(other, np.ndarray) and not compact(other).any():  # as `sum` starts
        return product._replace(outputs=reader.outputs)
    return None
