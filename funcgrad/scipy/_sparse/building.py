"""The constructors of sparse matrices, and the functions that build one from others."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ...frontend.tracer import TracedArray
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...frontend.tracer.sparse import Layout, TracedSparse, is_any_sparse
from ...frontend.tracer.sparse import entries as e
from ...frontend.tracer.sparse.boundary import sortable
from ...frontend.tracer.sparse.indices import index_arrays
from ...frontend.tracer.sparse.layout import flat_keys
from ...frontend.tracer.sparse.stored import operand_of
from ...ir import has_derivative
from .calls import sparse_override

CLASSES = [
    getattr(sparse, f"{format}_{family}")
    for format in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for family in ("array", "matrix")
]

StandIn = Callable[[Any], Any]


def _typed(entries: e.Entries, dtype: Any) -> TracedSparse:
    return TracedSparse(entries.typed(dtype))


def _from_vector(model: Any, data: Any, places: tuple[Any, ...]) -> e.Entries:
    """From `(data, (rows, columns))` or `(data, indices, indptr)`."""
    if model.format == "coo" or len(places) == 2:
        layout = Layout(model)
        return e.Entries(layout, data if layout.size == len(data) else data[: layout.size])
    keys = flat_keys(tuple(np.asarray(x, np.int64) for x in places[0]), model.shape)
    return e.assembled(Layout(model), keys, data)


def _kept_arrays(model: Any, given: Any, known: Any) -> dict[Any, Any]:
    """Those of the given index arrays that SciPy has not copied. `known` has their values."""
    if type(given) in (list, tuple):
        parts = (each for each in zip(given, known, strict=True) if not np.isscalar(each[1]))
        return {name: x for each in parts for name, x in _kept_arrays(model, *each).items()}
    if not (isinstance(given, np.ndarray | TracedArray) and isinstance(known, np.ndarray)):
        return {}
    rows = zip(given, known, strict=True) if known.ndim == 2 else [(given, known)]
    pairs = itertools.product(rows, index_arrays(model).items())
    return {name: row for (row, plain), (name, x) in pairs if np.shares_memory(plain, x)}


@sparse_override(*CLASSES)
def _construct(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> Any:
    def make(given: Any) -> Any:
        return kind(given, e.known_places(shape), copy=copy, **options)

    numbering = e.Numbering()
    if is_any_sparse(arg1):
        return sortable(arg1).converted(make, dtype)
    if not isinstance(arg1, tuple):
        return _typed(numbering.read(make(numbering.stand_in(operand_of(arg1)))), dtype)
    data, places = as_traced(arg1[0]), e.known_places(arg1[1:])
    if kind._format == "dia" or (kind._format == "bsr" and len(places) == 2):
        matrix = _typed(numbering.read(model := make((numbering.stand_in(data), *places))), dtype)
    else:
        data = data.astype(dtype or data.dtype, copy=copy)
        model = make((np.ones(data.shape), *places))
        matrix = TracedSparse(_from_vector(model, data, places))
    matrix.hold_indices(_kept_arrays(model, arg1[1:], places))
    return matrix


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
    sources = (x.layout for x in (a, b) if isinstance(x, e.Entries))
    layout = Layout(sparse.kron(e.ones_like(a), e.ones_like(b), format), *sources, prunes=True)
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
