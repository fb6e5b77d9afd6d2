"""A value in every step of a loop at once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...batching.batch import batch_equation
from ...ir import ArrayType, Equation, Operand, Primitive, Var, current_source, type_of
from ...ir.cse import operand_key
from ...primitives.linear import select_p
from ..affine import Affine, Symbol, of_constant, transfer
from ..loops import INDEX


class DependentError(Exception):
    """The loop has to stay one: a step may need an earlier one, or arrays would cost more."""


class Wrapped(NamedTuple):
    """`form % period`, as an index is at a periodic boundary. It is at most one period off."""

    form: Affine
    period: int


@dataclass(eq=False, frozen=True)
class Value:
    operand: Operand
    batched: bool = False  # whether it has a leading axis of steps
    form: Affine | None = None
    wrapped: Wrapped | None = None

    @staticmethod
    def constant(array: Any) -> Value:
        return Value(array, False, of_constant(array))

    @property
    def type(self) -> ArrayType:
        """In one step."""
        return ArrayType(self.operand.shape[self.batched :], self.operand.dtype)

    @property
    def key(self) -> Hashable:
        """Equal for values that are."""
        return operand_key(self.operand), self.batched


class Lanes:
    """Applies primitives to all steps. It shares repeats, and folds what ranges decide."""

    def __init__(self, size: int) -> None:
        self.size, self.step = size, Symbol(size)
        self._seen: dict[Hashable, list[Value]] = {}
        self._below_zero: dict[Value, Value] = {}  # what each test of `x < 0` is of

    def counter(self) -> Value:
        return Value(p.iota((self.size,)), True, Affine.of(0, self.step))

    def spread(self, x: Value) -> Operand:
        """With an axis of steps, even if it is the same in all."""
        return p.with_batch_axis(self.size, [x.operand], [x.batched])[0]

    def apply(self, equation: Equation, operands: Sequence[Value]) -> list[Value]:
        key = equation.primitive, *(x.key for x in operands), tuple(equation.params.items())
        if key not in self._seen:
            self._seen[key] = self._apply(equation, operands)
        return self._seen[key]

    def _apply(self, equation: Equation, operands: Sequence[Value]) -> list[Value]:
        forms = [x.form for x in operands]
        if equation.outputs and equation.outputs[0].dtype == bool:  # a range may settle a test
            forms = [
                Affine.of(0, Symbol(x.wrapped.period)) if x.wrapped else x.form for x in operands
            ]
        form = transfer(equation, forms)
        if isinstance(form, int):
            return [operands[form]]
        if form is not None and not form.terms and abs(form.offset) < 2**63:
            return [Value(p.full(equation.outputs[0].type, form.offset), False, form)]
        if form is not None and self.step in form.terms and form.span[1] == np.inf:
            raise DependentError  # an enclosing loop may know its range, or else the run does
        results = batch_equation(equation, [(x.operand, x.batched) for x in operands], self.size)
        wrapped = self._wrapped(equation, operands)
        values = [Value(x, batched, form or unknown(x, batched), wrapped) for x, batched in results]
        if equation.primitive is p.ELEMENTWISE[np.less] and operands[1].form == Affine.of(0):
            self._below_zero[values[0]] = operands[0]
        return values

    def _wrapped(self, equation: Equation, operands: Sequence[Value]) -> Wrapped | None:
        """For `x % n`, and for the `x + n if x < 0 else x` of a negative index."""
        if equation.primitive is p.ELEMENTWISE[np.remainder]:
            (x, period), turns = (each.form for each in operands), 2
        elif equation.primitive is select_p and self._below_zero.get(operands[0]) is operands[2]:
            x, above, turns = operands[2].form, operands[1].form, 1
            period = x and above and above.plus(x, -1)
        else:
            return None
        if x is None or period is None or period.terms or equation.outputs[0].dtype != np.int64:
            return None
        (low, high), n = x.span, period.offset
        return Wrapped(x, n) if n > 0 and -n <= low and high < turns * n else None

    def bind(self, primitive: Primitive | str, *operands: Value, **params: Any) -> Value:
        primitive = Primitive.registry[primitive] if isinstance(primitive, str) else primitive
        inputs = tuple(Var(x.type) for x in operands)
        output = Var(primitive.infer(*map(type_of, inputs), **params))
        return self.apply(
            Equation(primitive, inputs, (output,), params, current_source()), operands
        )[0]

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        """A scalar, to a shape."""
        if not shape:
            return x
        return self.bind(
            "broadcast", self.bind("reshape", x, shape=(1,) * len(shape)), shape=(*shape,)
        )

    def stack(self, values: Sequence[Value]) -> Value:
        rows = (self.bind("reshape", x, shape=(1, *x.type.shape)) for x in values)
        return self.bind("concatenate", *rows, axis=0)

    def where(self, condition: Value | None, x: Value, otherwise: Any) -> Value:
        """Select by a scalar. Without one, it is `x`."""
        if condition is None:
            return x
        if not isinstance(otherwise, Value):
            otherwise = Value.constant(p.full(x.type, otherwise))
        return self.bind("select", self.broadcast(condition, x.type.shape), x, otherwise)

    def both(self, first: Value | None, second: Value | None) -> Value | None:
        if first is None or second is None:
            return first or second
        return self.bind("bitwise_and", first, second)


def integer(number: int) -> Value:
    return Value.constant(np.array(number, np.int64))


def unknown(x: Operand, batched: bool = False) -> Affine | None:
    """The form of a value of which nothing is known but whether all steps share it."""
    if batched:
        return None
    return of_constant(x) or (Affine.of(0, Symbol()) if type_of(x) == INDEX else None)
