"""The routines' values, dtypes and exceptions against NumPy's, over their options."""

import numpy as np
import pytest
from against_numpy import NUMPY, assert_same_outcome, assert_same_result, numbered
from scipy import special

from funcgrad.frontend.tracer.overrides import find_override, overridden

NAN, INF = np.nan, np.inf
AWKWARD = np.array([[3, NAN, -INF, 1, 1], [NAN, NAN, NAN, NAN, NAN], [2, 0, INF, 2, -1]])
SAMPLES = [
    *(numbered(3, 4, dtype=dtype) for dtype in (float, np.float32, np.int32)),
    numbered(6) % 4,
    numbered(2, 3, 2),
    numbered(1),
    np.zeros(0),
    np.float64(2),
    AWKWARD,
]


def written(write):
    def function(x):
        y = np.copy(x)
        write(y)
        return y

    return function


def source_line(function):
    return f"line {function.__code__.co_firstlineno}"


OF_ONE_ARRAY = [
    lambda x: (np.sort(x, None), np.argsort(x, None, stable=True)),
    lambda x: (np.sort(x), np.sort(x, 0), np.argsort(x, 0, "stable")),
    lambda x: np.sort(x, kind="bubble"),
    lambda x: np.partition(x, 2, 1)[:, 2] if np.size(x) > 1 else x,
    lambda x: np.lexsort((x, x > 2), 0) if x.ndim else x,
    lambda x: [np.searchsorted(np.sort(x, None), x, side) for side in ("left", "right")],
    lambda x: np.searchsorted(x, 2.5, sorter=np.argsort(x)),
    lambda x: [np.digitize(x, bins, on) for bins in ([1, 2, 5], [5, 2, 1]) for on in (True, False)],
    lambda x: np.digitize(x, [1, 3, 2]),
    lambda x: (np.count_nonzero(x), np.isin(x, [2, 0, 9]), np.isin(x, [], invert=True)),
    lambda x: (np.median(x), np.nanmedian(x, keepdims=True)),
    lambda x: (np.median(x, -1), np.nanmedian(x, 0), np.median(x, (0, -1), keepdims=True)),
    lambda x: (np.quantile(x, 0.25), np.percentile(x, [[0, 50], [75, 100]], keepdims=True)),
    lambda x: (np.nanquantile(x, [0.5, 0.75], 1), np.nanpercentile(x, 25, 0)),
    lambda x: np.quantile(np.append(x, 1), 1.5),
    lambda x: (np.nansum(x), np.nanprod(x, 0), np.nancumsum(x), np.nancumprod(x, -1)),
    lambda x: (np.nanmax(x), np.nanmin(x, -1, keepdims=True), np.nanmax(x, 0, initial=2)),
    lambda x: np.nanmin(np.atleast_1d(x), where=x > 2, initial=9),
    lambda x: (np.nanargmax(x), np.nanargmin(x, keepdims=True)),
    lambda x: np.nanargmax(x, 1),
    lambda x: (np.nanmean(x), np.nanvar(x, where=x < 9), np.nanstd(x, ddof=1)),
    lambda x: (np.nanmean(x, 1), np.nanvar(x, 1, ddof=4), np.nanstd(x, 1, keepdims=True)),
    lambda x: (np.ptp(x), np.ptp(x, -1, keepdims=True)),
    lambda x: np.average(x, 1, returned=True),
    lambda x: np.average(x, (1, 0), numbered(4, 3), True, keepdims=True),
    lambda x: np.average(x, weights=[1, 2, 3]),
    lambda x: (np.cov(x), np.cov(x, x + 1, bias=True), np.cov(x, rowvar=False, ddof=2)),
    lambda x: np.cov(x, fweights=[1, 2, 0, 1], aweights=[1, 0.5, 2, 4]) if x.size == 12 else x,
    lambda x: (np.corrcoef(x), np.corrcoef(x, x * x, dtype=np.float32)),
    lambda x: np.cumulative_sum(x, include_initial=True),
    lambda x: np.cumulative_prod(x, axis=-1, include_initial=True, dtype=float),
    lambda x: (*np.histogram(x, 4), *np.histogram(x, 2, (1, 5), weights=x)),
    lambda x: np.histogram(x, [0, 1, 2, 10], density=True),
    lambda x: np.histogram2d(np.ravel(x), np.ravel(x) % 3, (2, [0, 1, 4]), density=True),
    lambda x: np.histogramdd(x, 2, [(0, 8)] * 4)[0],
    lambda x: np.bincount(np.ravel(x > 2), np.ravel(x), 3) if x.size else x,
    lambda x: np.bincount(np.ravel(x), minlength=20),
    lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x > 2), np.diff(x, prepend=0, append=x)),
    lambda x: (np.ediff1d(x), np.ediff1d(x, [1, 2], 3)),
    lambda x: np.gradient(x),
    lambda x: np.gradient(x, 0.5, axis=-1, edge_order=2) if np.ndim(x) != 2 else x,
    lambda x: np.gradient(x, [0, 1, 3], np.array([0, 0.5, 1, 3])),
    lambda x: (np.trapezoid(x), np.trapezoid(x, x * x, axis=0), np.trapezoid(x, dx=0.5)),
    lambda x: np.trapezoid(x, [0, 1, 5], axis=0),
    lambda x: (np.unwrap(x), np.unwrap(x, axis=0, period=4), np.unwrap(x, 5, period=3)),
    lambda x: np.interp(x, [1, 2, 2, 4, 8], [0, 3, 5, -INF, -INF], left=7),
    lambda x: (np.interp(x, [2], [5], 1, 9), np.interp(x, [7, 1, 3.5], [1, 2, 4], period=5)),
    lambda x: np.interp([0, 1, 2.5, 9], np.cumsum(x), x, right=-1),
    lambda x: (np.polyval([1, -2, 3], x), np.polyval(np.ravel(x), 2)),
    lambda x: np.polyval(numbered(40), x / 16),
    lambda x: (np.polyadd(np.ravel(x), [1, 2]), np.polysub([1, 2], np.ravel(x))),
    lambda x: (np.polyder(np.ravel(x), 2), np.polyint(np.ravel(x), 2, [1, 2])),
    lambda x: np.polymul(np.append(1, x), [0, 1, 2]),
    lambda x: np.linalg.cross(x, x * x, axis=0) if np.ndim(x) else x,
    lambda x: (np.linalg.trace(x, offset=1), np.linalg.diagonal(x), np.linalg.vecdot(x, x, axis=0)),
    lambda x: (np.linalg.outer(x, [1, 2]), np.linalg.tensordot(x, x, axes=1)),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 3)),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 2), (0, 0)),
    lambda x: np.lib.stride_tricks.sliding_window_view(x.T[::-1], 2, 0)[::2, 1:].swapaxes(0, 2),
    lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), 4)[1::3].reshape(-1, 2, 2)[1, 1],
    lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), 4)[[3, 1]].ravel()[2],
    lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), 3)[::3].ravel()[4],
    lambda x: (np.vander(x), np.vander(x, 3, True), np.poly(x)),
    lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 1, 3)), np.tile(x, 0)),
    lambda x: (np.repeat(x, 2), np.repeat(x, [3], -1)),
    lambda x: x.repeat([2, 0, 1], 0),
    lambda x: (np.resize(x, (5, 3)), np.resize(x, 2)),
    lambda x: (np.delete(x, -1), np.delete(x, slice(1, None, 2))),
    lambda x: np.delete(x, [0, 2], -1),
    lambda x: (np.insert(x, 1, 7), np.insert(x, [1, 0, 1], [7, 8, 9]), np.insert(x, [1], [7, 8])),
    lambda x: (np.insert(x, 1, [7, 8, 9], 1), np.insert(x, slice(1, 3), [[7], [8]], 0)),
    lambda x: (np.flipud(x), np.fliplr(x), np.rollaxis(x, 1), np.rollaxis(x, 0, 2)),
    lambda x: [np.rot90(x, k, (-1, 0)) for k in range(-1, 4)],
    lambda x: np.hsplit(x, [1]),
    lambda x: np.vsplit(x, 3),
    lambda x: np.dsplit(x, 2),
    lambda x: (np.block([[x, x], [x, x]]), np.block([x, x]), np.block([[[x]]])),
    lambda x: np.block([[x], x]),
    lambda x: [np.diag(x, k) for k in (-2, 0, 1)],
    lambda x: (np.diagflat(x, -1), np.tril(x, 1), np.triu(x), np.triu(x > 2, -1)),
    lambda x: (*np.triu_indices_from(x, 1), *np.tril_indices_from(x)),
    lambda x: np.diag_indices_from(x),
    lambda x: (np.kron(x, [[1, 2], [3, 4]]), np.kron([1, 2], x), np.kron(x, x)),
    lambda x: (np.cross(x, [1, 2, 4], axisa=0), np.cross(x, x * x, axis=0)),
    lambda x: (np.cross(x, [1, 2]), np.cross(x, [1, 2, 4], axisc=0)),
    lambda x: (*np.linspace(x, 20, 5, retstep=True), np.linspace(0, x, 4, False, axis=-1)),
    lambda x: (np.linspace(x, 2, 1), np.linspace(x, 2, 0), np.linspace(x, 30, 3, dtype=float)),
    lambda x: (np.logspace(0, x, 3, base=2), np.logspace(0, 2, 3, base=x, axis=-1)),
    lambda x: (np.geomspace(x, 64, 4), np.geomspace(-1, -x, 2, False, axis=-1)),
    lambda x: (*np.meshgrid(x, [1, 2], x), *np.meshgrid(x, x, sparse=True, indexing="ij")),
    lambda x: np.ix_(x, []) if x.size else x,
    lambda x: (*np.unravel_index(x, (4, 5)), *np.unravel_index(x, (2, 4, 2), "F")),
    lambda x: np.ravel_multi_index((x, 2), (5, 3), ("wrap", "clip"), "F") if x.size else x,
    lambda x: np.ravel_multi_index((x, 2), (5, 3)) if x.size else x,
    lambda x: (np.take(x, [-9, 50], mode="wrap"), x.take([-1, 9], 0, None, "clip")),
    lambda x: np.take_along_axis(x, np.argsort(x, 0, "stable")[:1], 0),
    lambda x: np.take_along_axis(x, np.array([5, -1]), None),
    lambda x: (np.choose(x > 2, [x, 7]), np.choose([[1], [5]], [x, -x], mode="wrap")),
    lambda x: np.choose(2, [x, x]) if x.size else x,
    lambda x: (np.select([x > 4, x > 2], [x, 0.5], -1), np.select([x > 1], [3])),
    lambda x: np.piecewise(x, [x < 3, x > 5], [lambda y: -y, 4, np.square]),
    lambda x: np.piecewise(x, x > 2, [lambda y, k: y * k], 1.5) if x.size else x,
    lambda x: np.piecewise(x / 4, [x > 2], [special.erf, special.j0]),
    lambda x: (np.apply_along_axis(np.sum, 0, x), np.apply_along_axis(np.diag, -1, x, k=1)),
    lambda x: np.apply_along_axis(np.cumsum, 0, np.tile(np.ravel(x), (3, 7))),
    lambda x: np.apply_over_axes(np.sum, x, [0, -1]),
    lambda x: (np.sinc(x / 13), np.angle(x - 3), np.angle(x - 3, True), np.fix(x / -2)),
    lambda x: (np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2, neginf=3)),
    lambda x: (np.isposinf(x), np.isneginf(x), np.isreal(x), np.iscomplex(x), np.real_if_close(x)),
    lambda x: (np.isclose(x, 2, 0.5), np.isclose(x, x), np.allclose(x, x, equal_nan=True)),
    lambda x: (np.array_equal(x, x), np.array_equal(x, x, True), np.array_equal(x, [1, 2])),
    lambda x: (np.array_equiv(x, [x, x]), np.array_equiv(x, [1] * 7)),
    written(lambda y: y.sort(0)),
    written(lambda y: np.fill_diagonal(y.T, [7, 8], wrap=True)),
    written(lambda y: np.fill_diagonal(y, 0)),
    written(lambda y: np.put(y.T, [0, -1, 2], [7, 8])),
    written(lambda y: y.put([30, -2], 7, "clip")),
    written(lambda y: np.putmask(y, y > 2, [7, 8, 9])),
    written(lambda y: np.place(y, y > 2, [7, 8, 9])),
    written(lambda y: np.put_along_axis(y, np.argmax(y, -1, keepdims=True), 0, -1)),
    written(lambda y: np.nan_to_num(y, copy=False)),
]
NEEDING_VALUES = [
    lambda x: (np.unique(x), *np.unique(x, True, True, True)),
    lambda x: np.unique(x > 4, return_counts=True, axis=1),
    lambda x: np.unique(x // 8, axis=0),
    lambda x: (*np.unique_all(x), *np.unique_counts(x), *np.unique_inverse(x)),
    lambda x: (np.union1d(x, [2, 50]), np.setdiff1d(x, [2, 3]), np.setxor1d(x, [2, 50])),
    lambda x: np.intersect1d(x, [3, 2, 50, 2], return_indices=True),
    lambda x: (np.flatnonzero(x > 2), np.argwhere(x > 2), np.extract(x > 2, x)),
    lambda x: x.compress(np.ravel(x)[:2] > 2, 0),
    lambda x: np.repeat(x, np.ravel(x > 2) * 2),
    lambda x: np.bincount(np.ravel(x > 2) * 3),
    lambda x: np.histogram(x, "sturges"),
    lambda x: [np.trim_zeros(np.ravel(x) * np.ravel(x > 2), side) for side in ("fb", "f", "b")],
    lambda x: (np.polymul(np.append(0, x), [1, 2]), *np.polydiv(np.append(1, x), [2, 1])),
    lambda x: np.piecewise(x, [x > 2], [lambda y: y - y.max(), 0]),
    lambda x: np.piecewise(x, [x > 2], [lambda y: y * len(y), 0]),
]
if NUMPY >= "2.2.0":
    NEEDING_VALUES.append(
        lambda x: [np.trim_zeros(np.pad(np.atleast_2d(x), 1), axis=k) for k in (0, -1, None)]
    )


@pytest.mark.parametrize("function", OF_ONE_ARRAY, ids=source_line)
def test_routines_agree_with_numpy(function):
    for x in SAMPLES:
        assert_same_outcome(function, x)


@pytest.mark.parametrize("function", NEEDING_VALUES, ids=source_line)
def test_shapes_that_depend_on_values_work_where_those_are_known(function):
    assert sum(assert_same_outcome(function, x, known=True) for x in SAMPLES) > 2
    with pytest.raises(TypeError, match=r"test_routines\.py:\d+.*not known under jit"):
        assert_same_outcome(function, SAMPLES[0])


METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
weibull linear median_unbiased normal_unbiased lower higher midpoint nearest unknown""".split()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_of_quantiles(method):
    levels = np.linspace(0, 1, 17)
    for x in (numbered(2, 4), numbered(2, 5, dtype=int), numbered(2, 1), AWKWARD[:, [0, 1, 3, 4]]):
        assert_same_outcome(lambda x, q: np.quantile(x, q, 1, method=method), x, levels)
        assert_same_outcome(lambda x: np.nanquantile(x, 0.25, 1, method=method), x)
    weights = np.array([0, 2, 1, 5])
    assert_same_outcome(
        lambda x: np.quantile(x, levels, 1, method=method, weights=weights), numbered(2, 4)
    )


PADDINGS = [
    *({"mode": mode} for mode in "constant edge wrap reflect symmetric linear_ramp typo".split()),
    *({"mode": mode, "stat_length": (2, 9)} for mode in ("mean", "median", "maximum", "edge")),
    {"mode": "minimum"},
    {"constant_values": ((1, 2), (3, 4))},
    {"mode": "linear_ramp", "end_values": (16, 32)},
    *({"mode": mode, "reflect_type": "odd"} for mode in ("reflect", "symmetric")),
]


@pytest.mark.parametrize("options", PADDINGS, ids=str)
def test_every_mode_of_padding(options):
    for x in (numbered(3, 4), numbered(1, 2, dtype=np.int32), np.zeros((0, 2))):
        for widths in (1, (2, 0), ((8, 4), (0, 16)), -1):
            assert_same_outcome(lambda x: np.pad(x, widths, **options), x)  # noqa: B023 (called at once)


@pytest.mark.parametrize("sizes", [(5, 3), (4, 7), (4, 4), (1, 1), (90, 41), (40, 70), (50, 49)])
@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_convolution_of_any_lengths(sizes, mode):
    def both(x, y):
        return np.convolve(x, y, mode), np.correlate(x, y, mode)

    x, y = (numbered(n) - 2 for n in sizes)
    assert_same_result(both, x + 2, y + 2)
    assert_same_result(both, x > 3, y > 30)
    for spoiler in (NAN, INF):
        x[len(x) // 3], y[-1] = spoiler, -spoiler
        assert_same_result(both, x, numbered(len(y)))
        assert_same_result(both, numbered(len(x)) - 9.5, y)


UFUNCS = [f for f in overridden() if isinstance(f, np.ufunc) and find_override(f.at)]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_the_methods_of_every_ufunc(ufunc):
    places = [2, 0, -1, 2]
    for x in (numbered(3, 2) / 4, numbered(3, 2, dtype=int) % 3 + 1):
        if ufunc.nin == 1:
            assert_same_outcome(written(lambda y: ufunc.at(y, places)), x)
            continue
        assert_same_outcome(written(lambda y: ufunc.at(y, places, y[:1] * 1)), x)
        if ufunc is np.ldexp:  # which cannot fold its own results
            continue
        assert_same_outcome(
            lambda x: (ufunc.reduce(x), ufunc.accumulate(x), ufunc.accumulate(x, 1)), x
        )
        assert_same_outcome(lambda x: ufunc.reduce(x, None, keepdims=True), x)
        assert_same_outcome(lambda x: ufunc.reduce(x, where=x > 1, initial=2), x)
        assert_same_outcome(lambda x: ufunc.reduce(x[:0]), x)
        # With AVX-512, NumPy's own power and arctan2 skip the middle of a longer segment.
        starts = [0, 2, 1] if ufunc in (np.power, np.arctan2) else [0, 2, 1, 0]
        assert_same_outcome(lambda x: ufunc.reduceat(x, starts), x)  # noqa: B023 (called at once)
