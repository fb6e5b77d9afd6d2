"""For each primitive that holds no program, which elements of its operands a result reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import ArrayType, Equation, Operand, Var, has_derivative
from ..ir.dims import Axes, Shape, without_axes
from ..primitives import Term
from ..primitives.contraction import Spec, label_extents, label_groups
from ..primitives.elementwise import apply, where
from ..primitives.fft import transformed_shape
from ..primitives.slicing import Window
from .choices import Choice, choice_of, computed, outcomes
from .graph import ZERO, Graph, Kind, Value, filled, marked_kind

_MOST_TERMS = 2**24  # of a product of matrices, for each to be looked at


def apply_rule(graph: Graph, equation: Equation, values: list[Value]) -> list[Value]:
    primitive, params = equation.primitive, equation.params
    if not equation.outputs:  # a check
        return []
    if all(x.kind == Kind.KNOWN for x in values) and not primitive.traits.opaque:
        return [Value(y) for y in computed(equation, [x.operand for x in values])]
    if any(has_derivative(x.dtype) for x in equation.outputs):
        if primitive.traits.rearranges:
            (moved,) = computed(equation, [x.marks for x in values])
            return [Value(moved, marked_kind(values))]
        if primitive.name in _RULES:
            return [_RULES[primitive.name](graph, *values, **params)]
        if marked_kind(values) == Kind.LINEAR:
            return _all_to_all(graph, equation, values)
    elif not primitive.multiple_results:
        choice = choice_of(equation, [_possible(x) for x in values])
        return [filled(equation.outputs[0].shape)._replace(choice=choice)]
    return [filled(y.shape) for y in equation.outputs]


def _possible(x: Value) -> Choice | Operand | None:
    return x.operand if x.kind == Kind.KNOWN else x.choice


def _all_to_all(graph: Graph, equation: Equation, values: list[Value]) -> list[Value]:
    """The safe default: each result reads all operands, by element, by matrix or as a whole."""
    shared = 0
    if equation.primitive.traits.elementwise:
        shared = equation.outputs[0].ndim
    elif equation.primitive.traits.matrixwise:
        shared = equation.outputs[0].ndim - 2
    stack = equation.outputs[0].shape[:shared]
    total = filled(stack)
    for x in values:
        if x.kind == Kind.LINEAR:
            whole = graph.collapse(x, tuple(range(shared, len(x.shape))))
            total = graph.union(total, _reshaped(whole, stack))
    return [
        _reshaped(total, stack + (1,) * (y.ndim - shared)).broadcast(y.shape)
        for y in equation.outputs
    ]


def _reshaped(x: Value, shape: Shape) -> Value:
    array = x.operand
    return Value(
        p.reshape(array, shape) if isinstance(array, Var) else array.reshape(shape), x.kind
    )


def _same(graph: Graph, x: Value, **_: Any) -> Value:
    return Value(x.operand, x.kind)


def _product(graph: Graph, x: Value, y: Value) -> Value:
    """A product with a known zero reads nothing. That is wrong only where the function is NaN."""
    both = graph.union(x, y)
    vanishes = apply(np.minimum, Term(x.marks), Term(y.marks)) == ZERO
    return Value(where(vanishes, ZERO, Term(both.marks)).operand, both.kind)


def _divide(graph: Graph, x: Value, y: Value) -> Value:
    return _product(graph, x, graph.union(y, filled(y.shape)))


def _select(graph: Graph, condition: Value, if_true: Value, if_false: Value) -> Value:
    if condition.kind != Kind.KNOWN:
        return graph.union(if_true, if_false)
    chosen = p.select(condition.operand, if_true.marks, if_false.marks)
    return Value(chosen, marked_kind([if_true, if_false]))


def _reduce(graph: Graph, x: Value, *, op: str, axes: Axes) -> Value:
    shape = without_axes(x.shape, axes)
    total = _reshaped(graph.collapse(x, axes), shape)
    return total if op == "add" else graph.union(total, filled(shape))


def _accumulate(graph: Graph, x: Value, *, op: str, axis: int) -> Value:
    if x.kind != Kind.LINEAR:
        return filled(x.shape)
    totals, length = graph.nodes(x.shape), x.shape[axis]
    graph.link(totals, x.operand)
    later, earlier = (p.slice_along(totals, axis, range(k, length - 1 + k)) for k in (1, 0))
    graph.link(later, earlier)
    return Value(totals, Kind.LINEAR)


def _fft(graph: Graph, x: Value, *, kind: str, axes: Axes, length: int | None) -> Value:
    return graph.collapse(x, axes).broadcast(transformed_shape(x.shape, kind, axes, length))


def _update(graph: Graph, base: Value, x: Value, *, window: Window, mode: str) -> Value:
    if mode == "add":
        x = graph.union(Value(p.take_window(base.marks, window), marked_kind([base])), x)
    return Value(p.update_window(base.marks, x.marks, window), marked_kind([base, x]))


def _positions(indices: tuple[Value, ...], axes: Axes) -> tuple[list[list[Operand]], Axes]:
    """Each value that the indices may take, and the axes whose index is unknown, given as zero."""
    nothing = p.zeros(ArrayType(indices[0].shape, np.dtype(np.int64)))
    possible = [_possible(x) for x in indices]
    anywhere = tuple(axis for axis, x in zip(axes, possible, strict=True) if x is None)
    return [*outcomes([nothing if x is None else x for x in possible])], anywhere


def _gather(graph: Graph, x: Value, *indices: Value, axes: Axes) -> Value:
    if x.kind != Kind.LINEAR and any(index.kind != Kind.KNOWN for index in indices):
        return filled(indices[0].shape + without_axes(x.shape, axes))
    positions, anywhere = _positions(indices, axes)
    reach = graph.collapse(x, anywhere)
    picked = (Value(p.gather(reach.operand, each, axes), reach.kind) for each in positions)
    return functools.reduce(graph.union, picked)


def _scatter(graph: Graph, base: Value, x: Value, *indices: Value, axes: Axes, mode: str) -> Value:
    positions, anywhere = _positions(indices, axes)
    if mode == "set" and len(positions) == 1 and not anywhere:
        return Value(p.scatter(base.marks, x.marks, positions[0], axes), marked_kind([base, x]))
    shape = tuple(1 if axis in anywhere else n for axis, n in enumerate(base.shape))
    written = filled(shape, ZERO) if anywhere else base
    for each in positions:
        written = graph.add_at(written, x, each, axes)
    return graph.union(base, written.broadcast(base.shape)) if anywhere else written


def _contract(graph: Graph, x: Value, y: Value, *, spec: Spec, absorbing: bool) -> Value:
    extents = label_extents(spec, x, y)
    shape = tuple(extents[label] for label in spec[2])
    if marked_kind([x, y]) != Kind.LINEAR or 0 in extents.values():
        return filled(shape)
    if x.kind > y.kind:
        x, y, spec = y, x, (spec[1], spec[0], spec[2])
    batch, rows, summed, columns = label_groups(spec)

    def stacked(value: Value, labels: tuple[int, ...], *groups: list[int]) -> Value:
        marks, order = value.marks, [labels.index(label) for group in groups for label in group]
        moved = p.transpose(marks, order) if isinstance(marks, Var) else marks.transpose(order)
        sizes = tuple(math.prod(extents[label] for label in group) for group in groups)
        return _reshaped(Value(moved, marked_kind([value])), sizes)

    left, right = (
        stacked(x, spec[0], batch, rows, summed),
        stacked(y, spec[1], batch, summed, columns),
    )
    product, labels = _matrix_product(graph, left, right), batch + rows + columns
    marks = p.reshape(product.operand, tuple(extents[label] for label in labels))
    return Value(p.transpose(marks, [labels.index(label) for label in spec[2]]), Kind.LINEAR)


def _matrix_product(graph: Graph, x: Value, y: Value) -> Value:
    """The product of two stacks of matrices, of which `y` is linear."""
    (count, rows, inner), columns = x.shape, y.shape[2]
    shape, terms = (count, rows, columns), (count, rows, inner, columns)
    if x.kind != Kind.LINEAR and isinstance(x.operand, Var):
        if math.prod(terms) <= _MOST_TERMS:
            left = _reshaped(x, (count, rows, inner, 1)).broadcast(terms)
            right = _reshaped(y, (count, 1, inner, columns)).broadcast(terms)
            return _reduce(graph, _product(graph, left, right), op="add", axes=(2,))
    elif x.kind != Kind.LINEAR:
        assert not isinstance(x.operand, Var)
        nonzeros = int(np.count_nonzero(x.operand))
        is_affordable = nonzeros * columns <= _MOST_TERMS or 4 * nonzeros < x.operand.size
        if nonzeros < x.operand.size and is_affordable:
            graph.grow(nonzeros * columns)  # refuses before the terms are made
            matrix, row, position = (each.astype(np.int64) for each in np.nonzero(x.operand))
            picked = Value(p.gather(y.operand, [matrix, position], (0, 1)), Kind.LINEAR)
            return graph.add_at(filled(shape, ZERO), picked, [matrix, row], (0, 1))
    whole_rows, whole_columns = graph.collapse(x, (2,)), graph.collapse(y, (1,))
    return _product(graph, whole_rows.broadcast(shape), whole_columns.broadcast(shape))


_RULES: dict[str, Callable[..., Value]] = {
    "accumulate": _accumulate,
    "add": Graph.union,
    "complex": Graph.union,
    "complex_divide": _divide,
    "complex_multiply": _product,
    "conjugate": _same,
    "contract": _contract,
    "convert": _same,
    "divide": _divide,
    "fft": _fft,
    "gather": _gather,
    "multiply": _product,
    "negative": _same,
    "reduce": _reduce,
    "scale": _product,
    "scatter": _scatter,
    "select": _select,
    "stop_gradient": _same,
    "subtract": Graph.union,
    "update": _update,
}
