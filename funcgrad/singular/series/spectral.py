"""Eigenvectors and singular vectors near a matrix with repeated values.

There the vectors depend on the direction of approach: they diagonalise the perturbation within
each set of equal values. The factors given here are exactly those of a matrix that approaches the
same limit and splits those values in the same way, which is all that a limit needs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...primitives.linalg.spectral import REPEATED_WITHIN
from .arithmetic import CONSTANT, Array, Series


def _runs(values: Array) -> list[Array]:
    """The positions of each set of sorted values that are equal to within rounding."""
    rounding = REPEATED_WITHIN * np.finfo(values.dtype).eps * 2 * abs(values).max()
    return np.split(np.arange(len(values)), np.flatnonzero(abs(np.diff(values)) > rounding) + 1)


def _is_negligible(values: Array) -> Array:
    return abs(values) <= REPEATED_WITHIN * np.finfo(values.dtype).eps * abs(values).max()


def is_degenerate(values: Array, *, positive: bool) -> bool:
    """Whether any matrix has a repeated value or, among `positive` ones, a zero."""
    rows = values.reshape(-1, values.shape[-1])
    return any(len(_runs(x)) < len(x) or (positive and _is_negligible(x).any()) for x in rows)


def _perturbation(a: Series) -> Array:
    change = a.term((1, 0))
    return np.where(np.isfinite(change), change, 0)


def _moving(a: Series, values: Array, rates: Array) -> Series:
    return a.holding({CONSTANT: values, (1, 0): rates})


def _adjoint(a: Array) -> Array:
    return a.conj().T


def split_eigh(a: Series, factors: list[Array]) -> list[Any]:
    """Given the values and vectors at the limit, those near it."""
    w, v = (np.array(x) for x in factors)
    rates, change = np.zeros_like(w), _perturbation(a)
    for at in filter(lambda at: np.isfinite(w[at]).all(), np.ndindex(w.shape[:-1])):
        inside = _adjoint(v[at]) @ change[at] @ v[at]
        w[at][_is_negligible(w[at])] = 0
        for run in _runs(w[at]):
            rates[at][run], turn = np.linalg.eigh(inside[np.ix_(run, run)])
            w[at][run], v[at][:, run] = w[at][run[0]], v[at][:, run] @ turn
        rates[at][_is_negligible(rates[at])] = 0
    return [_moving(a, w, rates), v]


def _equal_pairs(values: Array) -> Array:
    """For values in no order, which are equal to within rounding."""
    rounding = REPEATED_WITHIN * np.finfo(values.dtype).eps * 2 * abs(values).max(-1, keepdims=True)
    return abs(values[..., :, None] - values[..., None, :]) <= rounding[..., None]


def has_repeats(values: Array) -> bool:
    return bool(_equal_pairs(values).sum() > values.size)


def split_eig(a: Series, factors: list[Array]) -> list[Any]:
    """As `split_eigh`, for any matrix. One that lacks a full set of vectors gets NaN."""
    w, v = (np.array(x) for x in factors)
    rates, change = np.zeros_like(w), _perturbation(a)
    for at in filter(lambda at: np.isfinite(w[at]).all(), np.ndindex(w.shape[:-1])):
        if np.linalg.cond(v[at]) > np.finfo(w.dtype).eps ** -0.5:
            rates[at] = v[at] = np.nan
            continue
        inside, firsts = np.linalg.solve(v[at], change[at] @ v[at]), _equal_pairs(w[at]).argmax(1)
        for run in (np.flatnonzero(firsts == first) for first in np.unique(firsts)):
            rates[at][run], turn = np.linalg.eig(inside[np.ix_(run, run)])
            turned = v[at][:, run] @ turn
            w[at][run], v[at][:, run] = w[at][run[0]], turned / np.linalg.norm(turned, axis=0)
    return [_moving(a, w, rates), v]


def split_svd(a: Series, factors: list[Array]) -> list[Any]:
    """Given U, the values and Vᵀ at the limit, those near it."""
    u, s, vh = (np.array(x) for x in factors)
    rates, change = np.zeros_like(s), _perturbation(a)
    for at in filter(lambda at: np.isfinite(s[at]).all(), np.ndindex(s.shape[:-1])):
        inside = _adjoint(u[at]) @ change[at] @ _adjoint(vh[at])
        s[at][_is_negligible(s[at])] = 0
        for run in _runs(s[at]):
            block = inside[np.ix_(run, run)]
            if s[at][run[0]]:
                ascending, turn = np.linalg.eigh((block + _adjoint(block)) / 2)
                left, rates[at][run] = turn[:, ::-1], ascending[::-1]
                right = _adjoint(left)
            else:
                left, rates[at][run], right = np.linalg.svd(block)
            s[at][run] = s[at][run[0]]
            u[at][:, run], vh[at][run] = u[at][:, run] @ left, right @ vh[at][run]
    return [u, _moving(a, s, rates), vh]
