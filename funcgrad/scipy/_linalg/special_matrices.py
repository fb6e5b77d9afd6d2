"""Matrices that are laid out from vectors or blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ...frontend.numpy.support import floating, require
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function, overrides
from ...frontend.tracer.sparse.entries import Numbering, known_places
from .._matrix_arguments import Array


def _laid_out(function: Function, *arrays: Any, **options: Any) -> Array:
    """SciPy's own function, run on serial numbers, says where each element goes."""
    numbering = Numbering()
    return numbering.read(function(*map(numbering.stand_in, arrays), **options))


@overrides(scipy.linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Array:
    return _laid_out(scipy.linalg.toeplitz, c, as_traced(c).conj() if r is None else r)


@overrides(scipy.linalg.hankel)
def _hankel(c: Any, r: Any = None) -> Array:
    return _laid_out(scipy.linalg.hankel, c, *([] if r is None else [r]))


@overrides(scipy.linalg.circulant)
def _circulant(c: Any) -> Array:
    return _laid_out(scipy.linalg.circulant, c)


@overrides(scipy.linalg.block_diag)
def _block_diag(*arrs: Any) -> Array:
    return _laid_out(scipy.linalg.block_diag, *arrs)


@overrides(scipy.linalg.leslie)
def _leslie(f: Any, s: Any) -> Array:
    return _laid_out(scipy.linalg.leslie, f, s)


@overrides(scipy.linalg.convolution_matrix)
def _convolution_matrix(a: Any, n: Any, mode: str = "full") -> Array:
    return _laid_out(scipy.linalg.convolution_matrix, a, n=int(known_places(n)), mode=mode)


@overrides(scipy.linalg.companion)
def _companion(a: Any) -> Array:
    a = floating(np.atleast_1d(as_traced(a)))
    if (size := a.shape[-1] - 1) < 1:
        raise ValueError("The length of `a` along the last axis must be at least 2.")
    require(a[..., 0].astype(bool), ValueError, "The first coefficient(s) of `a` must not be zero.")
    first = -a[..., None, 1:] / a[..., None, :1]
    return np.where(np.arange(size)[:, None] == 0, first, np.eye(size, k=-1, dtype=a.dtype))


@overrides(scipy.linalg.fiedler)
def _fiedler(a: Any) -> Array:
    a = np.atleast_1d(as_traced(a))
    return abs(a[..., None] - a[..., None, :])


@overrides(scipy.linalg.khatri_rao)
def _khatri_rao(a: Any, b: Any) -> Array:
    a, b = as_traced(a), as_traced(b)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError("The number of columns for both arrays should be equal.")
    products = a[..., :, None, :] * b[..., None, :, :]
    return products.reshape(*products.shape[:-3], -1, a.shape[-1])
