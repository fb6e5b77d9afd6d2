"""The root that a user's own solver finds."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ... import tree
from ...api.derivatives import stop_gradient
from ...api.implicit import implicit_root
from ...api.loops import scan
from ...frontend.staging.closure import Closure, convert_closure
from ...frontend.staging.transformed import Function
from ...ir import TracingError
from ...singular.witnesses import calls_python
from ..gauges import has_quotient
from ..support import Array, along, real, unchecked, undefined_unless
from .cancelling import despite_cancelling
from .derivative import Refined, refine
from .noise import SUSPECT, Noise, slope_noise

_DIRECTIONS = 4  # along fewer, a slope could be small by chance
_COARSE = 1e-5  # an unknown whose square, added to 1, keeps too few digits to show a scatter
_SINGLE_NOISE = 2e-4  # the share of a slope that single precision may get wrong


def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """`solve(f, initial_guess)`, differentiated as the exact root of `f` in what `f` closes over.

    `f` maps a tree to one like it. `tangent_solve(g, y)` gives the `x` with `g(x) = y`, where `g`
    is the linearisation of `f` at the root. With `has_aux`, `solve` gives `(root, aux)`, and the
    aux has no derivative.

    >>> import funcgrad as fg
    >>> def newton(f, x):
    ...     return fg.while_loop(lambda x: abs(f(x)) > 1e-12, lambda x: x - f(x) / (2 * x), x)
    >>> def root(a):
    ...     return custom_root(lambda x: x * x - a, a, newton, lambda g, y: y / g(1.0))
    >>> fg.value_and_grad(root)(1.0)
    (np.float64(1.0), np.float64(0.5))
    """
    prepare = partial(_on_a_vector, f)
    return implicit_root(f, initial_guess, solve, tangent_solve, has_aux, prepare, _amended)


def _is_double(x: Any) -> bool:
    return all(y.dtype in (np.float64, np.complex128) for y in tree.leaves(x))


def _as_vector(x: Any) -> Array:
    """A tree's real numbers, in double precision."""
    parts = [(y.real, y.imag) if y.dtype.kind == "c" else y for y in tree.leaves(x)]
    return np.concatenate([real(y).ravel() for y in tree.leaves(parts)])


def _as_tree(vector: Array, like: Any) -> Any:
    start = 0

    def take(y: Array) -> Array:
        nonlocal start
        start += y.size
        return vector[start - y.size : start].reshape(y.shape)

    return tree.map(lambda y: take(y) + 1j * take(y) if y.dtype.kind == "c" else take(y), like)


def _on_a_vector(f: Function, traced: Closure, guess: Any) -> Closure | None:
    """`f` on real numbers in double precision, against which noise is measured."""
    if not any(y.size for y in tree.leaves(guess)):
        return None
    x = _as_vector(guess)
    if not _is_double(guess):
        if not has_quotient(traced) or calls_python(traced.program):
            return None
        try:
            traced = convert_closure("custom_root", f, _as_tree(x, guess))
        except (TracingError, TypeError):  # it insists on its dtypes
            return None
    return convert_closure(
        "custom_root", lambda x: _as_vector(unchecked(traced)(_as_tree(x, guess))), x
    )


def _single_noise(single: Closure, double: Closure, root: Any) -> Array:
    """The share by which the slopes of the two differ, if that is more than plain rounding."""
    x = _as_vector(root)

    def slopes(_: None, direction: Array) -> tuple[None, list[Array]]:
        both = lambda x: _as_vector(single(_as_tree(x, root))), double
        return None, [along(f, (x,), (direction,))[1] for f in both]

    directions = np.random.default_rng(0).uniform(-1, 1, (_DIRECTIONS, x.size))
    rough, fine = stop_gradient(scan(slopes, None, directions)[1])
    shares = abs(rough - fine).max(axis=0) / abs(fine).max(axis=0)
    return np.where(shares > _SINGLE_NOISE, shares, 0).max()


def _amended(stepped: Any, root: Any, own: Closure, fixed: Closure | None, moved: Closure) -> Any:
    """The user's `tangent_solve` serves for `f` itself, and ours for an interpolant of it."""
    if fixed is None:
        return stepped
    x = _as_vector(root)

    def noise() -> Noise:
        found = slope_noise(fixed, x, 0.0, 1.0, np.True_, lambda v: abs(v).max())
        more = 0 if _is_double(root) else _single_noise(own, fixed, root)
        # A solver may stop where rounding flips the sign, and the slopes are even but false.
        is_astray = np.isnan(found.slope).any() & np.any((x != 0) & (abs(x) < _COARSE))
        return found._replace(share=found.share + more + SUSPECT * is_astray)

    def refined(f: Closure, g: Closure) -> Refined:
        if f.program is not fixed.program:
            return refine(f, g, x)
        return Refined(_as_vector(stepped), np.True_, np.True_, x[None], noise)

    def checked(found: Refined, f: Closure, g: Closure) -> Array:
        return undefined_unless(found.is_simple, found.x, f, g)

    return _as_tree(despite_cancelling(refined, checked, [fixed], x, fixed, moved), root)
