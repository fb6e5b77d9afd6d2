"""The switching functions of single operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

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


def switches_of(equation: Equation, program: Program, *, kinks: bool) -> list[Operand]:
    """Arrays with a zero wherever an equation of that program jumps, or else has a kink."""
    primitive, operands, params = equation.primitive, equation.operands, equation.params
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
