"""Fourier, cosine and sine transforms against NumPy and SciPy, and their transposes."""

import itertools

import numpy as np
import pytest
import scipy.fft

import funcgrad as fg

RNG = np.random.default_rng(0)
NORMS = None, "ortho", "forward"
REAL = RNG.normal(size=(3, 4, 5))
COMPLEX = REAL + 1j * RNG.normal(size=REAL.shape)


def assert_same_linear_map(function, x, **options):
    """The value is the library's, and so is the transpose, by Re(c · f(t)) = Re(fᵀ(c) · t)."""
    expected = function(x, **options)
    found, pullback = fg.vjp(lambda x: function(x, **options), x)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), options
    tolerance = 200 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(
        found, expected, 0, tolerance * abs(expected).max(), err_msg=str(options)
    )
    if x.dtype in (np.float64, np.complex128):
        c, t = (RNG.normal(size=(*y.shape, 2)) @ [1, 1j] for y in (expected, x))
        c, t = (z if np.iscomplexobj(y) else z.real for z, y in ((c, expected), (t, x)))
        pairing = np.sum(pullback(c)[0] * t).real
        assert pairing == pytest.approx(np.sum(c * function(t, **options)).real, 1e-10), options


def inputs_of(name):
    return [REAL] if name.startswith(("rfft", "ihfft")) else [REAL, COMPLEX]


@pytest.mark.parametrize("module", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_along_one_axis(module, name):
    function = getattr(module, name)
    for x in inputs_of(name):
        for (n, axis), norm in zip(
            itertools.product([None, 1, 2, 3, 7, 12], [0, 1, -1]), itertools.cycle((*NORMS, None))
        ):
            assert_same_linear_map(function, x, n=n, axis=axis, norm=norm)
        assert_same_linear_map(function, x.astype(x.dtype.char.replace("d", "f").replace("D", "F")))


@pytest.mark.parametrize("module", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_along_several_axes(module, name):
    choices = [{}, {"axes": (2, 0)}, {"s": (6, 3), "axes": (0, 1)}, {"s": (-1, 7), "axes": (2, 1)}]
    if module is np.fft:
        choices.append({"s": (3, 6, 5), "axes": (1, 1, 0)})
    else:
        choices.append({"s": (2, 9)})
    for function in filter(None, (getattr(module, name + suffix, None) for suffix in "2n")):
        for x, options, norm in itertools.product(inputs_of(name), choices, NORMS):
            assert_same_linear_map(function, x, **options, norm=norm)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(name, type):
    one, several = getattr(scipy.fft, name), getattr(scipy.fft, name + "n")
    for norm, orthogonalize in itertools.product(NORMS, [None, False, True]):
        options = {"type": type, "norm": norm, "orthogonalize": orthogonalize}
        assert_same_linear_map(one, REAL, **options, n=7, axis=1)
        assert_same_linear_map(several, REAL, **options, s=(2, 6), axes=(0, 2))
    assert_same_linear_map(one, COMPLEX, type=type)
    assert_same_linear_map(several, REAL.astype(np.float32), type=type)
    if (name[-3:], type) != ("dct", 1):
        assert_same_linear_map(one, REAL, type=type, n=1, norm="ortho")


@pytest.mark.parametrize("function", [scipy.fft.fht, scipy.fft.ifht])
def test_hankel_transforms(function):
    for x, bias in itertools.product([REAL, REAL[..., :4]], [0.0, 0.3]):
        assert_same_linear_map(function, x, dln=0.4, mu=0.5, offset=0.1, bias=bias)


def test_integers_lists_shifts_and_frequencies():
    def mixed(k, x, d):
        shifted = scipy.fft.ifftshift(np.fft.fftshift(k, axes=1))
        out = np.zeros(3, complex)
        np.fft.fft([x, 2 * x, 1.0], out=out)
        return np.fft.fft(k), scipy.fft.dct(k), shifted, out, scipy.fft.rfftfreq(7, d)

    args = np.arange(15).reshape(3, 5), 0.5, 0.1
    for found, expected in zip(fg.jit(mixed)(*args), mixed(*args), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-13, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.fft.fft(x, 0),
        lambda x: np.fft.fft(x, axis=3),
        lambda x: np.fft.fft(x, norm="both"),
        lambda x: np.fft.fft(x[..., :0]),
        lambda x: np.fft.rfft(x * 1j),
        lambda x: np.fft.irfft(x[..., :1]),
        lambda x: np.fft.fftn(x, s=(2, 2), axes=(0,)),
        lambda x: scipy.fft.fftn(x, axes=(0, 0)),
        lambda x: scipy.fft.fft2(x[0, 0]),
        lambda x: scipy.fft.rfft(x * 1j),
        lambda x: scipy.fft.irfft(x[..., :1]),
        lambda x: scipy.fft.dct(x, 5),
        lambda x: scipy.fft.dct(x, 1, n=1),
    ],
)
def test_bad_arguments_raise_as_in_the_library(call):
    with pytest.raises(Exception) as plain:
        call(REAL)
    with pytest.raises(plain.type):
        fg.jit(call)(REAL)


def test_a_kernel_transforms_in_a_loop_and_leaves_its_arguments_alone():
    def propagate(z, phase):
        for _ in range(3):
            z = np.fft.ifft(np.fft.fft(z) * np.exp(1j * phase)) * np.exp(0.1j * abs(z))
        return z

    def looped(z, phase):
        def step(_, z):
            return np.fft.ifft(np.fft.fft(z) * np.exp(1j * phase)) * np.exp(0.1j * abs(z))

        return fg.fori_loop(0, 3, step, z)

    z, phase = RNG.normal(size=(37, 2)) @ [1, 1j], RNG.normal(size=37)
    before = z.copy()
    np.testing.assert_allclose(fg.jit(looped)(z, phase), propagate(z, phase), atol=1e-13)
    np.testing.assert_array_equal(z, before)
    found = fg.jit(fg.grad(lambda *args: looped(*args)[3].real, (0, 1)))(z, phase)
    expected = fg.grad(lambda *args: propagate(*args)[3].real, (0, 1))(z, phase)
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, atol=1e-13)
