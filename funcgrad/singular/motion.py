"""Which elements can move with the differentiated inputs. A tie of those that cannot is no kink.

Padding, dead units and empty stores tie in every call. Their masks cost a pass over the values,
where running the function nearby would repeat its matrix products.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import ArrayType, Equation, Operand, Var, bind, has_derivative, rebind
from ..primitives import Term
from ..primitives.contraction import contract_p
from ..primitives.indexing import gather_p
from ..primitives.linear import select_p, subtract_p
from ..primitives.reductions import reduce_p, unreduced
from ..primitives.ties import standard_p
from .families import holds_point
from .findings import Flag, any_of, both, either


def as_mask(flag: Flag, shape: tuple[int, ...] = ()) -> Operand:
    is_known = flag is None or flag is True
    return p.full(ArrayType(shape, np.dtype(bool)), bool(flag)) if is_known else flag


class Motion:
    """Follows a program's equations in order, given the `values` of its variables."""

    def __init__(self, values: Mapping[Var, Operand], *, through_products: bool = False) -> None:
        self.masks: dict[Var, Flag] = {}
        self._values, self._through_products = values, through_products
        self._selections: dict[Var, Equation] = {}

    def of(self, x: Operand) -> Flag:
        return self.masks.get(x) if isinstance(x, Var) else None

    def follow(self, equation: Equation, ties: Flag) -> Flag:
        """Mask the equation's results. Of its `ties`, if it has any, give those that can end."""
        given = list(map(self.of, equation.operands))
        if holds_point(equation):
            self.masks.update(dict.fromkeys(equation.outputs, True))
            return ties
        if all(x is None for x in given):
            return None
        traits, result = equation.primitive.traits, equation.outputs[:1]
        moves = self._moves(equation, given)
        if traits.elementwise:
            ties = both(ties, any_of(given))
            if has_derivative(equation.operands[-1].dtype) and not has_derivative(result[0].dtype):
                moves = ties  # a comparison
        elif equation.primitive is reduce_p:
            ties = both(ties, moves)
        if traits.selects:
            self._selections[result[0]] = equation
        self.masks.update(dict.fromkeys(equation.outputs, moves))
        return ties

    def _value(self, x: Operand) -> Any:
        return Term(bind(standard_p, self._values[x]) if isinstance(x, Var) else x)

    def _moves(self, equation: Equation, given: list[Flag]) -> Flag:
        primitive, operands = equation.primitive, equation.operands
        traits = primitive.traits
        if traits.selects:
            return any_of(map(both, given, self._choices(equation)))
        if primitive is subtract_p and (copies := self._copies(*operands)) is not None:
            differs = ~Term(as_mask(copies, operands[0].shape))  # `x - min(x, y)` empties a store
            return both(any_of(given), differs.operand)
        if primitive.name == "multiply":
            first, second = map(self._acts, operands)
            return either(both(given[0], second), both(given[1], first))
        if traits.elementwise:
            return any_of(given)
        if primitive is contract_p and self._through_products:
            return both(self._lines(equation, 0), self._lines(equation, 1))
        if all(x is True for x in given):
            return True
        if primitive is reduce_p:
            return self._reduced(equation, given[0])
        if traits.rearranges:
            return rebind(equation, [as_mask(self.of(x), x.shape) for x in operands])[0]
        if primitive is gather_p and given[0] is not True and all(x is None for x in given[1:]):
            indices = (self._values[x] if isinstance(x, Var) else x for x in operands[1:])
            return rebind(equation, [given[0], *indices])[0]
        return True

    def _choices(self, equation: Equation) -> list[Flag]:
        """Where each operand of a selection bears on its result."""
        if equation.primitive is select_p:
            condition = self._value(equation.operands[0])
            return [True, condition.operand, (~condition).operand]
        result = self._value(equation.outputs[0])
        return [(self._value(x) == result).operand for x in equation.operands]

    def _copies(self, x: Operand, y: Operand) -> Flag:
        """Where `y` is `x` all around the point, because selections took it."""
        if x is y:
            return True
        selection = self._selections.get(y) if isinstance(y, Var) else None
        if selection is None or not any(x is each for each in selection.operands):
            return None
        is_select = selection.primitive is select_p
        *_, first, second = self._choices(selection)
        alone = first, second
        if not is_select:
            alone = (~Term(second)).operand, (~Term(first)).operand
        copies = (self._copies(x, each) for each in selection.operands[is_select:])
        return any_of(map(both, copies, alone))

    def _acts(self, x: Operand) -> Flag:
        """Where a factor is not zero all around the point."""
        return True if self.of(x) is True else either(self.of(x), (self._value(x) != 0).operand)

    def _lines(self, product: Equation, side: int) -> Flag:
        """Where the row or the column of a factor is not all zero."""
        acts, spec = self._acts(product.operands[side]), product.params["spec"]
        if acts is True:
            return True
        labels, kept, shape = spec[side], spec[2], product.outputs[0].shape
        lines = p.reduce(acts, "maximum", tuple(k for k, x in enumerate(labels) if x not in kept))
        left = [x for x in labels if x in kept]
        lines = p.transpose(lines, [left.index(x) for x in kept if x in left])
        sizes = tuple(n if x in left else 1 for x, n in zip(kept, shape, strict=True))
        return p.broadcast(p.reshape(lines, sizes), shape)

    def _reduced(self, reduction: Equation, mask: Operand) -> Operand:
        axes, (x,) = reduction.params["axes"], reduction.operands
        if reduction.params["op"] in ("maximum", "minimum") and has_derivative(x.dtype):
            best = unreduced(self._value(reduction.outputs[0]).operand, x.shape, axes)
            mask = both(mask, (self._value(x) == Term(best)).operand)
        return p.reduce(mask, "maximum", axes)
