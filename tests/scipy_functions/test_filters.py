"""scipy.ndimage and scipy.signal with traced data, weights and coordinates."""

import numpy as np
import pytest
from against_scipy import POINT, assert_every_transform, assert_first_order, flat, largest_array
from numpy.testing import assert_allclose
from scipy import ndimage, signal

import funcgrad as fg

IMAGE, KERNEL, SERIES = map(np.random.default_rng(0).normal, [0] * 3, [1] * 3, [(5, 6), (7, 6), 50])
MODES = "constant grid-constant nearest mirror reflect wrap grid-wrap".split()
SOS = signal.butter(3, 0.3, output="sos")


def assert_same(f, *args, rtol=1e-11):
    for found, expected in zip(
        *map(fg.tree.leaves, (fg.trace(f)(*args)(*args), f(*args))), strict=True
    ):
        assert_allclose(found, expected, rtol=rtol, atol=rtol, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_map_coordinates_on_between_and_far_from_the_elements(mode):
    def f(x, points):
        return [
            ndimage.map_coordinates(x[:size], points, order=order, mode=mode, cval=0.3)
            for order, size in [(0, 5), (1, 1), (1, 5), (2, 50), (3, 2), (3, 50), (4, 5), (5, 50)]
        ]

    assert_same(f, SERIES, np.arange(-120, 120, 0.25)[None])


@pytest.mark.parametrize(("mode", "order"), [("constant", 3), ("nearest", 1), ("grid-wrap", 2)])
def test_resampling(mode, order):
    options = {"mode": mode, "order": order}

    def f(p):
        image, matrix = np.sin(p[0] * IMAGE), [[p[0], 0.2, 0.35], [0.1, p[1], -0.45]]
        return flat(
            ndimage.shift(IMAGE, p, cval=p[0], **options),
            ndimage.affine_transform(image, matrix, **options),
            ndimage.rotate(image, 90, **options),
            ndimage.rotate(IMAGE, 33 * p[0], reshape=False, **options),
            ndimage.zoom(image, (1.7, 2), **options),
            ndimage.map_coordinates(SERIES * p[1], [20.5 * p], **options),
        )

    assert_first_order(f, POINT, 1e-7)


def test_the_last_element_has_the_slope_from_inside():
    ramp = 2 * np.arange(4.0)
    slopes = fg.grad(lambda x: ndimage.map_coordinates(ramp, [x], order=1).sum())(np.arange(4.0))
    assert_allclose(slopes, 2)


@pytest.mark.parametrize("mode", ["constant", "mirror", "reflect"])
def test_linear_filters(mode):
    def f(p):
        x, weights, ends = np.sin(p[0] * IMAGE), KERNEL + p[1], {"mode": mode, "cval": p[0]}
        return flat(
            ndimage.convolve(x, weights, origin=(0, 1), **ends),
            ndimage.correlate(x, weights[:2, :3], origin=(-1, 1), **ends),
            ndimage.convolve1d(x, weights[0, :4] * 1j, 0, origin=1, **ends),
            ndimage.gaussian_filter(x, (4 * p[1], 0.5), (1, 2), **ends),
            ndimage.uniform_filter(x, (4, 3), origin=(1, -1), **ends),
            ndimage.gaussian_laplace(x, 0.8 * p[0], **ends),
            ndimage.gaussian_gradient_magnitude(x, (1, 0.5), **ends),
            ndimage.laplace(x, **ends) + ndimage.sobel(x, 0, **ends),
        )

    assert_first_order(f)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_a_gaussian_whose_radius_only_the_run_knows(mode):
    def f(sigma):
        return ndimage.gaussian_filter(IMAGE, [sigma, 1], (1, 0), mode=mode, cval=0.3)[1, 2]

    sigmas = np.array([0, 0.7, 4.2])
    values, slopes = fg.vmap(fg.value_and_grad(f))(sigmas)
    assert_allclose(values, [f(x) for x in sigmas])
    assert_allclose(slopes[1:], [(f(x + 1e-6) - f(x - 1e-6)) / 2e-6 for x in sigmas[1:]], 1e-6)


def test_a_zero_weight_hides_a_nan_and_has_a_slope():
    holed = np.where(IMAGE > 1, np.nan, IMAGE)
    assert_same(lambda weights: ndimage.convolve(holed, weights), np.eye(3))
    slopes = fg.grad(lambda weights: ndimage.correlate(IMAGE, weights)[1, 1])(np.eye(3))
    assert_allclose(slopes, IMAGE[:3, :3])


def test_dtypes_and_outputs():
    def f(x, counts):
        blurred = np.zeros((5, 6))
        ndimage.gaussian_filter(counts, 1, output=blurred)
        whole = ndimage.convolve(counts, np.ones((3, 3), int)), signal.convolve(counts, counts)
        singles = ndimage.shift(x, 0.3), signal.fftconvolve(x, x), signal.lfilter(x[0], x[1], x)
        return blurred, whole, singles, signal.lfilter([1, 2], [2.0, 1], counts)

    assert_same(f, IMAGE.astype(np.float32), (IMAGE > 0).astype(np.uint8), rtol=1e-4)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(mode):
    def f(p):
        x, y, found = np.sin(p[0] * IMAGE), KERNEL[:2, :3] + p[1], []
        for a, b in [(x, y), (y, x), (x[0], y[0] * 1j), (y[0], x[0])]:
            found += [signal.correlate(a, b, mode), signal.convolve(a, b, mode, "fft")]
        return flat(
            found,
            signal.fftconvolve(x, y[:1], mode, axes=1),
            signal.convolve2d(x, y, mode, fillvalue=p[0]),
            signal.correlate2d(x, y, mode, "symm"),
            signal.convolve2d(y, x[:3, :4], mode, "wrap"),
        )

    assert_first_order(f)


def test_recursive_filters():
    def f(p):
        x, b, a = np.sin(p[0] * KERNEL), [1, p[1], 0.3], [2, -p[0]]
        sos = SOS * np.array([p[1], 1, 1, 1, p[0], 1])
        return flat(
            signal.lfilter(b, a, x, 0, x[:2, :1]),
            signal.lfilter(b, 2, x, zi=x[:, :2]),
            signal.lfilter(SERIES[:40], a, x[0]),
            signal.sosfilt(sos, x, 0, np.ones((2, 2, 6)) * p[0]),
            signal.filtfilt(b, a, x, padlen=2),
            signal.sosfiltfilt(sos, SERIES[:14]),
            signal.freqz(b, a, 4, fs=2),
            signal.hilbert(x),
            signal.hilbert(x, axis=0),
            signal.savgol_filter(x, 5, 2, 1, p[1]),
        )

    assert_first_order(f)


def test_a_long_signal_is_filtered_in_a_kernel():
    def f(p):
        return signal.lfilter([1, p[1]], [1, -p[0]], np.tile(SERIES, 400))[-3:]

    assert "call" in str(fg.trace(f)(POINT))
    assert_first_order(f)


def test_every_transform():
    def f(p):
        moved = ndimage.map_coordinates(IMAGE, [p, p[::-1] * 2], order=1)
        filtered = signal.lfilter([1], [1, -p[0]], signal.fftconvolve(SERIES[:6], moved))
        return ndimage.gaussian_filter1d(filtered, p[1])[2]

    assert_every_transform(f)


def test_memory_does_not_grow_with_the_kernel():
    def f(p):
        x = np.ones((100, 100)) * p[0]
        y = ndimage.convolve(x, np.ones((21, 21)) * p[1]) + ndimage.gaussian_filter(x, 20)
        return np.sum(y**2)

    assert largest_array(f, POINT) < 4 * 100**2


def test_what_is_lacking_is_refused_by_name():
    for name, f in {
        "round this result to uint8": lambda p: ndimage.shift(np.ones(5, np.uint8), p),
        "median_filter": lambda p: ndimage.median_filter(p * IMAGE, 3),
        "gust": lambda p: signal.filtfilt([1], [1, p], SERIES, method="gust"),
        "medfilt": lambda p: signal.medfilt(p * SERIES),
    }.items():
        with pytest.raises(fg.TracingError, match=name):
            fg.grad(f)(0.5)


@pytest.mark.parametrize(("sigma", "kind"), [(-1.0, ValueError), (0.0, ZeroDivisionError)])
def test_a_bad_sigma_raises_as_in_scipy(sigma, kind):
    def f(sigma):
        return ndimage.gaussian_filter1d(np.arange(4.0), sigma)[0]

    for function in f, fg.grad(f), fg.jit(f):
        with pytest.raises(kind):
            function(sigma)
