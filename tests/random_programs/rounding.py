"""Decides whether two results differ by more than rounding can explain.

The program is interpreted again with each operation's own rounding error drawn at random. How far
that moves an element is its conditioning, and sets its tolerance. An element that no rounding
reaches has to match exactly.
"""

import contextlib
import functools
import math
from unittest import mock

import numpy as np

from funcgrad import primitives
from funcgrad.ir import Primitive

_MOST_TRIALS = 24
_SAFETY = 16  # over the largest move seen, which is a sample and not a bound
_EXACT = """
    iota broadcast reshape transpose window concatenate gather update select convert stop_gradient
    negative absolute sign floor ceil trunc rint copysign check sort argsort
    real imag conjugate complex
    call scan while cond checkpoint callback custom_jvp custom_vjp pullback
""".split()
_FOLDS = ("reduce", "accumulate")


def _error_bound(name, evaluate, operands, params, result):
    """In units of epsilon. Errors in a sum of n terms, in any order, grow as the root of n."""
    if name in (*_FOLDS, "contract", "scatter"):
        terms = max(x.size for x in operands) / max(result.size, 1)
        if name == "accumulate":
            terms = result.shape[params["axis"]]
        if params.get("op") == "multiply":
            return math.sqrt(terms + 1) * abs(result)
        magnitudes = [abs(x) if x.dtype.kind in "fc" else x for x in operands]
        return math.sqrt(terms + 1) * evaluate(*magnitudes, **params)
    if name in ("logaddexp", "complex_log1p"):  # NumPy's log1p of a complex z rounds 1 + z
        return abs(result) + 1
    if name == "fft":
        return math.log2(1 + result.size) * np.max(
            abs(result), initial=0, where=np.isfinite(result)
        )
    if name.removeprefix("complex_") in {each.name for each in primitives.ELEMENTWISE.values()}:
        return abs(result)
    # Linear algebra is accurate in norm only.
    return max(result.shape, default=1) * np.max(abs(result), initial=1, where=np.isfinite(result))


def _rounded_at_random(rng, name, evaluate, *operands, **params):
    def disturbed(result):
        result = np.asarray(result)
        if result.dtype.kind not in "fc" or params.get("mode") == "set":
            return result
        picks = params.get("op", name) in ("maximum", "minimum")
        if picks or name == "contract":  # NumPy gives either zero here
            result = np.where((result == 0) & (rng.random() < 0.5), -result, result)
        if picks:
            return result
        limits = np.finfo(result.dtype)
        bound = _error_bound(name, evaluate, operands, params, result)
        error = (limits.eps * bound + limits.smallest_subnormal) * rng.uniform(-2, 2, result.shape)
        if result.dtype.kind == "c":
            error = error * np.exp(1j * rng.uniform(0, np.pi, result.shape))
        is_rounded = np.isfinite(error) & (bound != 0)
        return np.where(is_rounded, result + error, result).astype(result.dtype)

    found = evaluate(*operands, **params)
    with np.errstate(all="ignore"):
        return [*map(disturbed, found)] if isinstance(found, list | tuple) else disturbed(found)


@contextlib.contextmanager
def _random_rounding(rng):
    with contextlib.ExitStack() as patches:
        for name, primitive in Primitive.registry.items():
            if name not in _EXACT and hasattr(primitive, "evaluate"):
                noisy = functools.partial(_rounded_at_random, rng, name, primitive.evaluate)
                patches.enter_context(mock.patch.object(primitive, "evaluate", noisy))
                if primitive.traits.in_place:
                    patches.enter_context(mock.patch.object(primitive, "evaluate_in_place", noisy))
        yield


def _complex_distance(x, y, signed_zeros):
    """A product's infinities, NaN and signs of zeros depend on whether it is fused or BLAS's."""
    x, y = np.asarray(x, complex), np.asarray(y, complex)
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(abs(x - y), nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(x) | np.isfinite(y), distance, 0)


def _distance(x, y, signed_zeros):
    x, y = np.asarray(x, float), np.asarray(y, float)
    is_same = (x == y) | (np.isnan(x) & np.isnan(y))
    with np.errstate(all="ignore"):
        distance = np.where(is_same, 0, np.nan_to_num(abs(x - y), nan=np.inf, posinf=np.inf))
    flipped = signed_zeros & (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
    return np.where(flipped, np.finfo(float).tiny, distance)


def unexplained(found, expected, interpret, signed_zeros, is_complex=False):
    """Describe the first result in `found` that is too far from `expected`, if there is one.

    `interpret()` gave `expected`. `signed_zeros` says of each result whether their sign matters.
    """
    for k, (x, y) in enumerate(zip(found, expected, strict=False)):
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            return f"result {k} is {x.dtype}{x.shape}, not {y.dtype}{y.shape}"
    measure = _complex_distance if is_complex else _distance
    excess = list(map(measure, found, expected, signed_zeros))
    rng = np.random.default_rng(0)
    for _ in range(_MOST_TRIALS):
        if not any(map(np.any, excess)):
            return None
        with _random_rounding(rng):
            moves = map(measure, interpret(), expected, signed_zeros)
        with np.errstate(over="ignore"):
            excess = [np.where(d <= _SAFETY * m, 0, d) for d, m in zip(excess, moves, strict=False)]
    for k, distance in enumerate(excess):
        if distance.any():
            at = tuple(map(int, np.unravel_index(distance.argmax(), distance.shape)))
            return (
                f"result {k} differs in {np.count_nonzero(distance)} of {distance.shape}: "
                f"at {at} it is {found[k][at]!r}, not {expected[k][at]!r}"
            )
    return None
