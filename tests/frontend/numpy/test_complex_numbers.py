"""Complex arrays and scalars as Python and NumPy treat them, and the conventions of derivatives."""

import cmath
import copy
import pickle

import numpy as np
import pytest

import funcgrad as fg

Z = np.array([1 + 2j, -0.5 + 0.25j, 3 - 1j, -0.5 - 4j])
X = np.array([0.3, -1.2, 2.0, 0.7])


def assert_as_plain(function, *args):
    expected = fg.tree.leaves(function(*copy.deepcopy(args)))
    for run in (fg.jit(function), lambda *args: fg.vjp(function, *args)[0]):
        for x, y in zip(fg.tree.leaves(run(*args)), expected, strict=True):
            np.testing.assert_allclose(x, y, 1e-6 if x.itemsize < 16 else 1e-14, strict=True)


def test_promotion():
    def mixed(x, z, w):
        single = x.astype(np.float32)
        return single * 1j, single * w, single * z, z.astype("F") * 2.0, abs(z.astype("F")), w * 2

    assert_as_plain(mixed, X, Z, 0.5 - 1j)


def test_parts_are_views_that_can_be_written():
    def writes(z, x):
        z = z.copy()
        seen = z.imag[1:]
        z.real = x
        z.imag[::2] *= x[:2]
        z[3] += 1j
        grid = z.reshape(2, 2)
        grid.T.real[0] = 7
        apart = z.real.ravel()
        apart[0] = 9
        return z, seen, grid, apart

    def fills(x):
        out = np.zeros((2, 4), complex)
        early = out.imag[0]
        out.real = x
        out.imag[0, 1:] = x[1:] ** 2
        out[1].imag += x
        return out, early

    assert_as_plain(writes, Z, X)
    assert_as_plain(fills, X)
    np.testing.assert_allclose(fg.grad(lambda x: fills(x)[0].imag.sum())(X), [1, *(1 + 2 * X[1:])])
    with pytest.raises(fg.TracingError, match="argument"):
        fg.jit(lambda z: z.real.fill(0))(Z)
    with pytest.raises(TypeError, match="imaginary part"):
        fg.jit(lambda x: setattr(x.copy(), "imag", 1))(X)


def test_floats_can_be_viewed_as_complex_numbers():
    assert_as_plain(lambda x, z: (x.view(complex) ** 2, z.view(float)), X, Z)
    np.testing.assert_allclose(fg.grad(lambda x: np.sum(abs(x.view(complex)) ** 2))(X), 2 * X)


@pytest.mark.filterwarnings("ignore:complex.. argument:DeprecationWarning")
def test_pythons_complex_numbers():
    def scalars(w, t):
        z = complex(t, -t) * w + complex(w, w) + np.complex128(t)
        v = (w**2).conjugate() / (1 + 1j)
        assert type(v) is complex and type(v.real) is float and isinstance(abs(v), float)
        return z, v, v.imag, abs(v), v == w, sum([w, t, 1j]), np.array([w, t])

    assert_as_plain(scalars, 0.5 - 1j, 0.3)


def test_cmath():
    names = "acos acosh asin asinh atan atanh cos cosh exp log log10 phase sin sinh sqrt tan tanh"

    def everything(z, t):
        unary = [getattr(cmath, name)(x) for name in names.split() for x in (z, t)]
        others = cmath.polar(z), cmath.rect(t, t), cmath.log(z, t), cmath.isclose(z, t)
        return unary, others, cmath.isfinite(z), cmath.isnan(z), cmath.isinf(z)

    assert_as_plain(everything, 0.5 - 1j, -2.0)
    assert fg.grad(lambda t: cmath.sqrt(t).imag)(-4.0) == pytest.approx(-0.25)


@pytest.mark.parametrize(
    ("call", "value"),
    [
        (lambda z: cmath.log(z), 0j),
        (lambda z: cmath.atanh(z), 1 + 0j),
        (lambda z: cmath.exp(z), 1000 + 0j),
        (lambda z: cmath.sin(z), complex(np.inf, 0)),
        (lambda z: float(z), 1j),
        (lambda z: int(z), 1j),
        (lambda z: z < 1, 1j),
        (lambda z: z // 2, 1j),
        (lambda z: np.floor(z), 1j),
        (lambda z: np.zeros(2).__setitem__(0, z), 1j),
        (lambda z: np.interp(z, [0, 1], [0, 1]), 1j),
    ],
)
def test_what_python_refuses_is_refused(call, value):
    with pytest.raises((TypeError, ValueError, OverflowError)) as plain:
        call(value)
    with pytest.raises(plain.type):
        fg.jit(call)(value)


def test_discarding_an_imaginary_part_warns_and_keeps_the_real_parts_derivative():
    def stored(z):
        out = np.zeros(4)
        out[:] = z * z
        return out.sum()

    for function in (stored, lambda z: (z * z).astype(float).sum(), lambda z: float(z @ z)):
        with pytest.warns(np.exceptions.ComplexWarning) as caught:
            np.testing.assert_allclose(fg.grad(function)(Z), 2 * Z)
        assert caught[0].filename == __file__
    with pytest.raises(TypeError):
        fg.jit(lambda x, z: x.copy().__iadd__(z))(X, Z)
    with pytest.raises(fg.TracingError, match="imaginary part would be lost"):
        fg.jvp(np.sin, (X,), (Z,))
    with pytest.raises(fg.TracingError, match="cut a traced value off"):
        fg.grad(lambda z: z.__complex__().real)(1j)


def test_order_and_statistics_with_ties_and_nan():
    z = np.array([1 + 2j, 1 - 1j, complex(0, np.nan), 1 + 2j, complex(np.nan, 1), -3j, 1 + 5j])
    clean = z[~np.isnan(z)]

    def ordered(z, clean):
        extremes = clean.max(), clean.min(), z[:4].max(), np.nanmax(z), np.maximum.accumulate(clean)
        places = np.argsort(z, kind="stable"), clean.argmax(), np.searchsorted(np.sort(z), z)
        moments = np.nanvar(z), np.nanmean(z), np.median(clean), np.corrcoef(clean, clean**2)
        others = np.nan_to_num(z), np.round(z / 3, 1), np.isreal(z), np.iscomplex(z)
        return np.sort(z), extremes, places, moments, others, np.clip(clean, 0, 1 + 3j)

    assert_as_plain(ordered, z, clean)


def test_products_and_interpolation():
    def products(z, x):
        long = np.tile(z, 10)
        sums = np.vdot(z, z[::-1]), np.vecdot(z, x + 1j), np.correlate(z, z[:2], "full")
        scans = np.prod(long / 2), np.cumprod(long / 2), np.convolve(long, long[:35])
        return sums, scans, np.interp(x, np.arange(4.0), z, 1j), np.geomspace(z[0], z[2], 4)

    expected = fg.tree.leaves(products(Z, X))
    for x, y in zip(fg.tree.leaves(fg.jit(products)(Z, X)), expected, strict=True):
        np.testing.assert_allclose(x, y, 1e-13, 1e-13, strict=True)


def test_a_dtype_that_values_decide_is_numpys_where_they_are_known():
    def narrowed(x):
        pair = np.stack([x[0] + 1j * x[2], x[0] - 1j * x[2]])
        return np.emath.sqrt(x), np.emath.sqrt(x * x), np.poly(pair), np.roots([1, x[1], -x[2]])

    for x, y in zip(fg.vjp(narrowed, X)[0], narrowed(X), strict=True):
        np.testing.assert_allclose(x, y, strict=True)
    for x, y in zip(fg.jit(narrowed)(X), narrowed(X), strict=True):
        np.testing.assert_allclose(x, y.astype(complex), atol=1e-15, strict=True)
    assert fg.vjp(lambda z: np.real_if_close(z * z.conj()), Z)[0].dtype == float


def test_the_gradient_is_the_conjugate_of_steepest_ascent():
    assert fg.grad(lambda z: abs(z) ** 2)(3 + 4j) == 6 - 8j
    assert fg.grad(lambda z: z.imag)(3 + 4j) == -1j
    assert fg.grad(np.angle)(2j) == pytest.approx(-0.5)
    assert fg.grad(abs)(0j) == 0
    assert fg.jvp(np.conj, (1j,), (1 + 2j,))[1] == 1 - 2j
    assert fg.vjp(lambda z: 2j * z, 1j)[1](1 + 1j) == (2j * (1 + 1j),)
    np.testing.assert_allclose(fg.hvp(lambda z: np.vdot(z, z).real)(Z, Z), 2 * Z.conj())


def test_holomorphic_derivatives():
    cube = fg.grad(lambda z: z**3, holomorphic=True)
    assert fg.grad(cube, holomorphic=True)(1 + 1j) == pytest.approx(6 + 6j)
    for jacobian in (fg.jacfwd, fg.jacrev, fg.jacobian):
        found = fg.jit(jacobian(np.sin, holomorphic=True))(Z)
        np.testing.assert_allclose(found, np.diag(np.cos(Z)))
    found = fg.hessian(lambda z: np.sum(np.exp(z)), holomorphic=True)(Z)
    np.testing.assert_allclose(found, np.diag(np.exp(Z)))
    np.testing.assert_allclose(fg.jacobian(lambda x: 1j * x[:1])(X), [[1j, 0, 0, 0]])
    np.testing.assert_allclose(fg.jacobian(np.abs)(Z), np.diag(np.sign(Z).conj()))


@pytest.mark.parametrize(
    ("derivative", "argument", "message"),
    [
        (fg.grad(np.sin), 1j, "needs real outputs"),
        (fg.grad(lambda x: 1j * x), 1.0, "needs real outputs"),
        (fg.jacrev(np.sin), Z, "needs real outputs"),
        (fg.jacfwd(np.abs), Z, "needs real inputs"),
        (fg.jacobian(np.sin), Z, "holomorphic=True"),
        (fg.grad(np.abs, holomorphic=True), 1j, "needs complex outputs"),
        (fg.jacfwd(np.sin, holomorphic=True), X, "needs complex inputs"),
    ],
)
def test_an_ambiguous_derivative_is_refused(derivative, argument, message):
    with pytest.raises(fg.TracingError, match=message):
        derivative(argument)


@pytest.mark.parametrize(
    "function", [np.sqrt, np.log, np.arcsin, np.arccos, np.arccosh, np.arcsinh, np.arctanh]
)
def test_on_a_branch_cut_the_derivative_is_that_of_the_zeros_side(function):
    points = [complex(x, y) for x in (-2, 2) for y in (0.0, -0.0)]
    z = np.array([*points, *(complex(each.imag, each.real) for each in points)])
    beside = z + 1e-9 * (np.copysign(1, z.real) + 1j * np.copysign(1, z.imag))
    expected = (function(beside + 1e-12 * np.sign(beside)) - function(beside)) / 1e-12
    slope = fg.vmap(fg.grad(function, holomorphic=True))
    for found in (slope(z), fg.jit(slope)(z)):
        np.testing.assert_allclose(found * np.sign(beside), expected, 1e-2)


def test_what_is_not_selected_adds_nothing():
    def loss(z):
        return np.where(z != 0, np.log(z) / z, 0).real.sum()

    for gradient in (fg.grad(loss), fg.jit(fg.grad(loss))):
        np.testing.assert_allclose(gradient(np.array([0, 1j])), [0, np.log(1j) - 1])


def test_loops_branches_callbacks_and_rules_carry_complex_values():
    @fg.custom_vjp
    def turned(z):
        return fg.pure_callback(lambda z: z * 1j, z, z)

    turned.defvjp(lambda z: (turned(z), None), lambda _, c: (c * 1j,))

    def program(z, control):
        def step(k, state):
            state = state.copy()
            state[k % 4] *= control.cond(k % 2 == 0, np.conj, np.sqrt, z[k % 4])
            return state

        state = control.fori_loop(0, 9, step, z)
        w = control.while_loop(lambda w: abs(w) > 0.1, lambda w: w * z[1], state.sum())
        return (w * (turned(z[0]) if control is fg else z[0] * 1j)).imag

    class Plain:
        @staticmethod
        def cond(holds, first, second, z):
            return first(z) if holds else second(z)

        @staticmethod
        def fori_loop(start, stop, step, state):
            for k in range(start, stop):
                state = step(k, state)
            return state

        @staticmethod
        def while_loop(holds, step, state):
            while holds(state):
                state = step(state)
            return state

    value, gradient = fg.jit(fg.value_and_grad(lambda z: program(z, fg)))(Z)
    assert value == pytest.approx(program(Z, Plain))
    np.testing.assert_allclose(gradient, fg.grad(lambda z: program(z, Plain))(Z), 1e-12)


def test_a_jitted_function_sees_changes_to_captured_complex_values():
    state = {"gain": 1j, "weights": np.ones(2000, complex)}
    function = fg.jit(lambda x: x * state["gain"] * state["weights"].sum())
    assert [function(1j) for _ in range(3)] == [-2000] * 3
    state["gain"] = 2j
    state["weights"].imag[:] = 1
    assert function(1j) == -4000 - 4000j


def test_pickling_and_numba():
    import numba

    spectrum = fg.jit(np.fft.fft)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(spectrum))(Z), np.fft.fft(Z))
    slope = pickle.loads(pickle.dumps(fg.grad(np.sin, holomorphic=True)))
    assert slope(1j) == pytest.approx(np.cos(1j))
    inner = fg.jit(lambda z, w: (np.fft.fft(z) * w, z.sum())).to_numba(Z, 1j)
    found = numba.njit(lambda z: inner(z[::-1], 2j))(Z)
    np.testing.assert_allclose(found[0], np.fft.fft(Z[::-1]) * 2j)
    assert found[1] == Z.sum()
