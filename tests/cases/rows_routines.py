"""Sorting, statistics, calculus, polynomials, rearranging and the other routines."""

import numpy as np
from case_table import case, index, mask, real, signed

GAPS = np.where([[0, 1, 0], [0, 0, 0]], np.nan, 0).astype(np.float32)


def rising(length):
    return lambda rng: np.cumsum(rng.uniform(0.1, 0.3, length))


def each(names, *args, **kwargs):
    """One row that calls several functions of one array."""

    def calls(*arrays):
        return [getattr(np, name)(*arrays, *args, **kwargs) for name in names.split()]

    calls.__qualname__ = "+".join(names.split()[:3])
    return calls


def written(write):
    def writes(x, *others):
        y = x.copy()
        write(y, *others)
        return y

    writes.__qualname__ = "+".join(name for name in write.__code__.co_names if name != "np")
    return writes


case(each("sort argsort"), signed(19))
case(lambda x: (np.partition(x, 1)[1], np.argpartition(x, 1)[1], x.argpartition(2)[2]), signed(3))
case(written(lambda y: (y[0].sort(), y[1].partition([0, 1]))), signed(2, 3))
case(lambda x, i: np.lexsort((x, i)), signed(6), index(6, below=2))
case(lambda a, x: (np.searchsorted(a, x), np.digitize(x, a)), rising(5), real(17))
case(lambda i, j: (np.isin(i, j), np.count_nonzero(i)), index(5, below=4), index(3, below=4))
case(each("median ptp", 1), signed(2, 4))
case(lambda x, q: (np.quantile(x, q), np.percentile(x, 30)), signed(5), real(2))
case(lambda x: each("nanquantile nanpercentile", 0.4, 1)(x + GAPS), signed(2, 3))
case(lambda x: each("nanmedian nanmax nanmin nanargmax nanargmin", 1)(x + GAPS), signed(2, 3))
case(lambda x: each("nansum nanprod nancumsum nancumprod", 1)(x + GAPS), signed(2, 3))
case(lambda x: each("nanmean nanvar nanstd", 1)(x + GAPS), signed(2, 3))
case(lambda x, w: (np.average(x, 1, w), np.cov(x, aweights=w)), signed(2, 4), real(4))
case(np.corrcoef, signed(2, 4))
case(each("cumulative_sum cumulative_prod", include_initial=True), signed(3))
case(lambda i, w: np.bincount(i, w, 4), index(17, below=4), signed(17))
case(lambda x, w: (np.histogram(x, 3, weights=w), np.histogram_bin_edges(x, 2)), real(6), real(6))
case(lambda x, w: np.histogramdd(x, 2, [(0, 1)], True, w)[0], real(3, 1), real(3))
case(lambda x, y: np.histogram2d(x, y, [0, 0.5, 1])[0], real(2), real(2))

case(each("diff ediff1d gradient trapezoid"), signed(17))
case(
    lambda y, x: (np.gradient(y, 4 * x.real, edge_order=2), np.trapezoid(y, x)),
    signed(4),
    rising(4),
)
case(lambda x: np.unwrap(x, period=1), signed(5))
case(lambda x, xp, fp: np.interp(x, xp, fp), real(17, low=0, high=1), rising(4), signed(4))
case(each("convolve correlate", "same"), signed(17), signed(3))
case(np.convolve, signed(36), signed(36))
case(each("polyval polyadd polysub polymul"), signed(3), signed(2))
case(lambda x, c: np.polynomial.polynomial.polyval(x, c), signed(3), signed(3, 2))
case(np.polyval, signed(34), signed(2))
case(each("polyder polyint poly vander"), signed(3))
case(lambda x, y: np.polyfit(4 * x - 2, y, 1, cov=True), rising(3), signed(3))

case(each("pad", 2), signed(2, 17))
case(lambda x: [np.pad(x, (2, 4), mode) for mode in ("reflect", "edge", "mean")], signed(3))
case(each("tile repeat resize delete", 2), signed(2, 3))
case(lambda x, y: (np.insert(x, 1, y, 0), np.block([[x, x], [y, y]])), signed(2, 3), signed(3))
case(each("flipud fliplr rot90 diag diagflat tril triu"), signed(2, 3))
case(each("hsplit vsplit dsplit rollaxis", 2), signed(2, 2, 2))
case(np.diag, signed(17))
case(
    lambda x: [x[i] for i in each("diag_indices_from tril_indices_from triu_indices_from")(x)],
    signed(2, 2),
)
case(each("kron cross"), signed(2, 3), signed(3))
case(each("linspace logspace geomspace", 4), real(), real(2))
case(lambda x, y: (np.linalg.cross(x, y), np.linalg.outer(x, y)), signed(3), signed(3))
case(lambda x: (np.linalg.trace(x), np.linalg.diagonal(x), np.linalg.vecdot(x, x)), signed(2, 2))
case(lambda x: np.linalg.tensordot(x, x) * len(np.einsum_path("ij,jk", x, x)[0]), signed(2, 2))
case(lambda x: np.lib.stride_tricks.sliding_window_view(x, 2), signed(4))
case(np.meshgrid, signed(2), signed(3))
case(lambda x, i: x[np.ix_(i, i)], signed(3, 3), index(2, below=3))
case(lambda i: np.ravel_multi_index(np.unravel_index(i, (2, 3)), (3, 4)), index(4, below=6))
case(lambda x, i: np.take_along_axis(x, i, 1), signed(2, 3), index(2, 2, below=3))
case(lambda x, i: (np.choose(i, x), i.choose(x)), signed(2, 3), index(3, below=2))
case(lambda x: (np.compress([1, 0], x), x.compress([0, 1]), np.extract([1, 1], x)), signed(3))
case(lambda x, y: np.select([x > 0, y > 0], [x * y, y], x), signed(5), signed(5))
case(lambda x: np.piecewise(x, [x > 0], [np.sqrt, np.square]), signed(5))
case(lambda x: np.apply_along_axis(np.cumprod, 1, x), signed(33, 2))
case(lambda x: np.apply_over_axes(np.prod, x, 0), signed(2, 2))
case(written(lambda y, v: np.fill_diagonal(y, v)), signed(3, 3), signed(2))
case(written(lambda y, i, v: (np.put(y, i, v), y.put(0, 1))), real(4), index(2, below=4), real(2))
case(written(lambda y, m, v: (np.putmask(y, m, v), np.place(y, ~m, v))), real(4), mask(4), real(2))
case(written(lambda y, i: np.put_along_axis(y, i, 2, 1)), real(2, 3), index(2, 1, below=3))

case(each("sinc angle fix nan_to_num real_if_close"), signed(5, low=0.05))
case(np.i0, signed(3))
case(each("isposinf isneginf isreal iscomplex"), signed(2))
case(each("isclose allclose array_equal array_equiv"), signed(2), signed(2))
case(lambda x: x * np.can_cast(x, np.float64), signed(2))
