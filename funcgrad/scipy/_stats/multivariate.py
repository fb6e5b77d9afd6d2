"""The densities of vectors. A normal distribution's covariance may be singular."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.stats
from scipy.special import gammaln, xlogy

from ...frontend.numpy.support import require
from ...frontend.tracer.overrides import overrides
from .._special_ufuncs import as_dtype, constant
from ..linalg import solve_triangular
from .families import Distribution, Formula, Frozen

_NEGLIGIBLE = 1e6 * np.finfo(float).eps  # of the largest eigenvalue, as SciPy has it


def _covariance_matrix(cov: Any, size: int) -> Any:
    if cov.ndim > 2:
        raise ValueError(f"Array 'cov' must be at most two-dimensional, but cov.ndim = {cov.ndim}")
    cov = cov * np.eye(size) if cov.ndim == 0 else np.diag(cov) if cov.ndim == 1 else cov
    if cov.shape != (size, size):
        raise ValueError(f"Dimension mismatch: 'cov' has shape {cov.shape}, but 'mean' has {size}.")
    return cov


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    if isinstance(cov, scipy.stats.Covariance):
        cov, allow_singular = cov.covariance, cov.rank < cov.shape[-1]
    x, cov = as_dtype(x, float), as_dtype(1 if cov is None else cov, float)
    mean = as_dtype(np.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else mean, float)
    size = mean.size
    if size > 1 and mean.ndim != 1:
        raise ValueError(f"Array 'mean' must be a vector of length {size}.")
    cov = _covariance_matrix(cov, size)
    require(np.isfinite(cov), ValueError, "array must not contain infs or NaNs")
    deviations = (x[:, None] if size == x.ndim == 1 else x) - mean.ravel()
    columns = deviations.reshape(-1, deviations.shape[-1]).T
    logarithms = (_on_support if allow_singular else _of_full_rank)(columns, cov)
    return np.squeeze(logarithms.reshape(deviations.shape[:-1]))[()]


def _of_full_rank(columns: Any, cov: Any) -> Any:
    factor = np.linalg.cholesky(cov)
    whitened = solve_triangular(factor, columns, lower=True, check_finite=False)
    volume = np.sum(np.log(math.sqrt(2 * math.pi) * np.diagonal(factor)))
    return -0.5 * np.sum(whitened**2, axis=0) - volume


def _on_support(columns: Any, cov: Any) -> Any:
    """The density within the range of `cov`.

    Eigenvectors have no derivative where eigenvalues repeat. So they only fix a projection, which
    is held constant; the formula is exact for all nearby matrices of the same rank.
    """
    cov = np.tril(cov) + np.tril(cov, -1).T
    variances, axes = np.linalg.eigh(constant(cov))
    largest = np.max(abs(variances))
    cutoff = _NEGLIGIBLE * largest
    message = "The input matrix must be symmetric positive semidefinite."
    require(variances >= -cutoff, ValueError, message)
    is_null, filler = variances <= cutoff, np.where(largest > 0, largest, 1)
    across = (axes * is_null) @ axes.T
    along = np.eye(len(cov)) - across
    filled = along @ cov @ along + filler * across
    tilt = np.linalg.solve(filled, along @ cov @ across)  # of the range, away from where it is now
    stretch = np.linalg.slogdet(np.eye(len(cov)) + tilt @ tilt.T)[1]
    excess = np.sum(is_null) * np.log(2 * math.pi * filler) - stretch
    is_outside = is_null.any() & (np.linalg.norm(across @ columns, axis=0) >= 1e3 * cutoff)
    return np.where(is_outside, -np.inf, _of_full_rank(along @ columns, filled) + excess / 2)


def _student(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    """From the normal density, which is a height at the centre and a squared distance."""
    centre = np.zeros(len(shape) if np.ndim(shape) > 1 else 1) if loc is None else loc
    normal, height = _normal(x, loc, shape), _normal(centre, loc, shape)
    df, size = as_dtype(1 if df is None else df, float), as_dtype(centre, float).size
    require(df > 0, ValueError, "'df' must be greater than zero.")
    widening = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df / 2)
    found = height + widening - (df + size) / 2 * np.log1p(2 * (height - normal) / df)
    return np.where(constant(df) == np.inf, normal, found)[()]


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = as_dtype(x, float), as_dtype(alpha, float)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"'x' of shape {x.shape} does not suit 'alpha' of shape {alpha.shape}.")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    x = x.T
    require(~(alpha <= 0), ValueError, "All parameters must be greater than 0")
    is_off = (x < 0) | (x > 1) | ((constant(x) == 0) & (alpha < 1))
    is_off = np.any(is_off, axis=-1) | (abs(np.sum(constant(x), axis=-1) - 1) > 1e-9)
    require(~is_off, ValueError, "The input vector 'x' must lie within the simplex.")
    volume = np.sum(gammaln(alpha)) - gammaln(np.sum(alpha))
    return np.squeeze(np.sum(xlogy(alpha - 1, x), axis=-1) - volume)[()]


def _define(name: str, logpdf: Formula, example: Any, *fields: str) -> None:
    """The fields are those in which SciPy's frozen distribution keeps its parameters."""
    family = Distribution(
        name, logpdf=logpdf, pdf=lambda *xs, **named: np.exp(logpdf(*xs, **named))
    )

    @overrides(type(getattr(scipy.stats, name)(example)), when="owner")
    def frozen(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        parameters = [getattr(method.__self__, field) for field in fields]
        return Frozen(family, parameters, {})._call(method.__name__, *args, **kwargs)


_define("dirichlet", _dirichlet, [1, 1], "alpha")
_define("multivariate_normal", _normal, 0, "mean", "cov", "allow_singular")
_define("multivariate_t", _student, 0, "loc", "shape", "df")
