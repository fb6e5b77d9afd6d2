"""Derivatives of the routines at ties, zeros, knots and NaN; their costs; what they refuse."""

import mpmath
import numpy as np
import pytest

import funcgrad as fg

NAN, INF = np.nan, np.inf
KNOTS, HEIGHTS = np.array([0.0, 1, 2, 4]), np.array([0.0, 2, 8, 6])


def folded_at(ufunc, x):
    y = x[:2].copy()
    ufunc.at(y, [0, 0, 1], x[2:])
    return y @ [1, 10]


GRADIENTS = {
    "sort": (lambda x: np.sort(x) @ [1, 2, 6, 9], [5, 1, 5, 7], [4, 1, 4, 9]),
    "sort rows": (lambda x: np.sort(x)[1, 0], [[1, 2], [2, 2]], [[0, 0], [0.5, 0.5]]),
    "sort infinities": (lambda x: np.sort(x)[1], [INF, 1, INF, NAN], [0.5, 0, 0.5, 0]),
    "median": (np.median, [2, 2, 9, 2, 0], [1 / 3, 1 / 3, 0, 1 / 3, 0]),
    "even median": (np.median, [1, 1, 3, 4], [0.25, 0.25, 0.5, 0]),
    "quantile": (lambda x: np.quantile(x, 0.5), [3, 3, 1], [0.5, 0.5, 0]),
    "level on an element": (lambda q: np.quantile([0, 1, 4] + 0 * q, q), 0.5, 4),
    "nanmedian": (np.nanmedian, [NAN, 2, 2, 5], [0, 0.5, 0.5, 0]),
    "nanmax": (np.nanmax, [4, NAN, 4, 4, 1], [1 / 3, 0, 1 / 3, 1 / 3, 0]),
    "nanprod": (np.nanprod, [2, NAN, 0], [0, 0, 2]),
    "nanmean of nothing": (lambda x: np.nanmean(x, 1)[0], [[1, NAN], [NAN] * 2], [[1, 0], [0, 0]]),
    "nanstd": (np.nanstd, [2, NAN, 2], [0, 0, 0]),
    "running maximum": (
        lambda x: np.maximum.accumulate(x)[3],
        [2, 1, 2, 2],
        [1 / 3, 0, 1 / 3, 1 / 3],
    ),
    "maximum.at": (
        lambda x: folded_at(np.maximum, x),
        [3, 0, 3, 3, 1],
        [1 / 3, 0, 1 / 3, 1 / 3, 10],
    ),
    "fmin.at": (lambda x: folded_at(np.fmin, x), [NAN, 0, 3, 3, NAN], [0, 10, 0.5, 0.5, 0]),
    "multiply.at": (lambda x: folded_at(np.multiply, x), [2, 0, 0, 3, 5], [0, 50, 6, 0, 0]),
    "interp": (
        lambda x: np.interp(x, KNOTS, HEIGHTS).sum(),
        [-INF, -1, 0, 1, 1.5, 4, 5],
        [0, 0, 1, 4, 6, -0.5, 0],
    ),
    "interp's knots": (lambda xp: np.interp(1.0, xp, HEIGHTS), KNOTS, [0, -4, 0, 0]),
    "interp's heights": (lambda fp: np.interp([-1, 1, 9], KNOTS, fp).sum(), HEIGHTS, [1, 1, 0, 1]),
    "repeated knot": (lambda x: np.interp(x, [0, 1, 1, 2], [0, 2, 2, 8]), 1, 4),
    "corrcoef of 1": (lambda x: np.corrcoef(x, [1, 2, 4])[0, 1], [1, 2, 4], [0, 0, 0]),
    "nan_to_num": (lambda x: np.nan_to_num(x, posinf=1).sum(), [NAN, INF, 2], [0, 0, 1]),
    "empty linspace": (lambda x: np.linspace(1, x, 3).sum(), 1, 1.5),
    "piecewise": (lambda x: np.piecewise(x, [x > 0], [np.log, 0]).sum(), [-1, 0, 2], [0, 0, 0.5]),
}
HESSIANS = {
    "cumprod": (lambda x: np.cumprod(x).sum(), [0, 0, 5], [[0, 6, 0], [6, 0, 0], [0, 0, 0]]),
    "vander": (lambda x: np.vander(x, 4).sum(), [0], [[2]]),
    "nanvar": (np.nanvar, [1, NAN, 1], [[0.5, 0, -0.5], [0, 0, 0], [-0.5, 0, 0.5]]),
    "nanstd squared": (lambda x: np.nanstd(x) ** 2, [1, 1], [[0.5, -0.5], [-0.5, 0.5]]),
    "median": (lambda x: np.median(x) ** 2, [1, 1], [[0.5, 0.5], [0.5, 0.5]]),
    "interp": (lambda x: np.interp(x[0], [0, 1, 3], [0, 0, x[1]]), [1, 2], [[0, 0.25], [0.25, 0]]),
}


def assert_both_modes_give(function, x, expected):
    def both(x):
        return fg.jacrev(function)(x), fg.jacfwd(function)(x)

    x = np.array(x, float)
    for found in (*both(x), *fg.jit(both)(x)):
        np.testing.assert_allclose(found, expected, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    assert_both_modes_give(*GRADIENTS[name])


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name):
    function, x, expected = HESSIANS[name]
    assert_both_modes_give(fg.grad(function), x, expected)


def test_sinc_and_its_derivatives_are_accurate_near_zero():
    points, function = np.array([0, 1e-9, -1e-4, 0.1, 0.318, 0.319, 2.3]), np.sinc
    for order in range(4):
        with mpmath.workdps(60):
            expected = [float(mpmath.diff(mpmath.sincpi, x, order)) for x in points]
        np.testing.assert_allclose(fg.vmap(function)(points), expected, rtol=1e-13, atol=1e-40)
        function = fg.grad(function)


def test_repeats_share_the_derivative_of_a_unique_element():
    x = np.array([3.0, 1, 3])
    np.testing.assert_array_equal(fg.grad(lambda x: np.unique(x) @ [1, 4])(x), [2, 1, 2])
    np.testing.assert_array_equal(fg.grad(lambda x: np.unique_values(x).sum())(x), [0.5, 1, 0.5])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.int64, np.uint64, bool])
def test_the_compiled_sort_is_stable_with_nan_last(dtype):
    rng = np.random.default_rng(0)
    pool = [-3, -1, 0, 1, 2]
    if np.dtype(dtype).kind == "f":
        pool += [NAN, -NAN, INF, -INF, -0.0, 1e-40]
    arrays = [rng.choice(pool, (3, n)).astype(dtype) for n in (0, 1, 2, 3, 16, 17, 1000)]
    found = fg.jit(lambda arrays: [(np.argsort(x), np.sort(x)) for x in arrays])(arrays)
    for x, (order, ordered) in zip(arrays, found, strict=True):
        np.testing.assert_array_equal(order, np.argsort(x, stable=True))
        assert np.nan_to_num(ordered).tobytes() == np.nan_to_num(np.sort(x, stable=True)).tobytes()


def test_a_sort_inside_a_compiled_loop_sees_each_step():
    def step(x, _):
        return np.sin(3 * np.sort(x)), np.argsort(x)

    x = np.linspace(0, 3, 20)
    for order in fg.jit(lambda x: fg.scan(step, x, length=4)[1])(x):
        x, expected = step(x, None)
        np.testing.assert_array_equal(order, expected)


def test_windows_show_a_later_write():
    def total(x):
        y = x.copy()
        windows = np.lib.stride_tricks.sliding_window_view(y, 2)
        y[0] = 5
        return windows.sum()

    value, gradient = fg.value_and_grad(total)(np.ones(3))
    assert (value, gradient.tolist()) == (total(np.ones(3)), [0, 2, 1])


LENGTH = 10_000


@pytest.mark.parametrize(
    ("function", "growth"),
    [
        (np.median, 2),  # each element is compared with the two in the middle
        (lambda x: np.quantile(x, x, method="inverted_cdf", weights=x), 1),
        (lambda x: np.interp(x, x, x), 2),
        (lambda x: np.isin(x, x) * x, 1),
        (lambda x: np.histogram(x, LENGTH, weights=x)[0], 2),
        (lambda x: np.polyval(x, 0.5), 1),
        (lambda x: np.pad(x, LENGTH, "wrap"), 3),
        (lambda x: np.apply_along_axis(np.sin, 1, x[:, None]), 1),
        (lambda x: np.logaddexp.accumulate(x) + np.divide.accumulate(x), 1),
        (lambda x: np.maximum.reduceat(x, [0, 5]), 2),
        (lambda x: np.convolve(x, x), 3 * LENGTH**0.5),
        (lambda x: np.correlate(x, x[:-99]), 20),
    ],
)
def test_long_arrays_need_neither_long_programs_nor_square_matrices(function, growth):
    program = fg.trace(fg.grad(lambda x: np.sum(function(x))))(np.ones(LENGTH))._staged.program
    assert len(program.equations) < 1000
    sizes = [var.size for equation in program.equations for var in equation.outputs]
    assert max(sizes) <= growth * LENGTH + 2


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (np.packbits, fg.TracingError, "numpy.packbits is not supported"),
        (np.roots, ValueError, "cannot drop leading zeros"),
        (lambda x: np.histogram(x * 1j), fg.TracingError, "complex values"),
        (lambda x: np.interp(x, [0, 1j], [0, 1]), TypeError, "complex128"),
        (lambda x: np.pad(x, 1, print), fg.TracingError, "cannot call a function"),
        (lambda x: np.polyfit(x, x, 1, full=True), fg.TracingError, "full=True"),
        (lambda x: np.bincount(x.astype(int), minlength=2), ValueError, "Pass a minlength"),
        (lambda x: np.polymul(x, x), ValueError, "Use np.convolve"),
        (lambda x: np.quantile(x, x), ValueError, r"range \[0, 1\]"),
        (lambda x: np.average(x, weights=x - 1), ZeroDivisionError, "sum to zero"),
        (lambda x: np.fill_diagonal(x[None], 0), fg.TracingError, "writes to an argument"),
    ],
)
def test_errors_name_the_line_and_the_cause(function, error, message):
    with pytest.raises(error, match=rf"test_awkward_points\.py:\d+.*{message}"):
        fg.jit(function)(np.arange(3.0))
