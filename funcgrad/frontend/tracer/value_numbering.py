"""Value numbering: which of a trace's variables must be equal, and which have no value yet."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ...ir import Equation, Operand, Trace, Var
from ...ir.hashing import constant_key

_LARGEST_READ = 63  # larger constants with the same bits share their memory


def _lacks_value(start: Var) -> bool:
    """Whether `value_of` would fail, found without computing or specialising."""
    seen, stack = {start}, [start]
    while stack:
        var = stack.pop()
        if var.trace is None or var in var.trace.values:
            continue
        producer = var.trace.producer(var)
        if producer is None and var not in var.trace.origins:
            return True
        sources: Iterable[object] = producer.operands if producer else [var.trace.origins[var]]
        earlier = {x for x in sources if isinstance(x, Var)} - seen
        stack.extend(earlier)
        seen |= earlier
    return False


class ValueNumbering:
    """Follows a trace as it grows, and visits each equation once."""

    def __init__(self, trace: Trace, outer: ValueNumbering | None = None) -> None:
        self._trace, self._outer = trace, outer
        self._is_unknown: dict[Var, bool] = {}
        self._classified = self._numbered = 0
        self._first: dict[Hashable, Equation] = {}
        self._earliest: dict[Var, Var] = {}

    def is_unknown(self, operand: Operand) -> bool:
        """Whether the value depends on an input that stands for any array."""
        for equation in self._trace.equations[self._classified :]:
            is_unknown = any(map(self._classify, equation.operands))
            self._is_unknown.update(dict.fromkeys(equation.outputs, is_unknown))
        self._classified = len(self._trace.equations)
        return self._classify(operand)

    def _classify(self, operand: Operand) -> bool:
        if not isinstance(operand, Var):
            return False
        if operand not in self._is_unknown:
            outside = self._trace.origins.get(operand) if operand.trace is self._trace else operand
            if self._outer is not None and isinstance(outside, Var):
                self._is_unknown[operand] = self._outer.is_unknown(outside)
            else:
                self._is_unknown[operand] = _lacks_value(operand)
        return self._is_unknown[operand]

    def number(self, operand: Operand) -> Hashable:
        """A key that is equal for operands that were computed alike from the same inputs."""
        for equation in self._trace.equations[self._numbered :]:
            operands = tuple(map(self._key, equation.operands))
            recipe = equation.primitive, operands, tuple(equation.params.items())
            first = self._first.setdefault(recipe, equation)
            self._earliest.update(zip(equation.outputs, first.outputs, strict=True))
        self._numbered = len(self._trace.equations)
        return self._key(self._trace.adopt(operand))

    def _key(self, x: Operand) -> Hashable:
        return self._earliest.get(x, x) if isinstance(x, Var) else constant_key(x, _LARGEST_READ)
