"""Sums of products: matmul, dot and einsum, each as contractions of two arrays."""

from __future__ import annotations

import string
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import primitives as p
from ...ir import Operand
from ...ir.dims import Shape
from ..tracer.array import TracedArray
from ..tracer.constants import supported_dtype
from ..tracer.conversion import as_traced, deliver, to_operand
from ..tracer.errors import require_default
from ..tracer.operands import common_shape, convert, elementwise, require_castable
from ..tracer.overrides import dispatch, overrides
from .array_creation import as_shape

Labels = Sequence[Hashable]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_OPTIMAL_OPERANDS = 5  # the search for the best order takes factorial time


class Factor(NamedTuple):
    """An operand with a distinct label for each axis."""

    value: Operand
    labels: Labels

    def summed_to(self, needed: Labels) -> Factor:
        axes = tuple(k for k, label in enumerate(self.labels) if label not in needed)
        kept = [label for label in self.labels if label in needed]
        return Factor(p.reduce(self.value, "add", axes), kept)

    def arranged(self, labels: Labels) -> Operand:
        """The value with its axes in the order of `labels`, and of length 1 for any it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        extents = dict(zip(self.labels, self.value.shape, strict=True))
        shape = tuple(extents.get(label, 1) for label in labels)
        return p.reshape(p.transpose(self.value, order), shape)


def _product(x: Factor, y: Factor, needed: Labels) -> Factor:
    x, y = x.summed_to([*y.labels, *needed]), y.summed_to([*x.labels, *needed])
    labels = [label for label in needed if label in x.labels or label in y.labels]
    if all(label in labels for label in x.labels):  # nothing is summed
        return Factor(elementwise(np.multiply, x.arranged(labels), y.arranged(labels)), labels)
    return Factor(p.contract(x.value, y.value, (x.labels, y.labels, labels)), labels)


def _contraction(
    factors: list[Factor], result: Labels, dtype: Any = None, path: Sequence[Shape] | None = None
) -> TracedArray:
    """Multiply the factors and sum over the labels that `result` lacks."""
    dtype = np.result_type(*[x.value.dtype for x in factors]) if dtype is None else dtype
    working = np.dtype(np.int64) if dtype.kind == "b" else dtype
    stretched = {k for x in factors for k, n in zip(x.labels, x.value.shape, strict=True) if n != 1}
    pending = []
    for value, labels in factors:  # an axis of length 1 that is broadcast is as good as absent
        kept = [k for k, n in enumerate(value.shape) if n != 1 or labels[k] not in stretched]
        value = p.reshape(convert(value, working), tuple(value.shape[k] for k in kept))
        pending.append(Factor(value, [labels[k] for k in kept]))

    for step in path or [tuple(range(len(pending)))]:
        total, *others = [pending.pop(k) for k in sorted(step, reverse=True)][::-1]
        while others:
            factor = others.pop(0)
            later = [label for each in (*pending, *others) for label in each.labels]
            total = _product(total, factor, list(dict.fromkeys([*result, *later])))
        pending.append(total)
    (total,) = pending
    return TracedArray.holding(convert(total.summed_to(result).arranged(result), dtype))


def _cast_to(dtype: Any, casting: Any, operands: Sequence[Operand]) -> np.dtype[Any]:
    dtype = supported_dtype(
        np.result_type(*[x.dtype for x in operands]) if dtype is None else dtype
    )
    for x in operands:
        require_castable(x.dtype, dtype, casting)
    return dtype


def _stacked(
    name: str, x: Operand, y: Operand, cores: tuple[str, str, str], dtype: Any
) -> TracedArray:
    """A product over trailing axes, which shares the label "k", broadcast over leading ones."""
    ranks = x.ndim - len(cores[0]), y.ndim - len(cores[1])
    if min(ranks) < 0:
        raise ValueError(f"{name}: shapes {x.shape} and {y.shape} have too few dimensions")
    if x.shape[ranks[0] + cores[0].index("k")] != y.shape[ranks[1] + cores[1].index("k")]:
        raise ValueError(f"{name}: shapes {x.shape} and {y.shape} mismatch in the summed dimension")
    common_shape(x.shape[: ranks[0]], y.shape[: ranks[1]])
    left, right, result = (
        [*range(-rank, 0), *core] for rank, core in zip((*ranks, max(ranks)), cores, strict=True)
    )
    factors = [Factor(x, left), Factor(y, right)]
    return _contraction(factors, result, _cast_to(dtype, "same_kind", (x, y)))


@overrides(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> TracedArray:
    x, y = to_operand(x1), to_operand(x2)
    rows, columns = "i" * (x.ndim > 1), "j" * (y.ndim > 1)
    return deliver(
        _stacked("matmul", x, y, (rows + "k", "k" + columns, rows + columns), dtype), out
    )


def _define_stacked(name: str, *cores: Any) -> None:
    def product(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> TracedArray:
        x = to_operand(x1) if cores[0] != "k" else p.conjugate(to_operand(x1))
        return deliver(_stacked(name, x, to_operand(x2), cores, dtype), out)

    if hasattr(np, name):  # matvec and vecmat need NumPy 2.2
        overrides(getattr(np, name))(product)


_define_stacked("vecdot", "k", "k", "")
_define_stacked("matvec", "ik", "k", "i")
_define_stacked("vecmat", "k", "kj", "j")


@overrides(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    x, y = to_operand(a), to_operand(b)
    first, second = axes if np.iterable(axes) else (range(-int(axes), 0), range(int(axes)))
    first, second = (
        normalize_axis_tuple(as_shape(first), x.ndim),
        normalize_axis_tuple(as_shape(second), y.ndim),
    )
    if [x.shape[k] for k in first] != [y.shape[k] for k in second]:
        raise ValueError(f"shapes {x.shape} and {y.shape} not aligned on axes {first} and {second}")
    right = [first[second.index(k)] if k in second else x.ndim + k for k in range(y.ndim)]
    result = [label for label in (*range(x.ndim), *right) if label not in first]
    return _contraction([Factor(x, range(x.ndim)), Factor(y, right)], result)


@overrides(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> TracedArray:
    x, y = as_traced(a), as_traced(b)
    return deliver(tensordot(x, y, (-1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else 0), out)


@overrides(np.inner)
def inner(a: Any, b: Any, /) -> TracedArray:
    x, y = as_traced(a), as_traced(b)
    return tensordot(x, y, (-1, -1) if x.ndim and y.ndim else 0)


@overrides(np.vdot)
def vdot(a: Any, b: Any, /) -> TracedArray:
    return dot(as_traced(a).ravel().conj(), as_traced(b).ravel())


@overrides(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return dispatch(np.multiply.outer, as_traced(a).ravel(), as_traced(b).ravel(), out=out)


def _as_subscripts(arguments: tuple[Any, ...]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the arrays, also where lists of axes alternate with the arrays."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]

    def spelled(axes: Any) -> str:
        return "".join("..." if axis is Ellipsis else _LETTERS[axis] for axis in axes)

    result = f"->{spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + result, arguments[:-1:2]


def _labels(term: str, ndim: int) -> list[Hashable]:
    """A letter for each named axis, and negative numbers for those that `...` stands for."""
    before, dots, after = term.partition("...")
    unnamed = ndim - len(before + after)
    if not set(before + after) <= set(_LETTERS) or unnamed < 0 or (unnamed and not dots):
        raise ValueError(f"einsum subscripts {term!r} do not fit an array of {ndim} dimensions")
    return [*before, *range(-unnamed, 0), *after]


def _result_labels(term: str | None, terms: list[list[Hashable]]) -> list[Hashable]:
    used = [label for labels in terms for label in labels]
    unnamed = len({label for label in used if isinstance(label, int)})
    if term is None:
        term = "..." + "".join(letter for letter in _LETTERS if used.count(letter) == 1)
    result = _labels(term, len(term.replace("...", "")) + unnamed)
    if len(set(result)) < len(result) or not set(result) <= set(used):
        raise ValueError(f"einsum output {term!r} repeats a subscript or has one that no input has")
    return result


def _viewed_as(array: TracedArray, labels: Labels, distinct: Labels) -> TracedArray:
    """Transpose to `distinct` labels, taking the diagonal of axes that share one."""
    extents = dict(zip(labels, array.shape, strict=True))
    if tuple(extents[label] for label in labels) != array.shape:
        raise ValueError(f"einsum repeats a subscript on axes that differ in shape {array.shape}")
    shape = tuple(extents[label] for label in distinct)
    return array.viewed(array.full_view.rearranged(shape, [distinct.index(k) for k in labels]))


def _cheapest_path(factors: list[Factor], result: Labels) -> Sequence[Shape]:
    numbers = {k: n for n, k in enumerate(dict.fromkeys(k for x in factors for k in x.labels))}
    arguments: list[Any] = []
    for value, labels in factors:
        arguments += [np.broadcast_to(0.0, value.shape), [numbers[label] for label in labels]]
    search = "optimal" if len(factors) <= _OPTIMAL_OPERANDS else "greedy"
    return np.einsum_path(*arguments, [numbers[label] for label in result], optimize=search)[0][1:]


@overrides(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> TracedArray:
    """Contract in the order that `optimize` spells out, or else in the cheapest one."""
    require_default("order", order, "K", "C")
    subscripts, values = _as_subscripts(operands)
    inputs, arrow, output = subscripts.partition("->")
    arrays, texts = [as_traced(x) for x in values], inputs.split(",")
    if len(texts) != len(arrays):
        raise ValueError(f"einsum has subscripts for {len(texts)} operands, not {len(arrays)}")
    terms = [_labels(text, x.ndim) for text, x in zip(texts, arrays, strict=True)]
    result = _result_labels(output if arrow else None, terms)
    if len(arrays) == 1 and result and set(result) == set(terms[0]) and out is None:
        return _viewed_as(arrays[0], terms[0], result)  # NumPy too ignores `dtype` for a view

    factors, extents = [], dict[Hashable, int]()
    for array, labels in zip(arrays, terms, strict=True):
        distinct = list(dict.fromkeys(labels))
        factors.append(Factor(to_operand(_viewed_as(array, labels, distinct)), distinct))
        for label, n in zip(labels, array.shape, strict=True):
            if n != 1 and extents.setdefault(label, n) != n:
                shapes = " ".join(str(x.shape) for x in arrays)
                raise ValueError(f"einsum {subscripts!r} cannot broadcast shapes {shapes} together")
    path: Sequence[Shape] | None
    if isinstance(optimize, list | tuple) and optimize[0] == "einsum_path":
        path = optimize[1:]
    else:
        path = _cheapest_path(factors, result) if len(factors) > 2 else None
    dtype = _cast_to(dtype, casting, [x.value for x in factors])
    total = _contraction(factors, result, dtype, path)
    if order != "C":
        total.storage.forget_order()
    return deliver(total, out)
