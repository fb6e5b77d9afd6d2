"""Some eigenpairs of a large symmetric matrix. SciPy finds them, and they are differentiated by
the method of Nelson (1976), which takes one sparse solve for each vector."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from ...api.derivatives import stop_gradient
from ...api.vmap import vmap
from ...frontend.staging.implicit import Sampling, solved
from ...frontend.tracer.overrides import Function
from ...frontend.tracer.sparse import Layout, TracedSparse, is_any_sparse
from ...frontend.tracer.sparse.boundary import sortable
from ...frontend.tracer.sparse.entries import Entries
from ...ir.dtypes import is_complex
from ...solvers.support import undefined_unless
from .._linear_systems import Array
from .._solver_calls import as_options, in_scipy, refuse_options, solver_override
from .direct import TracedLU, entries_of

_UNRESOLVED = 1e-3  # of the gap to the next eigenvalue, the most that rounding may be


def diagonal_matrix(values: Array, offset: int = 0) -> TracedSparse:
    layout = Layout(sparse.eye_array(len(values) + abs(offset), k=offset, format="csr"))
    return TracedSparse(Entries(layout, values))


def _moved_pair(value: Array, v: Array, pencil: Any, moved: Any) -> tuple[Array, Array, Array]:
    """Functions with the derivatives of a value and its vector, and whether the latter has one."""
    (a, m), (moved_a, moved_m) = pencil, moved
    residual = moved_a @ v - value * (moved_m @ v)
    change = v @ residual
    # A spring on the largest component makes the singular matrix regular, if the value is simple.
    stiffness = stop_gradient(np.max(abs(a.entries.data), initial=0))
    spring = stiffness * (np.arange(len(v)) == np.argmax(abs(stop_gradient(v))))
    pinned = a - m.multiply(value) + diagonal_matrix(spring)
    solve = TracedLU(linalg.splu, pinned.entries, {}, "ignore").solve
    turn = solve(change * (m @ v) - residual)
    probe = np.random.default_rng(0).normal(size=len(v)).astype(v.dtype)
    softness = stop_gradient(np.linalg.norm(solve(probe)) / np.linalg.norm(probe))
    is_simple = np.finfo(v.dtype).eps * stiffness * softness * len(v) ** 0.5 < _UNRESOLVED
    return change, turn - v * (turn @ (m @ v) + v @ (moved_m @ v) / 2), is_simple


def _among_themselves(pairs: Any, turns: Array, m: Any, moved: Any) -> Array:
    """The vectors' turns, with their parts along each other from the formula for those.

    Between close values these parts are large and should cancel, which separate solves would spoil.
    """
    values, vectors = pairs
    stiffness, mass = ((y + y.T) / 2 for y in (vectors.T @ (x @ vectors) for x in moved))
    is_own = np.eye(len(values), dtype=bool)
    coupling = np.where(is_own, 0, stiffness - mass * (values + values[:, None]) / 2)
    mixing = coupling / np.where(is_own, 1, values - values[:, None]) - mass / 2
    return turns - vectors @ (vectors.T @ (m @ turns)) + vectors @ mixing


def _gaps(found: Any, data: Any) -> Array:
    """For each two values in order, 0 if they are equal to within rounding, and otherwise 1."""
    (values, vectors), a = found[0], data[0][0]
    scale = np.max(abs(a.entries.data), initial=0) * np.sum(vectors**2, axis=0).max()
    rounding = np.finfo(values.dtype).eps * scale * len(vectors) ** 0.5
    return np.where(_UNRESOLVED * np.diff(np.sort(values)) <= rounding, 0.0, 1.0)


def eigenpairs(
    name: str, find: Callable[..., Any], count: int, a: Any, m: Any, options: dict[str, Any]
) -> tuple[Array, Array]:
    """`find(a, m, **options)`, which gives `count` values, and vectors as columns."""
    size, has_limits = a.shape[0], count > 1 and options.get("return_eigenvectors", False)
    like = np.zeros(count, a.dtype), np.zeros((size, count), a.dtype)

    def solve(data: Any) -> Any:
        return in_scipy(lambda data: find(*data[0], **data[1]), like, data), None

    def pencil(data: Any) -> Any:
        a, m = data[0]
        return a, diagonal_matrix(np.ones(size, a.dtype)) if m is None else m

    def surrogate(found: Any, data: Any, moved: Any) -> Any:
        moved_pair = partial(_moved_pair, pencil=pencil(data), moved=pencil(moved))
        values, rows, is_simple = vmap(moved_pair)(found[0][0], found[0][1].T)
        turns = rows.T
        if has_limits:
            turns = _among_themselves(found[0], turns, pencil(data)[1], pencil(moved))
        return values, undefined_unless(is_simple, turns, data[0], moved[0])

    data, samplings = ((a, m), as_options(options)), []
    if has_limits:
        # Where values meet, what is smooth in their vectors needs a limit, as at an equality.
        samplings.append(Sampling.of_gaps(name, _gaps, data))
    values, vectors = solved(name, solve, surrogate, data, samplings)[0]
    return values, vectors


def _by_arpack(a: Any, m: Any, *, return_eigenvectors: Any, v0: Any = None, **options: Any) -> Any:
    # SciPy's start is random, and so are its signs. A program that runs again must get the same.
    is_random = v0 is None and "rng" not in options
    start = np.random.default_rng(0).uniform(-1, 1, a.shape[0]) if is_random else v0
    values, vectors = linalg.eigsh(a, M=m, v0=start, **options)
    if return_eigenvectors:
        return values, vectors
    alone = linalg.eigsh(a, M=m, v0=start, return_eigenvectors=False, **options)  # in another order
    order = np.argsort(values)[np.argsort(np.argsort(alone))]
    return values[order], vectors[:, order]


@solver_override(linalg.eigsh)
def _eigsh(
    solver: Function,
    *,
    A: Any,  # noqa: N803 (SciPy's name)
    M: Any,  # noqa: N803
    k: Any,
    return_eigenvectors: Any,
    **options: Any,
) -> Any:
    is_operator = any(isinstance(x, linalg.LinearOperator) for x in (A, M))
    lacking = {name: name in options for name in ("Minv", "OPinv", "mode")}
    lacking["an rng that is no int"] = not isinstance(options.get("rng", 0), int)
    refuse_options(solver, lacking | {"a LinearOperator": is_operator})
    for x in (A, M) if M is not None or "sigma" in options else ():
        if is_any_sparse(x) and x.format != "coo":
            sortable(x).lose_order()  # SciPy factorises one of them
    given = [None if x is None else entries_of(x) for x in (A, M)]
    dtype = np.result_type(np.float32, *(x.data.dtype for x in given if x is not None))
    a, m = (None if x is None else TracedSparse(x).astype(dtype) for x in given)
    assert a is not None
    refuse_options(solver, {"complex numbers": is_complex(dtype), "k >= N": k >= a.shape[0]})
    options |= {"k": int(k), "return_eigenvectors": bool(return_eigenvectors)}
    values, vectors = eigenpairs("eigsh", _by_arpack, max(int(k), 0), a, m, options)
    return (values, vectors) if return_eigenvectors else values
