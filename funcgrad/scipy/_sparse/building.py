"""The constructors of sparse matrices, and the functions that build one from others."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...frontend.tracer.sparse import Layout, TracedSparse, is_any_sparse
from ...frontend.tracer.sparse import entries as e
from ...frontend.tracer.sparse.layout import flat_keys
from ...frontend.tracer.sparse.matrix import operand_of
from ...ir import has_derivative
from .calls import sparse_override

CLASSES = [
    getattr(sparse, f"{format}_{family}")
    for format in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for family in ("array", "matrix")
]

StandIn = Callable[[Any], Any]


def _typed(entries: e.Entries, dtype: Any) -> TracedSparse:
    is_same = dtype is None or dtype == entries.data.dtype
    return TracedSparse(entries if is_same else entries.mapped(lambda x: x.astype(dtype)))


def _from_vector(make: Function, data: Any, places: tuple[Any, ...]) -> e.Entries:
    """From `(data, (rows, columns))` or `(data, indices, indptr)`."""
    model = make((np.ones(data.shape), *places))
    if model.format == "coo" or len(places) == 2:
        layout = Layout(model)
        return e.Entries(layout, data if layout.size == len(data) else data[: layout.size])
    keys = flat_keys(tuple(np.asarray(x, np.int64) for x in places[0]), model.shape)
    return e.assembled(model, keys, data, prunes=False)


@sparse_override(*CLASSES)
def _construct(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> TracedSparse:
    def make(given: Any) -> Any:
        return kind(given, e.known_places(shape), copy=copy, **options)

    numbering = e.Numbering()
    if is_any_sparse(arg1):
        return _typed(e.converted(operand_of(arg1), make), dtype)
    if not isinstance(arg1, tuple):
        return _typed(numbering.read(make(numbering.stand_in(operand_of(arg1)))), dtype)
    data, places = as_traced(arg1[0]), e.known_places(arg1[1:])
    if kind._format == "dia" or (kind._format == "bsr" and len(places) == 2):
        return _typed(numbering.read(make((numbering.stand_in(data), *places))), dtype)
    data = data.astype(dtype or data.dtype, copy=copy)
    return TracedSparse(_from_vector(make, data, places))


def _moving(functions: list[Function], numbered: Callable[[Any, StandIn], Any]) -> None:
    """Override functions that only move the values in their first argument."""

    @sparse_override(*functions)
    def move(function: Function, /, *args: Any, **kwargs: Any) -> TracedSparse:
        call, numbering = inspect.signature(function).bind(*args, **kwargs), e.Numbering()
        first, *others = call.arguments
        dtype = call.arguments.get("dtype")
        for name in others:
            call.arguments[name] = (
                float if name == "dtype" else e.known_places(call.arguments[name])
            )
        call.arguments[first] = numbered(
            call.arguments[first], lambda x: x if x is None else numbering.stand_in(operand_of(x))
        )
        entries = numbering.read(function(*call.args, **call.kwargs))
        widens = numbered is _diagonals and not has_derivative(entries.data.dtype)
        return _typed(entries, float if widens and "dtype" not in others else dtype)


def _diagonals(diagonals: Any, stand_in: StandIn) -> Any:
    is_list = isinstance(diagonals, list | tuple)
    return [stand_in(x)[()] for x in diagonals] if is_list else stand_in(diagonals)[()]


_moving([sparse.diags, sparse.diags_array], _diagonals)
_moving([sparse.spdiags, sparse.tril, sparse.triu], lambda x, stand_in: stand_in(x))
_moving([sparse.block_diag, sparse.hstack, sparse.vstack], lambda xs, f: list(map(f, xs)))
_moving([sparse.block_array, sparse.bmat], lambda rows, f: [list(map(f, xs)) for xs in rows])


@sparse_override(sparse.kron)
def _kron(_: Function, A: Any, B: Any, format: Any = None) -> TracedSparse:  # noqa: N803
    a, b = operand_of(A), operand_of(B)
    a, b = (e.distinct(x) if isinstance(x, e.Entries) else np.atleast_2d(x) for x in (a, b))
    layout = Layout(sparse.kron(e.ones_like(a), e.ones_like(b), format), prunes=True)
    blocks = tuple(x // n for x, n in zip(layout.coordinates, b.shape, strict=True))
    values = e.values_at(a, blocks) * e.values_at(b, layout.coordinates)
    return TracedSparse(e.Entries(layout, values))


@sparse_override(sparse.kronsum)
def _kronsum(_: Function, A: Any, B: Any, format: Any = None) -> TracedSparse:  # noqa: N803
    a, b = (x if is_any_sparse(x) else as_traced(x) for x in (A, B))
    model = sparse.kronsum(e.ones_like(operand_of(a)), e.ones_like(operand_of(b)), format)
    first, second = (sparse.eye_array(x.shape[0], dtype=bool) for x in (a, b))
    total = _kron(_, second, a, "coo") + _kron(_, b, first, "coo")
    return TracedSparse(e.converted(total.entries, type(model)))
