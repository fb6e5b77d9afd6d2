"""The switching functions of single operations, and of the few that jump only in combination."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..frontend.tracer import from_operand, to_operand
from ..ir import Equation, Operand, Primitive, Program, Var, has_derivative, is_real_float
from ..primitives import ELEMENTWISE, Term
from ..primitives.complex_functions import HOLOMORPHIC, parts
from ..primitives.linear import convert_p
from ..primitives.reductions import reduce_p
from ..primitives.sorting import argpartition_p, argsort_p, order_statistics_p, sort_p
from ..primitives.ties import tied_p
from .support import Array

Rules = dict[Primitive, Callable[..., list[Any]]]


def _from_whole(x: Any) -> Any:
    return x - np.rint(x)


def _rules(table: dict[Any, Primitive], *groups: tuple[Callable[..., Any], list[Any]]) -> Rules:
    return {table[function]: rule for rule, functions in groups for function in functions}


def _power_cut(z: Term, w: Term) -> list[Term]:
    is_whole = not isinstance(w.operand, Var) and not _from_whole(w.operand).any()
    return [] if is_whole else [parts(z)[1]]


_JUMPS = _rules(
    ELEMENTWISE,
    (lambda x, y: [x - y], [np.less, np.less_equal, np.greater, np.greater_equal]),
    (lambda x: [x], [np.sign, np.signbit]),
    (lambda _, y: [y], [np.copysign]),
    (lambda y, x: [y, x], [np.arctan2]),
    (lambda x: [_from_whole(x)], [np.floor, np.ceil, np.trunc]),
    (lambda x: [_from_whole(x + 0.5)], [np.rint]),
    # A quotient may round to a whole number on either side of the jump, but a remainder is exact.
    (lambda x, y: [_from_whole(np.fmod(x, y) / y)], [np.remainder, np.fmod, np.floor_divide]),
)
_BRANCH_CUTS = _rules(
    HOLOMORPHIC,
    (lambda z: [parts(z)[1]], [np.sqrt, np.log, np.log2, np.log10, np.log1p]),
    (lambda z: [parts(z)[1]], [np.arcsin, np.arccos, np.arccosh, np.arctanh]),
    (lambda z: [parts(z)[0]], [np.arctan, np.arcsinh]),
    (_power_cut, [np.power]),
)
_KINKS = _rules(
    ELEMENTWISE, (lambda x, y: [x - y], [np.maximum, np.minimum]), (lambda x: [x], [np.absolute])
)


def switches_of(
    equation: Equation, operands: list[Operand], program: Program, *, kinks: bool
) -> list[Operand]:
    """Arrays with a zero wherever an equation of that program jumps, or else has a kink."""
    primitive, params = equation.primitive, equation.params
    if primitive in _BRANCH_CUTS and not kinks:
        return [y.operand for y in _BRANCH_CUTS[primitive](*map(Term, operands))]
    if not (operands and operands[0].size and is_real_float(operands[0].dtype)):
        return []
    if rule := (_KINKS if kinks else _JUMPS).get(primitive):
        return [y.operand for y in rule(*map(Term, operands))]
    if primitive is convert_p and not kinks:
        truncates = not has_derivative(params["dtype"]) and params["dtype"].kind != "b"
        return [_from_whole(Term(operands[0])).operand] if truncates else []
    if primitive in ((sort_p, order_statistics_p) if kinks else (argsort_p, argpartition_p)):
        return [to_operand(_gaps_in_order(from_operand(operands[0])))]
    # The place of an extreme jumps, and so does its slope. Both are found by a test for ties.
    is_extreme = primitive is reduce_p and params["op"] in ("maximum", "minimum")
    if is_extreme and (kinks or tied_p in program.primitives):
        x, axes = from_operand(operands[0]), params["axes"]
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(equation.outputs[0].size, -1)
        return [to_operand(_leads(rows if params["op"] == "maximum" else -rows))]
    return []


def _leads(rows: Array) -> Array:
    """By how much each element exceeds the largest of the others in its row."""

    def largest(rows: Array) -> tuple[Array, Array]:
        place = np.argmax(rows, axis=1, keepdims=True)
        return np.arange(rows.shape[1]) == place, np.take_along_axis(rows, place, 1)

    is_first, first = largest(rows)
    return rows - np.where(is_first, largest(np.where(is_first, -np.inf, rows))[1], first)


def _gaps_in_order(x: Array) -> Array:
    """The distance from each element to the nearest in its row, with a sign that its rank flips."""
    order = np.argsort(x)
    gaps = np.diff(np.take_along_axis(x, order, -1), prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[..., :-1], gaps[..., 1:]) * (-1.0) ** np.arange(x.shape[-1])
    return np.take_along_axis(nearest, np.argsort(order), -1)


class Quotient(NamedTuple):
    """A jump that comes of a division by zero, as in `v / abs(v)` or `arctan(y / x)`."""

    argument: Operand
    divisor: Operand  # there is no jump unless this varies too
    switch: Callable[[Any], Any] = lambda x: x  # a function of the argument


_PRODUCTS = {"multiply", "scale", "divide", "negative", "broadcast", "reshape", "convert"}
_SUMS = {"add", "subtract"}
_SATURATING = {"arctan", "tanh", "logistic", "erf", "erfc", "ndtr"}


def quotients(program: Program) -> Iterator[Quotient]:
    """Those that may be bounded. To follow the zeros of every divisor would slow most solves."""
    definitions = {y: each for each in program.equations for y in each.outputs}

    def behind(x: Operand, through: set[str]) -> Iterator[Equation]:
        """The equations that lead to `x` by way of those primitives only."""
        pending, seen = [x], set[Var]()
        while pending:
            y = pending.pop()
            if isinstance(y, Var) and y in definitions and y not in seen:
                seen.add(y)
                yield definitions[y]
                if definitions[y].primitive.name in through:
                    pending += definitions[y].operands

    def inside_magnitudes(x: Operand) -> Iterator[Operand]:
        for each in behind(x, _PRODUCTS):
            if each.primitive.name == "absolute":
                yield each.operands[0]
            elif each.primitive.name == "sqrt":
                yield from (
                    y.operands[0] for y in behind(each.operands[0], _PRODUCTS) if _is_power(y)
                )

    for equation in program.equations:
        if (divisor := _divisor(equation)) is not None:
            for operand in equation.operands:
                yield from (Quotient(x, divisor) for x in inside_magnitudes(operand))
        elif equation.primitive.name in _SATURATING:
            for each in behind(equation.operands[0], _PRODUCTS | _SUMS):
                if (divisor := _divisor(each)) is not None:
                    yield Quotient(divisor, divisor)
                elif each.primitive.name == "tan":
                    yield Quotient(each.operands[0], each.operands[0], np.cos)


def _divisor(equation: Equation) -> Operand | None:
    name, operands = equation.primitive.name, equation.operands
    if name == "power" and not isinstance(operands[1], Var) and (operands[1] < 0).any():
        return operands[0]
    return operands[1] if name == "divide" else None


def _is_power(equation: Equation) -> bool:
    name, operands = equation.primitive.name, equation.operands
    return name in ("square", "power") or (name == "multiply" and operands[0] is operands[1])
