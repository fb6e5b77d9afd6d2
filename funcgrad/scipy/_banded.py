"""Banded systems, in time and memory that are linear in the bands."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from ..frontend.numpy.support import require
from ..primitives.routine import Routine
from ._linear_systems import Array, on_matrices, run, solve_linear


def shifted(x: Array, by: int) -> Array:
    """Moved to the right along the last axis, with zeros coming in."""
    size = x.shape[-1]
    gap = min(abs(by), size)
    kept, ends = (x[..., : size - gap], (gap, 0)) if by > 0 else (x[..., gap:], (0, gap))
    return np.pad(kept, [(0, 0)] * (x.ndim - 1) + [ends]) if by else x


@dataclass(frozen=True, repr=False)
class _Solve(Routine):
    """Takes stacks of bands, and vectors along the last axis. It also gives which are regular."""

    below: int
    above: int
    is_transposed: bool
    takes_stacks = True

    def __call__(self, bands: Any, b: Any) -> list[Any]:
        widths, size = (self.below, self.above), b.shape[-1]
        x, is_regular = np.full(b.shape, np.nan, b.dtype), np.zeros(b.shape[:-1], bool)
        for index in np.ndindex(bands.shape[:-2]):
            ab, at = bands[index], (..., *index, slice(None))
            if self.is_transposed:
                ab = np.stack([shifted(row, k - self.above) for k, row in enumerate(ab)])[::-1]
            try:
                found = scipy.linalg.solve_banded(
                    widths[::-1] if self.is_transposed else widths,
                    ab,
                    b[at].reshape(-1, size).T,
                    check_finite=False,
                )
            except np.linalg.LinAlgError:
                continue
            x[at], is_regular[at[:-1]] = found.T.reshape(b[at].shape), True
        return [x, is_regular]


def banded_solution(below: int, above: int, bands: Array, b: Array) -> Array:
    """For bands and a right-hand side of one dtype, with SciPy's shapes."""
    if not b.ndim or b.shape[-min(b.ndim, 2)] != bands.shape[-1]:
        raise ValueError(f"shapes of ab, {bands.shape}, and b, {b.shape}, are not compatible.")
    columns = b[:, None] if b.ndim == 1 else b
    stack = np.broadcast_shapes(bands.shape[:-2], columns.shape[:-2])
    bands = np.broadcast_to(bands, (*stack, *bands.shape[-2:]))
    x = np.moveaxis(np.broadcast_to(columns, (*stack, *columns.shape[-2:])), -1, 0)

    def matvec(x: Array) -> Array:
        terms = (shifted(bands[..., k, :] * x, k - above) for k in range(below + above + 1))
        return functools.reduce(np.add, terms)

    def solve(y: Array, is_transposed: bool = False) -> list[Array]:
        routine = _Solve("solve_banded", below, above, is_transposed)
        return run(routine, bands, y, like=[y, np.zeros(y.shape[:-1], bool)])

    if x.size:
        x, is_regular = solve_linear("solve_banded", matvec, solve, lambda y: solve(y, True), x)
        require(is_regular, np.linalg.LinAlgError, "singular matrix")
    return (x[0] if b.ndim == 1 else np.moveaxis(x, 0, -1)).copy()


def _is_definite(half: Any, *, lower: bool) -> list[bool]:
    try:
        scipy.linalg.cholesky_banded(half, lower=lower, check_finite=False)
    except np.linalg.LinAlgError:
        return [False]
    return [True]


def hermitian_bands(half: Array, *, lower: bool) -> Array:
    """All the bands of a matrix that must be positive definite, from those of one triangle."""
    flags = np.zeros(half.shape[:-2], bool)
    (is_definite,) = on_matrices("solveh_banded", _is_definite, half, like=[flags], lower=lower)
    require(is_definite, np.linalg.LinAlgError, "the matrix is not positive definite")
    diagonal, *given = np.moveaxis(half, -2, 0)[:: 1 if lower else -1]
    mirrored = [shifted(x.conj(), k if lower else -k) for k, x in enumerate(given, 1)]
    return np.stack([*mirrored[::-1], diagonal.real, *given][:: 1 if lower else -1], axis=-2)
