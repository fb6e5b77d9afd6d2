"""Distances between vectors, and between all pairs of rows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial
from scipy.spatial import distance
from scipy.special import rel_entr

from ...api.checkpoint import checkpoint
from ...api.loops import scan
from ...api.vmap import vmap
from ...frontend.numpy.support import Array, filled, finished, frozen, owned, require, standard
from ...frontend.tracer.conversion import deliver
from ...frontend.tracer.errors import refusal
from ...frontend.tracer.overrides import overrides
from .._special_ufuncs import as_dtype
from .._splines import at

_BLOCK = 2**20  # differences of coordinates that are held at once

Metric = Callable[..., Array]
"""Takes two arrays of vectors along the last axis, which broadcast, and SciPy's options."""


def _weighted(terms: Array, w: Any) -> Array:
    return terms if w is None else terms * _weights(w)


def _weights(w: Any) -> Array:
    require(
        ~((w := as_dtype(w, float)) < 0), ValueError, "Input weights should be all non-negative"
    )
    return w


def _minkowski(u: Array, v: Array, p: Any = 2, w: Any = None) -> Array:
    if not isinstance(p, int | float):
        require(owned(p) > 0, ValueError, "p must be greater than 0")
        is_infinite = standard(p) == np.inf
        p = np.where(is_infinite, 1, p)
        finite = np.sum(_weighted(abs(u - v) ** p, w), axis=-1) ** (1 / p)
        return np.where(is_infinite, _chebyshev(u, v, w), finite)
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if p == np.inf:
        return _chebyshev(u, v, w)
    # A norm has the slope 0 where the points coincide.
    return np.linalg.norm(u - v if w is None else (u - v) * _weights(w) ** (1 / p), p, axis=-1)


def _chebyshev(u: Array, v: Array, w: Any = None) -> Array:
    return np.max(abs(u - v if w is None else np.where(_weights(w) > 0, u - v, 0)), axis=-1)


def _cosine(u: Array, v: Array, w: Any = None) -> Array:
    uv, uu, vv = (np.sum(_weighted(x, w), axis=-1) for x in (u * v, u * u, v * v))
    found = 1 - uv / (np.sqrt(uu) * np.sqrt(vv))
    return found + (np.clip(frozen(found), 0, 2) - frozen(found))  # only rounding leaves the range


def _correlation(u: Array, v: Array, w: Any = None) -> Array:
    w = w if w is None else _weights(w)
    u, v = (x - np.average(x, -1, w, keepdims=True) for x in (u, v))
    return _cosine(u, v, w)


def _canberra(u: Array, v: Array, w: Any = None) -> Array:
    size = abs(u) + abs(v)
    return np.sum(_weighted(abs(u - v) / np.where(standard(size) == 0, 1, size), w), axis=-1)


def _braycurtis(u: Array, v: Array, w: Any = None) -> Array:
    return np.sum(_weighted(abs(u - v), w), axis=-1) / np.sum(_weighted(abs(u + v), w), axis=-1)


def _root(square: Array) -> Array:
    """With the slope 0 at 0, as a norm has."""
    return np.where(square == 0, 0, np.sqrt(square))


def _jensenshannon(p: Array, q: Array) -> Array:
    p, q = (x / np.sum(x, axis=-1, keepdims=True) for x in (p, q))
    return _root(np.sum(rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2), axis=-1) / 2)


_METRICS: dict[str, Metric] = {
    "braycurtis": _braycurtis,
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": lambda u, v, w=None: np.sum(_weighted(abs(u - v), w), axis=-1),
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "jensenshannon": _jensenshannon,
    "mahalanobis": lambda u, v, VI: _root(np.sum((u - v) @ owned(VI) * (u - v), axis=-1)),  # noqa: N803
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: _minkowski(u, v, 2, 1 / owned(V)),  # noqa: N803
    "sqeuclidean": lambda u, v, w=None: np.sum(_weighted((u - v) ** 2, w), axis=-1),
}


def _between_vectors(name: str, /, *args: Any, **kwargs: Any) -> Array:
    try:
        call = inspect.signature(_METRICS[name]).bind(*args, **kwargs)
    except TypeError as error:
        raise refusal(
            f"scipy.spatial.distance.{name} cannot trace these arguments: {error}."
        ) from None
    u, v = (as_dtype(x, np.result_type(owned(x), 1.0)) for x in call.args[:2])
    if u.ndim != 1 or v.ndim != 1:
        raise refusal(f"scipy.spatial.distance.{name} traces only vectors. Use vmap or cdist.")
    return finished(_METRICS[name](u, v, *call.args[2:], **call.kwargs))


for _name in _METRICS:
    overrides(getattr(distance, _name))(functools.partial(_between_vectors, _name))


def _metric_for(metric: Any, options: dict[str, Any], *samples: Array) -> Metric:
    if callable(metric):
        single = functools.partial(metric, **options)

        def of_each_pair(u: Array, v: Array) -> Array:
            u, v = np.broadcast_arrays(u, v)
            found = vmap(single)(*(x.reshape(-1, x.shape[-1]) for x in (u, v)))
            return as_dtype(found, float).reshape(u.shape[:-1])

        return of_each_pair
    if (name := metric.lower()) not in _METRICS:
        raise refusal(f"the metric {metric!r} cannot be traced. Use one of {', '.join(_METRICS)}.")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(samples), axis=0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        if (rows := np.concatenate(samples)).shape[0] <= rows.shape[1]:
            raise ValueError("The number of observations is too small: the covariance is singular.")
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(rows.T)))
    return functools.partial(_METRICS[name], **options)


def _in_blocks(f: Callable[[Array], Array], items: Array, cost: int) -> Array:
    """`f(items)`, a few rows at a time if each makes `cost` elements. Reverse mode saves none."""
    size = max(1, _BLOCK // max(cost, 1))
    if (count := len(items) // size) < 2:
        return f(items)
    blocks = items[: count * size].reshape(count, size, *items.shape[1:])
    _, found = scan(lambda _, block: (None, checkpoint(f)(block)), None, blocks)
    return np.concatenate([found.reshape(-1, *found.shape[2:]), f(items[count * size :])])


def _points(x: Any) -> Array:
    if (points := as_dtype(x, float)).ndim != 2:
        raise ValueError(f"the points must be a 2-dimensional array, not of shape {points.shape}.")
    return points


@overrides(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Array:  # noqa: N803
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns.")
    between = _metric_for(metric, options, a, b)
    return deliver(_in_blocks(lambda rows: between(rows[:, None], b), a, b.size), out)


@overrides(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Array:  # noqa: N803
    x = _points(X)
    between, pairs = _metric_for(metric, options, x), np.stack(np.triu_indices(len(x), 1), axis=1)

    def of_pairs(rows: Array) -> Array:
        return between(at(x, rows[:, 0]), at(x, rows[:, 1]))

    return deliver(_in_blocks(of_pairs, owned(pairs), x.shape[1]), out)


@overrides(scipy.spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = None) -> Array:
    return cdist(x, y, "minkowski", p=p)


@overrides(distance.squareform)
def squareform(X: Any, force: Any = "no", checks: bool = True) -> Array:  # noqa: N803
    x = owned(X)
    distance.squareform(np.zeros(x.shape, bool), force, checks=False)  # for its errors
    if x.ndim == 1:
        places = distance.squareform(np.arange(1, len(x) + 1))
        return at(np.concatenate([filled((1,), 0, x.dtype), x]), places)
    if checks:
        require(standard(x) == standard(x.T), ValueError, "Distance matrix 'X' must be symmetric.")
        require(
            standard(x.diagonal()) == 0, ValueError, "Distance matrix 'X' diagonal must be zero."
        )
    return x[np.triu_indices(len(x), 1)]
