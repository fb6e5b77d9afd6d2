"""Hypothesis strategies for the inputs of numerical functions. They work with a plain `@given`.

>>> import numpy as np
>>> from hypothesis import given, settings
>>> from funcgrad.testing import check_derivative
>>> @settings(max_examples=5, deadline=None, database=None)
... @given(arrays(3, "positive"))
... def test_log(x):
...     check_derivative(lambda x: np.sum(np.log(x)), lambda x: 1 / x, x)
>>> test_log()
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..ir import has_derivative
from ..ir.dtypes import is_complex, real_dtype
from .tree_vector import TreeVector, ints_as_floats

try:
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp
except ImportError as error:
    raise ImportError(
        "fuzz_grads and funcgrad.testing.strategies need Hypothesis. Run `pip install hypothesis`."
    ) from error

__all__ = ["arrays", "broadcastable_shapes", "positive_definite", "trees_like", "well_conditioned"]

_Shape: TypeAlias = int | Sequence[int] | st.SearchStrategy[Any]
_Arrays: TypeAlias = st.SearchStrategy[NDArray[Any]]

_DOMAINS = {
    "real": (-10.0, 10.0),
    "positive": (0.01, 10.0),
    "nonnegative": (0.0, 10.0),
    "probability": (0.01, 0.99),
    "unit": (-0.99, 0.99),
}
_SEEDS = st.integers(0, 2**32 - 1)


def arrays(
    shape: _Shape, domain: str | tuple[float, float] = "real", dtype: DTypeLike = np.float64
) -> _Arrays:
    """Finite arrays of a shape, or of shapes from a strategy, with values in a closed interval.

    `domain` is `(low, high)` or a name: "real" (-10, 10), "positive" (0.01, 10), "nonnegative"
    (0, 10), "probability" (0.01, 0.99) or "unit" (-0.99, 0.99). With a complex `dtype` it holds
    for both parts.

    >>> from hypothesis import find
    >>> find(arrays(2, (1, 5)), lambda x: True)
    array([1., 1.])
    """
    if isinstance(domain, str) and domain not in _DOMAINS:
        raise ValueError(f"domain is (low, high) or one of {', '.join(_DOMAINS)}, not {domain!r}")
    low, high = map(float, _DOMAINS[domain] if isinstance(domain, str) else domain)
    if not low <= high:
        raise ValueError(f"domain is (low, high) with low <= high, not {domain!r}")
    dtype = _float_type(dtype)
    if is_complex(dtype):
        shapes = shape if isinstance(shape, st.SearchStrategy) else st.just(shape)
        packed = shapes.map(lambda drawn: (*np.broadcast_shapes(drawn), 2))
        return arrays(packed, domain, real_dtype(dtype)).map(lambda x: x.view(dtype)[..., 0])
    info, bounded = np.finfo(dtype), math.isfinite(low) and math.isfinite(high)
    elements = hnp.from_dtype(
        dtype,
        min_value=_inside(max(low, float(info.min)), dtype, math.inf),
        max_value=_inside(min(high, float(info.max)), dtype, -math.inf),
        allow_nan=False,
    )
    if bounded and low <= 0 <= high:
        # Hypothesis favours numbers like 1e-300, which test underflow rather than derivatives.
        least = max(-low, high) * float(info.eps)
        elements = elements.map(lambda x: x if abs(x) >= least else 0.0)
    return hnp.arrays(
        dtype, tuple(shape) if isinstance(shape, Sequence) else shape, elements=elements
    )


def _float_type(dtype: DTypeLike) -> np.dtype[Any]:
    if not has_derivative(np.dtype(dtype)):
        raise ValueError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _inside(bound: float, dtype: np.dtype[Any], inward: float) -> float:
    """The nearest number of a type that is not outside a bound."""
    nearest = dtype.type(bound)
    outside = (float(nearest) - bound) * inward < 0
    return float(np.nextafter(nearest, dtype.type(inward)) if outside else nearest)


def broadcastable_shapes(
    count: int = 2, *, max_dims: int = 3, max_side: int = 4
) -> st.SearchStrategy[tuple[tuple[int, ...], ...]]:
    """Tuples of `count` shapes that broadcast together.

    >>> from hypothesis import find
    >>> find(broadcastable_shapes(2), lambda shapes: True)
    ((), ())
    """
    found = hnp.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=max_dims, max_side=max_side
    )
    return found.map(lambda shapes: shapes.input_shapes)


def trees_like(example: Any) -> st.SearchStrategy[Any]:
    """Trees with the example's nesting, shapes and dtypes, and its leaves that are not floats.

    Many lie near the example and keep its signs, so they tend to stay in a function's
    domain. The others have zeros, ties and changes of sign, at the scale of each leaf.

    >>> from hypothesis import find
    >>> find(trees_like({"w": np.array([0.5, 2.0]), "name": "a"}), lambda tree: True)
    {'w': array([0., 0.]), 'name': 'a'}
    """
    floats = TreeVector(ints_as_floats(example), "example")
    pieces = [np.nan_to_num(x, posinf=0, neginf=0) for x in floats.pieces(floats.vector)]
    original = np.concatenate([np.zeros(0), *pieces])
    scales = np.repeat([_decade(piece) for piece in pieces], [piece.size for piece in pieces])
    numbers = st.integers(-3, 3).map(float) | st.integers(-4000, 4000).map(lambda k: k / 1000)
    free = hnp.arrays(np.float64, original.size, elements=numbers)
    some = hnp.arrays(np.bool_, original.size)

    @st.composite
    def trees(draw: st.DrawFn) -> Any:
        style = draw(st.sampled_from(["simple", "near", "mixed", "near", "tied"]))
        spread = draw(st.sampled_from([0.0, 0.01, 0.1, 0.1, 0.5, 0.5, 1.0]))
        noise = spread * np.random.default_rng(draw(_SEEDS)).uniform(-1, 1, original.size)
        near = np.where(original == 0, noise * scales, original * np.exp(noise))
        # All is drawn in every style, so that shrinking can move an entry to the simple kind.
        simple, flagged = draw(free) * scales, draw(some)
        if style == "tied":
            near = np.where(flagged, near, (near / scales)[:1] * scales)
        keep = flagged if style == "mixed" else style != "simple"
        return floats.fill(floats.split(np.where(keep, near, simple)))

    return trees()


def _decade(values: NDArray[Any]) -> float:
    """The power of ten that is nearest to a leaf's size; 1 for anything of ordinary size."""
    largest = np.abs(values).max(initial=0)
    return 1.0 if largest == 0 or 0.1 <= largest <= 10 else 10.0 ** round(math.log10(largest))


def well_conditioned(
    shape: _Shape, *, max_condition: float = 100.0, dtype: DTypeLike = np.float64
) -> _Arrays:
    """Matrices of full rank: `n` by `n`, or of shape `(..., m, n)`.

    Their singular values lie between `1 / sqrt(max_condition)` and `sqrt(max_condition)`.

    >>> from hypothesis import find
    >>> bool(np.linalg.cond(find(well_conditioned((3, 2)), lambda a: True)) <= 100)
    True
    """
    return _matrices(shape, max_condition, dtype, symmetric=False)


def positive_definite(
    shape: _Shape, *, max_condition: float = 100.0, dtype: DTypeLike = np.float64
) -> _Arrays:
    """Like `well_conditioned`, but exactly symmetric or Hermitian, with positive eigenvalues.

    >>> from hypothesis import find
    >>> np.linalg.cholesky(find(positive_definite(3), lambda a: True)).shape
    (3, 3)
    """
    return _matrices(shape, max_condition, dtype, symmetric=True)


def _matrices(shape: _Shape, max_condition: float, dtype: DTypeLike, *, symmetric: bool) -> _Arrays:
    if not 1 <= max_condition < math.inf:
        raise ValueError(f"max_condition must be finite and at least 1, not {max_condition}")
    dtype = _float_type(dtype)

    @st.composite
    def matrices(draw: st.DrawFn) -> NDArray[Any]:
        drawn = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
        *batch, rows, columns = drawn if isinstance(drawn, Sequence) else (drawn, drawn)
        if symmetric and rows != columns:
            raise ValueError(f"a positive-definite matrix is square, not {rows} by {columns}")
        rank = min(rows, columns)
        # Short of ±1/2, so that rounding the entries cannot take the condition past its limit.
        exponents = draw(arrays((*batch, 1, rank), (-0.49, 0.49)))
        random = np.random.default_rng(draw(_SEEDS))

        def orthonormal(length: int) -> NDArray[Any]:
            normal: Any = random.normal(size=(*batch, length, rank))
            if is_complex(np.dtype(dtype)):
                normal = normal + 1j * random.normal(size=normal.shape)
            q, r = np.linalg.qr(normal)
            return q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]

        left = orthonormal(rows)
        right = left if symmetric else orthonormal(columns)
        matrix = (left * max_condition**exponents) @ right.mT.conj()
        return ((matrix + matrix.mT.conj()) / 2 if symmetric else matrix).astype(dtype)

    return matrices()
